"""Asks the kernel whether a weight that is mapped from a file has been written.

safetensors and `torch.load(mmap=True)` map a file privately, so the first write to a page replaces
it by a copy. Reading the page table for that is far quicker than comparing the weight.
"""

import fcntl
import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_PAGE, _ENTRY = os.sysconf("SC_PAGE_SIZE"), 8
# These bits of an entry in /proc/self/pagemap say that the page is in memory and is the file's own.
_PRESENT_AND_FROM_FILE = np.uint64(1 << 63 | 1 << 61)
_PRIVATE_MAPPING = re.compile(rb"^(\w+)-(\w+) r..p \S+ \S+ (\d+) +(/.*)", re.MULTILINE)


class MappedFile(NamedTuple):
    path: bytes
    version: tuple[int, int]
    address: int
    size: int

    def is_unwritten(self) -> bool:
        """False may also mean that the kernel cannot tell, as after it has dropped a page."""
        first = self.address // _PAGE
        count = (self.address + self.size - 1) // _PAGE - first + 1
        try:
            with open("/proc/self/pagemap", "rb", buffering=0) as table:
                entries = os.pread(table.fileno(), count * _ENTRY, first * _ENTRY)
            # A page that is still the file's own shows every change to the file.
            is_same_file = _version(self.path) == self.version
        except OSError:
            return False
        flags = np.frombuffer(entries, np.uint64) & _PRESENT_AND_FROM_FILE
        return is_same_file and np.count_nonzero(flags == _PRESENT_AND_FROM_FILE) == count


def mapped_file(values: NDArray[Any]) -> MappedFile | None:
    """Return the file that holds a contiguous array, if the file is mapped privately."""
    address, maps = values.ctypes.data, Path("/proc/self/maps").read_bytes()
    for start, end, inode, path in _PRIVATE_MAPPING.findall(maps):
        if int(start, 16) <= address < address + values.nbytes <= int(end, 16):
            with suppress(OSError):
                version = _version(path)
                _check_no_writer(path)
                # On a layered file system, a lease may not see this process's own mappings.
                if version[0] == int(inode) and not re.search(rb" rw.s \S+ \S+ %b " % inode, maps):
                    return MappedFile(path, version, address, values.nbytes)
    return None


def _check_no_writer(path: bytes) -> None:
    """A writer that has already mapped the file can change it without changing its times.

    The kernel refuses a lease while any process may write the file, or if the file is another's.
    """
    with open(path, "rb") as file:
        # The default signal for a broken lease would end the process, and this one is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)


def _version(path: bytes) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_ctime_ns
