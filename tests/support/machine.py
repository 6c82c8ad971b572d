"""Stages hardware under a sysroot, and packages in a site folder."""

import shutil
from pathlib import Path


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Machine:
    def __init__(self, root):
        self.root = root

    def file(self, path, text=""):
        write(self.root / path, text)

    def pci(self, vendor, device=0x2330, device_class=0x030200, count=1):
        bus = self.root / "sys/bus/pci/devices"
        for _ in range(count):
            folder = bus / f"0000:{len(list(bus.glob('*'))):02x}:00.0"
            for name, value in (("vendor", vendor), ("device", device), ("class", device_class)):
                write(folder / name, f"{value:#06x}\n")

    def gpus(self, count, nodes=None):
        """Stage a host with its driver loaded. `nodes` lists the GPUs given to a container."""
        self.pci(0x10DE, count=count)
        for minor in range(count):
            self.file(
                f"proc/driver/nvidia/gpus/0000:{minor:02x}:00.0/information",
                f"Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-ab{minor}cd-0000\n"
                f"Device Minor: \t {minor}\n",
            )
        for node in ["ctl", "-uvm", *(range(count) if nodes is None else nodes)]:
            self.file(f"dev/nvidia{node}")

    def driver(self, version):
        self.file(
            "proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\n"
            "GCC version:  gcc version 12.2.0\n",
        )

    def interfaces(self, *names, down=()):
        for index, name in enumerate((*names, *down), 2):
            self.file(f"sys/class/net/{name}/ifindex", f"{index}\n")
            self.file(f"sys/class/net/{name}/operstate", "down\n" if name in down else "up\n")

    def infiniband(self, name, state="4: ACTIVE"):
        self.file(f"sys/class/infiniband/{name}/ports/1/state", f"{state}\n")

    def limits(self, locked=("unlimited",) * 2, space=("unlimited",) * 2, files=(1024, 4096)):
        rows = {"locked memory": locked, "address space": space, "open files": files}
        lines = (f"Max {name:21} {soft:<20} {hard:<20}\n" for name, (soft, hard) in rows.items())
        self.file("proc/self/limits", "".join(lines))

    def tpus(self, count, device=0x005E):
        self.pci(0x1AE0, device, 0xFF0000, count)


class Site:
    def __init__(self, root):
        self.root = root

    def file(self, path, text=""):
        return write(self.root / path, text)

    def library(self, path, source):
        return Path(shutil.copy(source, self.file(path)))

    def package(self, name, entry_points, recorded=()):
        info = f"{name.replace('-', '_')}-1.0.dist-info"
        self.file(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        self.file(f"{info}/entry_points.txt", entry_points)
        self.file(f"{info}/RECORD", "".join(f"{path},,\n" for path in recorded))

    def plugin_package(self, name, module_text):
        """Stage a package whose entry point `name` is the `Plugin` in that module."""
        module = f"{name}_{self.root.parent.name}"
        self.file(f"{module}.py", module_text)
        self.package(f"{name}-plugin", f"[xlaplug.plugins]\n{name} = {module}:Plugin\n")
