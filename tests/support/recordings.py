"""Makes recordings, and edits them as docs/recording.md describes the format."""

import hashlib
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from support.processes import document_of, run_cli
from xlaplug._recording import Recording, read_recording

# Two programs and three calls, made by xlaplug on the CPU plugin. It must never change.
FORMAT_1 = Path(__file__).parents[1] / "recording/format1"
PRELUDE = f"""
import os, sys, numpy as np
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
"""


class Recorded(NamedTuple):
    recording: Recording | None
    summary: dict
    output: str

    def calls_of(self, name):
        return [call for call in self.recording.calls if name in call.program.name]


def record(folder, *parts, flags=(), through=(), status=0, **variables):
    """Record a script into `folder / "my rec"`. `through` is a launcher's command."""
    script = folder / "script.py"
    script.write_text("\n".join(map(dedent, (PRELUDE, *parts))))
    target = folder / "my rec"
    options = "--json", "--output", folder / "trace.json", "--record", target, *flags
    result = run_cli("trace", *options, "--", *through, sys.executable, script, **variables)
    assert result.returncode == status, result.stderr
    recording = read_recording(target) if target.exists() else None
    return Recorded(recording, document_of(result), result.stderr)


def values_of(call):
    return [[shard.tolist() for shard in shards] for shards in call.arguments()]


def origins_of(call):
    return [source and (source[0].number, source[1]) for source in call.sources]


def sealed_log(lines):
    digests = (hashlib.blake2b(line, digest_size=32).hexdigest()[:16].encode() for line in lines)
    return b"".join(b"%s %s\n" % pair for pair in zip(digests, lines, strict=True))


def lines_of(log):
    return [line.partition(b" ")[2].rstrip() for line in log.read_bytes().splitlines()]
