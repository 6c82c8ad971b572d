from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, TypeAlias, get_args

from xlaplug.errors import InvalidArgumentError

Severity: TypeAlias = Literal["ok", "info", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """One result of a check.

    Attributes:
        id: A stable name, such as "acme-powered-off".
        severity: "ok", "info", "warning" or "error".
        message: What the check saw.
        fix: What to do about it, in words.
        command: The fix as a command for a POSIX shell.
        explains: The ids of the findings that this fault would cause, which are then shown under
            it. An entry such as "client-failed:busy" applies only if that finding's message has the
            text after the colon. For an info finding only such entries apply, and it becomes an
            error if it explains one.
        plugin: The plugin's name. The doctor sets it.
        caused_by: The id of the root cause. The doctor sets it.

    Raises:
        InvalidArgumentError: A field has the wrong form.
    """

    id: str
    severity: Severity
    message: str
    fix: str = ""
    _: KW_ONLY
    command: str = ""
    explains: Sequence[str] = ()
    plugin: str | None = None
    caused_by: str | None = None

    # The doctor links findings by the fields below, which no report shows.
    # The plugins, variables and packages that this finding is about.
    _about: Sequence[str] = field(default=(), repr=False, compare=False)
    # Like `explains`, but each id applies only to a finding about one of the given names.
    _explains_about: Mapping[str, Sequence[str]] = field(
        default_factory=dict, repr=False, compare=False
    )
    # What the framework itself said. It is None unless this finding comes from running one.
    _jax_output: str | None = field(default=None, repr=False, compare=False)
    # The framework crashed or hung, so it could not name a cause.
    _jax_died: bool = field(default=False, repr=False, compare=False)
    # True if only a finding about the same thing may explain this failure of a framework. False if
    # its own text showed no cause.
    _cause_is_known: bool | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        texts = (self.id, self.message, self.fix, self.command, *self.explains)
        if self.severity not in get_args(Severity) or not all(type(x) is str for x in texts):
            raise InvalidArgumentError(
                f"The finding {self.id!r} is malformed.",
                hint=f"Give strings, and one of the severities {', '.join(get_args(Severity))}.",
            )

    @property
    def _is_fault(self) -> bool:
        return self.severity in ("warning", "error")


def some_of(items: Iterable[object], limit: int = 5) -> str:
    texts = list(dict.fromkeys(map(str, items)))
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
