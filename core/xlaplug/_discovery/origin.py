from enum import Enum
from typing import NamedTuple


class OriginKind(Enum):
    """How a plugin was found. Each value is the text that reports show for it."""

    REGISTERED = "register_plugin"
    VARIABLE = "{}"
    ENTRY_POINT = "entry point of {}"
    WHEEL = "wheel {}"
    NAMESPACE_PACKAGE = "package {}"
    PATH = "path"
    INSTANCE = "instance"
    SELECTOR = "PJRT_DEVICE"
    UNKNOWN = "unknown"


class Origin(NamedTuple):
    """Where a plugin was found. `name` is that of the variable or package, if there is one."""

    kind: OriginKind
    name: str = ""

    @property
    def is_installed(self) -> bool:
        return self.kind in (OriginKind.ENTRY_POINT, OriginKind.WHEEL, OriginKind.NAMESPACE_PACKAGE)

    @property
    def is_variable(self) -> bool:
        return self.kind is OriginKind.VARIABLE

    def __str__(self) -> str:
        return self.kind.value.format(self.name)
