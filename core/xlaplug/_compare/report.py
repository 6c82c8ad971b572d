"""Gathers the findings of all calls into the report of `xlaplug diff`."""

from pathlib import Path
from typing import Any

from xlaplug._compare import reproducers
from xlaplug._compare.results import Culprit, Examination
from xlaplug._compare.subject import Subject
from xlaplug._programs.compile_options import Flags
from xlaplug.errors import Error

_MAX_TEXT = 4000
_PRODUCTS = ("stablehlo.convolution", "stablehlo.dot", "stablehlo.dot_general")
_DEFAULT_PRECISION = (
    "At the default precision, an accelerator may round the operands of a product, as to TF32. If "
    "the error is under 1%, rule that out by lowering the program with "
    "JAX_DEFAULT_MATMUL_PRECISION=highest, or accept it with --rtol."
)


class Report:
    """Each reproducer is written into `output` as soon as its culprit is found."""

    def __init__(self, output: Path | None, plugin_flags: Flags) -> None:
        self._output, self._plugin_flags = output, plugin_flags
        self._programs: dict[Subject, dict[str, Any]] = {}
        self._culprits: dict[object, dict[str, Any]] = {}
        self._folders: dict[Culprit, str] = {}
        self._passed: set[tuple[str, str]] = set()
        self._unchecked: dict[str, None] = {}
        self._notes: dict[str, None] = {}

    def add_unchecked(self, sentence: str) -> None:
        self._unchecked[sentence] = None

    def add_note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def add(self, subject: Subject, found: Examination, call: int | None) -> None:
        name = subject.source.name
        program = self._programs.setdefault(
            subject, {"name": name, "calls": 0, "disagreed": 0, "steps": []}
        )
        if found.steps and not program["disagreed"] and (found.culprits or not program["steps"]):
            program["steps"] = [x._asdict() for x in found.steps]
        program["calls"] += 1
        program["disagreed"] += bool(found.culprits or found.is_repeat)
        self._passed |= found.passed
        self._unchecked |= dict.fromkeys(f"In {name}: {x}" for x in found.unchecked)
        self._notes |= dict.fromkeys(found.notes)
        if found.is_repeat:
            self.add_note(f"Calls of {name} that failed as earlier ones did were not all examined.")
        for culprit in found.culprits:
            if _may_round_operands(culprit):
                self.add_note(_DEFAULT_PRECISION)
            key = culprit.operations, culprit.kind, culprit.dtype, culprit.location
            if key not in self._culprits:
                self._culprits[key] = self._describe(culprit) | {"program": name, "call": call}

    def to_json(self) -> dict[str, Any]:
        culprits, programs = list(self._culprits.values()), list(self._programs.values())
        verdicts = dict.fromkeys(self._passed, "pass")
        for culprit in sorted(culprits, key=lambda x: x["kind"] != "refused"):
            verdict = "unsupported" if culprit["kind"] == "refused" else "fail"
            verdicts[culprit["operation"], culprit["dtype"]] = verdict
        return {
            "agree": False if culprits else None if self._unchecked else True,
            "calls": {
                "compared": sum(x["calls"] for x in programs),
                "disagreed": sum(x["disagreed"] for x in programs),
            },
            "culprits": culprits,
            "operators": [
                {"operation": operation, "dtype": dtype, "verdict": verdict}
                for (operation, dtype), verdict in sorted(verdicts.items())
            ],
            "programs": programs,
            "unchecked": list(self._unchecked),
            "notes": list(self._notes),
        }

    def _describe(self, culprit: Culprit) -> dict[str, Any]:
        text = culprit.text
        return {
            "operation": culprit.operation,
            "operations": list(culprit.operations),
            **{x: getattr(culprit, x) for x in ("dtype", "kind", "message", "location")},
            "text": text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}\n...",
            "reproducer": self._reproducer(culprit.repeats or culprit),
        }

    def _reproducer(self, culprit: Culprit) -> str | None:
        if self._output and culprit not in self._folders:
            try:
                folder = reproducers.write_new(self._output, culprit, self._plugin_flags)
                self._folders[culprit] = str(folder)
            except Error as error:
                # The culprit is still worth reporting.
                self.add_note(str(error))
                self._output = None
        return self._folders.get(culprit)


def _may_round_operands(culprit: Culprit) -> bool:
    is_single = culprit.dtype in ("float32", "complex64")
    is_default = "HIGHEST" not in culprit.text and "algorithm" not in culprit.text
    return culprit.kind == "wrong" and culprit.operation in _PRODUCTS and is_single and is_default
