"""Checks XLA_FLAGS and similar variables. Only a library itself knows which flags it takes."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from xlaplug._base.upstream import Upstream
from xlaplug._doctor.causes import PROBE_FAILURES
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding

_CONSEQUENCES = (*PROBE_FAILURES, "jax-failed")


def flag_syntax(variables: Iterable[str]) -> Iterator[Finding]:
    for variable in variables:
        text = os.environ.get(variable, "").strip()
        words = shell.split_flags(text)
        # The value may be the name of a file that holds the flags.
        if len(words) == 1 and os.path.isfile(text):
            continue
        # libtpu's parser, unlike XLA's, takes `-name` and `--name value`.
        strict = words if variable == "XLA_FLAGS" else [x.replace("-", "--", 1) for x in words[:1]]
        if any(not word.startswith("--") for word in strict):
            yield Finding(
                "setting-malformed",
                "error",
                f"{variable} is {text!r}, but each flag must be written --name=value.",
                "Write the flags in that form.",
                command=shell.export_or_unset(variable, _repair(text)),
                explains=(*_CONSEQUENCES, "flag-refused"),
            )
            continue
        values: dict[str, set[str]] = {}
        for word in words:
            values.setdefault(shell.flag_name(word), set()).add(word)
        for flag in (flag for flag, spellings in values.items() if len(spellings) > 1):
            if last := shell.flag_value(variable, flag):
                yield Finding(
                    "settings-contradict",
                    "warning",
                    f"{variable} sets {flag} more than once: {' and '.join(sorted(values[flag]))}.",
                    "Keep only the last one, which is the one that takes effect.",
                    command=shell.set_flag(variable, flag, last),
                )


def _repair(text: str) -> str:
    """Repair quotes around the whole value, missing or typographic dashes, and `--name value`."""
    if text[:1] in ("'", '"') and text[-1] == text[0]:
        text = text[1:-1]
    flags: list[str] = []
    for word in (re.sub(r"^[^\w/.]*(?=xla_)", "--", word) for word in shell.split_flags(text)):
        if word.startswith("--"):
            flags.append(word)
        elif word != "=" and flags and not flags[-1].partition("=")[2]:
            flags[-1] = f"{flags[-1].removesuffix('=')}={word.removeprefix('=')}"
    return " ".join(flags)


def refused_flags(variables: Iterable[str], complaint: str, library: str) -> Iterator[Finding]:
    """Report the flags that are named in the `complaint` that a library printed as it exited."""
    if not Upstream.BAD_FLAG.search(complaint):
        return
    for variable in variables:
        words = shell.split_flags(os.environ.get(variable, ""))
        named = [w for w in words if re.search(rf"\b{re.escape(shell.flag_name(w))}\b", complaint)]
        if named := [word for word in named if shell.flag_name(word)]:
            kept = [word for word in words if word not in named]
            yield Finding(
                "flag-refused",
                "error",
                f"{library} exits because of {' and '.join(named)} in {variable}.",
                "Correct or remove it. Each plugin and release has its own flags.",
                command=shell.export_or_unset(variable, " ".join(kept)),
                explains=_CONSEQUENCES,
                _about=[variable],
            )


def without_dumps() -> dict[str, str]:
    """Return XLA_FLAGS without its dump folder, if it has one, so that a probe leaves no files."""
    text = os.environ.get("XLA_FLAGS", "")
    if os.path.isfile(text):
        with suppress(OSError):
            text = Path(text).read_text(errors="replace")
    words = shell.split_flags(text)
    kept = [word for word in words if not word.startswith("--xla_dump_to=")]
    return {"XLA_FLAGS": " ".join(kept)} if kept != words else {}
