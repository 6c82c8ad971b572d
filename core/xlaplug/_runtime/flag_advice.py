"""Works out which flags a library refused, and what their author may have meant."""

import mmap
import re
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path
from typing import NamedTuple

from xlaplug._base.upstream import Upstream
from xlaplug.checks._flag_text import flag_name

# Flags that guides still recommend, each with a release of JAX whose XLA no longer has it.
REMOVED = {
    **dict.fromkeys(
        (
            "xla_gpu_cuda_graph_level",
            "xla_gpu_enable_address_computation_fusion",
            "xla_gpu_enable_async_all_gather",
            "xla_gpu_enable_async_all_reduce",
            "xla_gpu_enable_async_collective_permute",
            "xla_gpu_enable_async_collectives",
            "xla_gpu_enable_async_reduce_scatter",
            "xla_gpu_enable_xla_runtime_executable",
            "xla_gpu_simplify_all_fp_conversions",
        ),
        "0.4.38",
    ),
    **dict.fromkeys(
        (
            "xla_gpu_enable_custom_fusions",
            "xla_gpu_enable_nccl_per_stream_comms",
            "xla_gpu_enable_pipelined_collectives",
            "xla_gpu_enable_triton_softmax_fusion",
            "xla_gpu_graph_level",
        ),
        "0.10.2",
    ),
}
_MAX_TYPOS = 2


class Refusal(NamedTuple):
    """A refused flag, a sentence about it or "", and its right spelling if that is known."""

    word: str
    reason: str = ""
    corrected: str | None = None


def refusals(words: list[str], complaint: str, library: Path | None) -> list[Refusal]:
    """Return the `words` that are blamed in the `complaint` that `library` exited with."""
    if bad_values := Upstream.BAD_FLAG_VALUE.find_all(complaint):
        blamed = (word for word in words if flag_name(word) in bad_values)
        return [Refusal(x, f"The value of --{flag_name(x)} is not valid.") for x in blamed]
    # The usage line repeats every flag, the good ones too.
    said = complaint if len(words) == 1 else Upstream.FLAG_USAGE.remove_from(complaint)
    named = [x for x in words if re.search(rf"(?<![\w/]){re.escape(flag_name(x))}(?![\w-])", said)]
    named = [word for word in named if flag_name(word)]
    if not named or not Upstream.UNKNOWN_FLAG.search(complaint):
        return [Refusal(word) for word in named]
    known = flags_in(library) if library else set()
    return [_unknown(word, known) for word in named]


def flags_in(library: Path) -> set[str]:
    """Return the names of the library's flags, which are C strings in its file."""
    with (
        suppress(OSError, ValueError),
        open(library, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents,
    ):
        return {name.decode() for name in re.findall(rb"(xla_[a-z0-9_]{3,100})\0", contents)}
    return set()


def _unknown(word: str, known: set[str]) -> Refusal:
    name = flag_name(word)
    if name in REMOVED:
        return Refusal(word, f"XLA has removed --{name}: JAX {REMOVED[name]} and later lack it.")
    if name in known:
        # XLA calls a flag unknown if it needs a value and has none.
        return Refusal(word, "" if "=" in word else f"--{name} needs a value: --{name}=VALUE.")
    typed = name.lower().replace("-", "_")
    for near in get_close_matches(typed, known, 3, 0.8):
        if _is_typo(typed, near) or near == f"xla_{typed}":
            reason = f"--{name} looks like a misspelling of --{near}."
            return Refusal(word, reason, word.replace(name, near, 1))
    return Refusal(word)


def _is_typo(typed: str, real: str) -> bool:
    """A flag for another device, or with another number, is a different flag."""
    marks = r"[a-z]pu_|[0-9]+"
    edits = (x for x in SequenceMatcher(None, typed, real).get_opcodes() if x[0] != "equal")
    count = sum(max(end - start, last - first) for _, start, end, first, last in edits)
    return count <= _MAX_TYPOS and re.findall(marks, typed) in ([], re.findall(marks, real))
