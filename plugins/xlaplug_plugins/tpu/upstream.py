"""The messages of libtpu that the checks recognize."""

IN_USE = r"already in use by (?:process with pid ([0-9]{1,9})|another process)"
NODE_BUSY = r"open\(/dev/[\w/]+\): Device or resource busy()"
LOCK_FILE = r"libtpu multi-process lockfile|/tmp/libtpu_lockfile"
NODE_DENIED = r"open\((/dev/[\w/]+)\): (?:Operation not permitted|Permission denied|No such file)"
CANNOT_MAP = r"Couldn't mmap: [A-Za-z ]+"
NO_DEVICE = r"No \w+ device found|No TPU devices found"
WRONG_ADDRESSES = r"Expected [0-9]+ worker addresses, got [0-9]+"
ALONE_IN_SLICE = (
    r"Failed to get global TPU topology|Failed to establish SliceBuilder grpc channel|"
    r"Did you run your code on all TPU hosts"
)
NO_METADATA = r"Failed to get TPU metadata|[Cc]ould not determine TPU [\w ]+"
