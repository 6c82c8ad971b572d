"""A folder of tiny wheels, from which the real pip and uv install into a real environment."""

import json
import os
import subprocess
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

from uv import find_uv_bin

from support.environments import PLAIN_JAX, examine
from support.machine import write


def put_uv_on_path():
    os.environ["PATH"] += f":{Path(find_uv_bin()).parent}"


class RealEnvironment:
    def __init__(self, root, tool):
        venv.create(root, symlinks=True)
        self.root, self.tool, self.python = root, tool, str(root / "bin/python")
        (self.site,) = root.glob("lib/python*/site-packages")
        # A link is much quicker than installing pip.
        (self.site / "pip").symlink_to(Path(find_spec("pip").origin).parent)

    def install(self, *requirements):
        """uv installs for both tools, since it is quicker. The record says whose the package is."""
        self.uv("install", *requirements).check_returncode()
        for record in self.site.glob("*.dist-info/INSTALLER"):
            record.write_text(self.tool)

    def uv(self, verb, *arguments):
        return subprocess.run(["uv", "pip", verb, "--quiet", "--python", self.python, *arguments])

    def versions(self):
        listed = ["uv", "pip", "list", "--quiet", "--format=json", "--python", self.python]
        return {x["name"]: x["version"] for x in json.loads(subprocess.check_output(listed))}

    def is_consistent(self):
        return self.uv("check").returncode == 0

    def examine(self):
        return examine(python=self.python)


class SmallIndex:
    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        settings = f"no-index = true\nfind-links = [{json.dumps(str(folder))}]"
        os.environ["UV_CONFIG_FILE"] = str(write(folder / "uv.toml", settings))
        os.environ["UV_NO_CACHE"] = "1"
        os.environ |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
        os.environ |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def wheel(self, name, version, *requires):
        module = name.replace("-", "_")
        record = f"{module}-{version}.dist-info"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            f"{module}/__init__.py": PLAIN_JAX if name == "jax" else "",
            f"{record}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {x}" for x in requires)]),
            f"{record}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{record}/RECORD"] = "".join(f"{x},,\n" for x in (*files, f"{record}/RECORD"))
        with zipfile.ZipFile(self.folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)

    def jax(self, *versions):
        for version in versions:
            self.wheel("jax", version, f"jaxlib=={version}")
            self.wheel("jaxlib", version)
