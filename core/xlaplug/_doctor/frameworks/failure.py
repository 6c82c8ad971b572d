"""The evidence of a framework's failure, and the form of its diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from xlaplug._base.upstream import Upstream

MAX_QUOTED = 600


class Frame(NamedTuple):
    path: Path
    line: int


class Raised(NamedTuple):
    """One exception of a chain. The innermost frame is the last."""

    text: str
    frames: list[Frame]


@dataclass
class Failure:
    """An exception, a crash or a hang.

    Attributes:
        summary: What happened, for the finding's message.
        output: The framework's own words in the summary.
        log: All that the process printed.
        stack: Where the process was when it crashed or was ended.
        status: The process's status, which is 0 for an exception and None for a hang.
        loading: The file that the loader was opening when the process ended.
        mapped: The libraries that the process had in memory.
        loaded: The files that Python had opened with the loader, in order.
        refused: The loader's error for each file that it could not open.
    """

    summary: str
    output: str
    log: str
    traceback: str = ""
    stack: Sequence[Frame] = ()
    status: int | None = 0
    loading: str | None = None
    mapped: Sequence[str] = ()
    loaded: Sequence[str] = ()
    refused: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_exception(cls, fields: Mapping[str, Any], log: str) -> "Failure":
        text = Upstream.BACKTRACE.remove_from(fields["raised"]).strip()
        # Long messages, such as NumPy's, end with the original error.
        if len(text) > MAX_QUOTED:
            text = f"{text[: MAX_QUOTED * 2 // 3]} ... {text[-MAX_QUOTED // 3 :]}"
        loader = {name: fields[name] for name in ("mapped", "loaded", "refused")}
        return cls(text, text, log, fields["traceback"], **loader)

    @property
    def died(self) -> bool:
        return self.status is None or self.status < 0

    @cached_property
    def chain(self) -> list[Raised]:
        """The exceptions, beginning with the one that was raised last."""
        chain: list[Raised] = []
        for block in reversed(Upstream.TRACEBACK_START.split(self.traceback)):
            if text := Upstream.TRACEBACK_INDENTED.remove_from(block).strip():
                # An earlier exception's frames begin where it was caught.
                outer = chain[-1].frames if chain else []
                inner = frames_in(block)
                caught = [i for i, x in enumerate(outer) if inner and x.path == inner[0].path]
                chain.append(Raised(text, [*outer[: caught[-1] if caught else None], *inner]))
        return chain

    @property
    def text(self) -> str:
        """The messages of all exceptions, or else the last output."""
        return "\n".join(raised.text for raised in self.chain) or self.output

    @property
    def frames(self) -> Sequence[Frame]:
        return self.chain[-1].frames if self.chain else self.stack


@dataclass(frozen=True)
class Cause:
    """Why a framework failed, and what to do.

    Attributes:
        about: The packages, plugins and variables that are involved.
        id: If set, the cause is a finding of its own, which has this id.
        is_certain: Whether no finding about anything else may be shown as the failure's cause.
    """

    message: str
    fix: str
    command: str = ""
    about: Sequence[str] = ()
    id: str = ""
    is_certain: bool = False


def frames_in(text: str) -> list[Frame]:
    found = Upstream.TRACEBACK_FRAME.find_all(text)
    return [Frame(Path(path), int(line)) for path, line in found if not path.startswith("<")]
