"""Runs single checks in this process, which is much quicker than running the whole doctor."""

import os
import shlex

from xlaplug.checks import Checkup, _search_folders
from xlaplug.checks._interpreter import interpreter_at, own_interpreter
from xlaplug.checks._packages import Packages

TWO_HOSTS = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=10.0.0.1"
DOCKER, PODMAN, APPTAINER = ".dockerenv", "run/.containerenv", ".singularity.d/runscript"
POD = "run/secrets/kubernetes.io/serviceaccount/namespace"

_PLACES = ("NCCL_", "GLOO_", "NVIDIA_", "MODULE", "LMOD_", "LOADEDMODULES", "WSL_", "NNODES")
_PLACES += ("KUBERNETES_", "APPTAINER_", "SINGULARITY_", "ENROOT_", "NODE_RANK")


def stage(machine, text=""):
    """Leave the real machine's place, and then set each NAME=value and create each file."""
    for name in [name for name in os.environ if name.startswith(_PLACES)]:
        del os.environ[name]
    os.environ["HOME"] = str(machine.root / "home")
    for word in shlex.split(text):
        if "=" in word:
            os.environ.update([word.split("=", 1)])
        else:
            machine.file(word)


def checkup_of(env=None, chips=2, needed=True, options=None):
    _search_folders.libraries_on_disk.cache_clear()
    python = interpreter_at(env.python, 60) if env else own_interpreter()
    library = next(env.site.glob("jax_plugins/*/*.so"), None) if env else None
    return Checkup(library, chips, needed, options or {}, Packages(python), 60)


def faults(findings):
    return [finding for finding in findings if finding.severity in ("warning", "error")]


def text_of(finding):
    return f"{finding.message}\n{finding.fix}\n{finding.command}"
