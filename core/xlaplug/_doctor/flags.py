"""Checks XLA_FLAGS and similar variables. Only a library itself knows which flags it takes."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from xlaplug._base.upstream import Upstream
from xlaplug._doctor.causes import PROBE_FAILURES
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.checks._flag_text import Meant, as_meant, file_of, flag_name, split_flags, text_of

_CONSEQUENCES = (*PROBE_FAILURES, "jax-failed")
# Each use of these adds to a list, so none of them replaces an earlier one.
_ADDITIVE = (
    *("xla_disable_hlo_passes", "xla_enable_hlo_passes_only"),
    *("xla_backend_extra_options", "xla_fuel"),
)


def flag_syntax(variables: Iterable[str]) -> Iterator[Finding]:
    for variable in variables:
        text = text_of(variable)
        words, meant = split_flags(text), as_meant(text)
        # libtpu's parser, unlike XLA's, takes `-name` and `--name value`.
        if variable == "XLA_FLAGS":
            is_malformed = words != meant.flags
        else:
            is_malformed = bool(words) and not text.startswith("-")
        yield from (
            [_malformed(variable, text, meant)] if is_malformed else _repeated(variable, words)
        )


def _malformed(variable: str, text: str, meant: Meant) -> Finding:
    source = f"{variable} names {file}, which holds" if (file := file_of(variable)) else ""
    given, strays = f"{source or f'{variable} is'} {text!r}", " ".join(meant.strays)
    command = shell.export_or_unset(variable, " ".join(meant.flags))
    if meant.flags and split_flags(text)[: len(meant.flags)] == meant.flags:
        # XLA stops reading there, and no flag follows, so nothing can fail because of it.
        message = f"{given}, but {strays!r} is not a flag, so it has no effect."
        fix = f"Remove {strays!r}."
        return Finding("setting-malformed", "warning", message, fix, command=command)
    problem, fix = "each flag must be written --name=value", "Write the flags in that form."
    if not meant.flags and not file:
        problem, fix = "that is neither a flag nor a file of flags", "Correct it, or unset it."
    elif any(word not in text and len(word.split()) > 1 for word in meant.flags):
        problem += ", with quotes right after the equals sign if the value has a space"
    if meant.flags and strays:
        fix += f" This command leaves out {strays!r}, which is not a flag."
    return Finding(
        "setting-malformed",
        "error",
        f"{given}, but {problem}.",
        fix,
        command=command,
        explains=(*_CONSEQUENCES, "flag-refused"),
    )


def _repeated(variable: str, words: list[str]) -> Iterator[Finding]:
    spellings: dict[str, list[str]] = {}
    for word in (word for word in words if word.startswith("-")):
        spellings.setdefault(flag_name(word), []).append(word)
    for flag, given in spellings.items():
        last = shell.flag_value(variable, flag)
        # A value such as +CUBLAS or -FUSION changes the list that came before it.
        if len(set(given)) < 2 or not last or flag in _ADDITIVE or _is_change(last):
            continue
        yield Finding(
            "settings-contradict",
            "warning",
            f"{variable} sets {flag} more than once: {' and '.join(sorted(set(given)))}.",
            "Keep only the last one, which is the one that takes effect.",
            command=shell.set_flag(variable, flag, last),
        )


def _is_change(value: str) -> bool:
    return value.startswith(("+", "-")) and value[1:2].isalpha()


def refused_flags(
    variables: Iterable[str], complaint: str, library: str, path: Path | None = None
) -> Iterator[Finding]:
    """Report the flags that are named in the `complaint` that a library printed as it exited.

    The library's `path` lets a misspelled flag be corrected.
    """
    if not Upstream.BAD_FLAG.search(complaint):
        return
    # The runtime imports NumPy, which would slow down a healthy run.
    from xlaplug._runtime.flag_advice import refusals

    for variable in variables:
        flags, strays = as_meant(text_of(variable))
        if not (refused := {x.word: x for x in refusals(flags, complaint, path)}):
            continue
        kept = [refused[word].corrected if word in refused else word for word in flags]
        reasons = "".join(f" {x.reason}" for x in refused.values() if x.reason)
        fix = "Correct or remove it. Each plugin and release has its own flags."
        if all(x.corrected for x in refused.values()):
            fix = "Correct the spelling."
        if strays:
            fix += f" This command also leaves out {' '.join(strays)!r}, which is not a flag."
        source = f"{file}, which {variable} names" if (file := file_of(variable)) else variable
        yield Finding(
            "flag-refused",
            "error",
            f"{library} exits because of {' and '.join(refused)} in {source}.{reasons}",
            fix,
            command=shell.export_or_unset(variable, " ".join(filter(None, kept))),
            explains=_CONSEQUENCES,
            _about=[variable],
        )


def without_dumps() -> dict[str, str]:
    """Return XLA_FLAGS without its dump folder, if it has one, so that a probe leaves no files."""
    # XLA ignores everything from the first word that is not a flag.
    words = list(takewhile(lambda x: x.startswith("-"), split_flags(text_of("XLA_FLAGS"))))
    kept = [word for word in words if not word.startswith("--xla_dump_to=")]
    return {"XLA_FLAGS": " ".join(kept)} if kept != words else {}
