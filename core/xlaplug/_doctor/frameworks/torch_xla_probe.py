"""Starts torch_xla, and checks the device that it is told to use."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from difflib import get_close_matches

from xlaplug._base.upstream import Upstream
from xlaplug._distributed.world import World
from xlaplug._doctor.frameworks import diagnosis
from xlaplug._doctor.frameworks.child import FrameworkChild
from xlaplug._doctor.frameworks.failure import Cause, Failure
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug._doctor.inventory import Inventory, Target
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.errors import Error
from xlaplug.host import getenv

_DEVICE = "PJRT_DEVICE"
_XRT_VARIABLES = ("XRT_TPU_CONFIG", "XRT_DEVICE_MAP", "XRT_WORKERS")
# The releases that dropped the XRT runtime, renamed the device GPU, and dropped GPUs.
_WITHOUT_XRT, _GPU_RENAMED, _WITHOUT_GPUS = (2, 1), (2, 2), (2, 8)


class TorchXlaProbe:
    name, package = "torch_xla", "torch-xla"

    def __init__(
        self, inventory: Inventory, variables: Mapping[str, str], stack: ExitStack
    ) -> None:
        self._inventory, self._owners = inventory, Owners(inventory)
        self._installed = inventory.packages.copies[self.package][0]
        self._release = self._installed.version.release[:2]
        self._has_xrt = self._release < _WITHOUT_XRT or "xrt" in str(self._installed.version)
        self._xrt_variables = list(filter(getenv, _XRT_VARIABLES))
        self.child = FrameworkChild(inventory, variables, stack, {"module": "torch_xla"})

    @staticmethod
    def is_installed(inventory: Inventory) -> bool:
        """A package whose files are gone is the business of the check of files."""
        package = inventory.packages.get("torch-xla")
        is_editable = package and any(name.endswith(".pth") for name in package.files)
        return bool(package and (is_editable or Owners(inventory).locations("torch_xla")))

    def release(self, *, may_use_chips: bool) -> None:
        # XRT connects to its workers, and a rank waits for the other ranks.
        uses_xrt = self._has_xrt and self._xrt_variables and not getenv(_DEVICE)
        self.child.release(may_use_chips=may_use_chips and not uses_xrt and _is_alone())

    def findings(self, accelerators: list[str]) -> Iterator[Finding]:
        answers = self.child.answers
        if not answers.get("finished"):
            yield from self._failed(accelerators)
        elif backend := answers.get("backend"):
            yield self._device_finding(backend, accelerators)
        else:
            message = f"{self._installed} can be imported. No device was started."
            yield Finding("torch-xla-device", "info", message)
        if self._xrt_variables and not self._has_xrt:
            yield Finding(
                "setting-unfit",
                "info" if getenv(_DEVICE) or accelerators else "warning",
                f"{self._installed} has no XRT runtime, so it ignores "
                f"{' and '.join(self._xrt_variables)}. It uses only chips of this machine.",
                f"Choose the device with {_DEVICE}, and remove what is left of XRT:",
                command=shell.unset(*self._xrt_variables),
            )
        yield from diagnosis.survived_faults(self.child, "torch_xla")

    def does_without(self, target: Target) -> bool:
        """Whether a plugin's library need not be installed, although it was chosen or has chips.

        xlaplug reads PJRT_DEVICE too, but torch_xla has devices of its own.
        """
        name, value = target.info.name, getenv(_DEVICE) or ""
        names = {x.upper() for x in (name, *self._aliases(name))}
        if target.info.library or self._inventory.request.plugin:
            return False
        # The plugin for GPUs that xlaplug would use is JAX's, and torch_xla has its own.
        if "GPU" in names and not self._inventory.packages.get("jax"):
            return True
        if value.upper() not in names:
            return False
        if not (target.info.is_accelerator and target.info.chips):
            return True
        return "version" in self.child.answers and not self._inventory.packages.get("jax")

    def _failed(self, accelerators: list[str]) -> Iterator[Finding]:
        child, failure = self.child, self.child.failure()
        step = child.answers.get("step", "start-up")
        causes = diagnosis.causes_of_failed_start(child, failure)
        # torch_xla starts its runtime during the import in some releases.
        causes = list(self._device_causes(failure, accelerators)) or causes
        if "version" not in child.answers:
            message = f"torch_xla fails at {step}: {failure.summary}"
            fix = diagnosis.see_output("import torch_xla")
            finding = Finding("torch-xla-import-failed", "error", message, fix)
        else:
            device = child.answers.get("device") or getenv(_DEVICE) or ""
            step += f", where {_DEVICE} is {device!r}" * bool(device)
            message = f"torch_xla fails at {step}: {failure.summary}"
            fix = diagnosis.see_output("import torch_xla.core.xla_model as m; m.xla_device()")
            finding = Finding("torch-xla-failed", "error", message, fix, _about=[device.lower()])
        yield from diagnosis.flag_findings(child, "torch_xla", finding.id)
        yield from diagnosis.explained(finding, failure, causes, self._owners)

    def _device_causes(self, failure: Failure, accelerators: list[str]) -> Iterator[Cause]:
        value, usable = os.environ.get(_DEVICE, ""), self._usable(accelerators)
        best = self._name_of(usable[0]) if usable else "CPU"
        chips = {x.info.name.upper(): x.info.chips for x in self._inventory.targets}

        def choose(message: str, device: str, fix: str = "Choose the device:") -> Cause:
            return Cause(message, fix, shell.export(_DEVICE, device), [_DEVICE], is_certain=True)

        is_unknown = Upstream.UNKNOWN_PJRT_DEVICE.search(failure.text)
        if not value:
            if is_unknown or Upstream.NO_PJRT_DEVICE.search(failure.text):
                if self._release >= (1, 13):
                    yield choose(f"{_DEVICE} names no device, and torch_xla chose none.", best)
                else:
                    message = f"{self._installed} needs the variables of XRT, and none is set."
                    yield Cause(message, "Set XRT_TPU_CONFIG, or upgrade torch and torch_xla.")
        elif is_unknown:
            name = value.strip(" '\"").upper()
            known = {"CPU", *self.child.answers.get("known", ()), *map(self._name_of, usable)}
            near = get_close_matches(name, known, 1, 0.75)
            gpus = [x for x in accelerators if "gpu" in self._aliases(x)]
            if near and near[0] != value:
                yield choose(f"torch_xla knows the device as {near[0]}.", near[0], "Correct it:")
            elif "GPU" in (name, *map(str.upper, self._aliases(name.lower()))):
                if self._release >= _WITHOUT_GPUS and not set(gpus) & set(usable):
                    message = f"{self._installed} has no support for GPUs, which ended with 2.7."
                    fix = "Use a plugin that adds them, or torch without XLA. To run without them:"
                    yield choose(message, best, fix)
                elif gpus and (device := self._name_of(gpus[0])) != value:
                    yield choose(f"{self._installed} calls that device {device}.", device)
                elif not gpus:
                    yield choose(f"This machine has no chips for {value!r}.", best)
                else:
                    message = f"This build of {self._installed} has no plugin for {value}."
                    fix = "Install its build or its plugin for that device. To run without it:"
                    yield choose(message, "CPU", fix)
            elif not near:
                listed = ", ".join(sorted(known))
                yield choose(f"torch_xla has no device {value!r}. It has {listed}.", best)
        elif chips.get(value) == 0 and "version" in self.child.answers:
            fix = "Run on a machine that has them, or choose another device:"
            yield choose(f"This machine has no chips for {value!r}.", best, fix)

    def _device_finding(self, backend: str, accelerators: list[str]) -> Finding:
        ran = f"{self._installed} ran a computation on {backend}"
        if backend != "CPU" or not (usable := self._usable(accelerators)):
            return Finding("torch-xla-device", "ok", f"{ran}.")
        reason = f"is {getenv(_DEVICE)!r}" if getenv(_DEVICE) else "is not set"
        # Most builds have no support for GPUs, and only some releases list their devices.
        is_gpu = "gpu" in self._aliases(usable[0])
        is_sure = not is_gpu or self.child.answers.get("known")
        return Finding(
            "torch-xla-not-on-accelerator",
            "warning",
            f"{ran}, and not on {usable[0]}, because {_DEVICE} {reason}.",
            "Choose the device:" if is_sure else "With a build of torch_xla for GPUs, choose them:",
            command=shell.export(_DEVICE, self._name_of(usable[0])),
            _about=accelerators,
            _jax_output="",
        )

    def _usable(self, accelerators: list[str]) -> list[str]:
        """Return the accelerators that this torch_xla can drive."""
        if known := self.child.answers.get("known"):
            return [name for name in accelerators if name.upper() in known]
        has_gpus = self._release < _WITHOUT_GPUS
        return [name for name in accelerators if has_gpus or "gpu" not in self._aliases(name)]

    def _name_of(self, plugin: str) -> str:
        is_old_gpu = self._release < _GPU_RENAMED and "gpu" in self._aliases(plugin)
        return "GPU" if is_old_gpu else plugin.upper()

    def _aliases(self, name: str) -> tuple[str, ...]:
        plugin = self._inventory.class_by_name.get(name)
        return tuple(plugin.aliases) if plugin else ()


def _is_alone() -> bool:
    try:
        return World._read_env().size == 1
    except Error:
        return False
