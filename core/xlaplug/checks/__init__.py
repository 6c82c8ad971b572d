"""Tools for writing a plugin's checks for `xlaplug doctor`. See `DevicePlugin.doctor_checks`."""

from xlaplug.checks import shell
from xlaplug.checks._checkup import Check, Checkup
from xlaplug.checks._finding import Finding
from xlaplug.checks._holders import describe_process, holders_of, may_open
from xlaplug.checks._limits import Limit
from xlaplug.checks._loader import LoadedLibrary, Loader
from xlaplug.checks._packages import Package

__all__ = [
    "Check",
    "Checkup",
    "Finding",
    "Limit",
    "LoadedLibrary",
    "Loader",
    "Package",
    "describe_process",
    "holders_of",
    "may_open",
    "shell",
]
