"""XLA_FLAGS and its like. Only a library knows its flags, so most is learned from its refusal."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from xlaplug.checks import shell
from xlaplug.checks.finding import Finding
from xlaplug.upstream import Upstream

_BREAKS = ("load-failed", "initialize-failed", "client-failed", "program-failed", "jax-failed")


def flag_syntax(variables: Iterable[str]) -> Iterator[Finding]:
    for variable in variables:
        text = os.environ.get(variable, "").strip()
        words = shell.split_flags(text)
        # A value that starts with no dash names a file of flags.
        if len(words) == 1 and os.path.isfile(text):
            continue
        mended = _mend(text)
        # libtpu's parser, unlike XLA's, takes `-name` and `--name value`.
        strict = words if variable == "XLA_FLAGS" else [x.replace("-", "--", 1) for x in words[:1]]
        if any(not word.startswith("--") for word in strict):
            yield Finding(
                "setting-malformed",
                "error",
                f"{variable} is {text!r}, but each flag must be written --name=value.",
                "Write it so.",
                command=shell.export(variable, " ".join(mended))
                if mended
                else shell.unset(variable),
                explains=(*_BREAKS, "flag-refused"),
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
                    "Keep the last, which is the one that counts.",
                    command=shell.set_flag(variable, flag, last),
                )


def _mend(text: str) -> list[str]:
    """Mends quotes around the whole, dashes that are missing or typeset, and `--name value`."""
    if text[:1] in ("'", '"') and text[-1] == text[0]:
        text = text[1:-1]
    mended: list[str] = []
    for word in (re.sub(r"^[^\w/.]*(?=xla_)", "--", word) for word in shell.split_flags(text)):
        if word.startswith("--"):
            mended.append(word)
        elif word != "=" and mended and not mended[-1].partition("=")[2]:
            mended[-1] = f"{mended[-1].removesuffix('=')}={word.removeprefix('=')}"
    return mended


def refused_flags(variables: Iterable[str], complaint: str, by: str) -> Iterator[Finding]:
    """The flags that a dying library's last words name."""
    if not Upstream.BAD_FLAG.search(complaint):
        return
    for variable in variables:
        words = shell.split_flags(os.environ.get(variable, ""))
        named = [w for w in words if re.search(rf"\b{re.escape(shell.flag_name(w))}\b", complaint)]
        if named := [word for word in named if shell.flag_name(word)]:
            kept = " ".join(word for word in words if word not in named)
            yield Finding(
                "flag-refused",
                "error",
                f"{by} exits on {' and '.join(named)} in {variable}.",
                "Correct or remove it. Each plugin and release has its own flags.",
                command=shell.export(variable, kept) if kept else shell.unset(variable),
                explains=_BREAKS,
                _about=[variable],
            )


def without_dumps() -> dict[str, str]:
    """So that a probe leaves no files."""
    text = os.environ.get("XLA_FLAGS", "")
    if os.path.isfile(text):
        with suppress(OSError):
            text = Path(text).read_text(errors="replace")
    words = shell.split_flags(text)
    kept = [word for word in words if not word.startswith("--xla_dump_to=")]
    return {"XLA_FLAGS": " ".join(kept)} if kept != words else {}
