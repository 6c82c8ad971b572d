"""Prepares the folder of `trace --record`, and reports on it afterwards."""

import json
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from xlaplug import errors
from xlaplug._base import files
from xlaplug._base.text import short_repr, unquote
from xlaplug._discovery.hooks import absolute_path
from xlaplug._distributed.world import World
from xlaplug._recording import Recording, read_recording
from xlaplug._recording import folder as layout
from xlaplug._recording.data import digest_of

DEFAULT_SIZE = "1GiB"
_NO_PROGRAM = (
    "Nothing was recorded, because the command compiled no program on a plugin. If it used another "
    "backend, choose a plugin with JAX_PLATFORMS or PJRT_DEVICE."
)
_NO_PLUGIN = (
    "Nothing was recorded, because the command loaded no PJRT plugin. JAX needs xlaplug installed "
    "in the same environment, and JAX_PLATFORMS=cpu if its accelerator does not start. PyTorch/XLA "
    "needs a PJRT_DEVICE that names a plugin, such as JAXLIB."
)
_LARGEST = 2**62
_WAIT_FOR_FIRST_RANK_SECONDS = 10
_NUMBER = r"(\d[\d_]{0,17})"
_RANGE = re.compile(rf"{_NUMBER}?\s*(?:(-|\u2013|:|\.\.|to)\s*{_NUMBER}?)?")


class Request(NamedTuple):
    folder: str
    size: int
    calls: tuple[int, int | None] = (1, None)
    skips_debug_callbacks: bool = False


def parse_calls(text: str) -> tuple[int, int | None]:
    """Return the first call and the last, which is None if the range has no end."""
    if (found := _RANGE.fullmatch(unquote(text))) and (found[1] or found[3]):
        ends = found[1], found[3] if found[2] else found[1]
        first, last = (int(end.replace("_", "")) if end else None for end in ends)
        if last is None or max(first or 1, 1) <= last:
            return first or 1, last
    raise errors.InvalidArgumentError(
        f"{short_repr(text)} is not a range of calls.",
        hint="Count from 1, as in 7, 100-120, 100- or -20.",
    )


class RecordingFolder:
    """Creates a recording, or joins the one that another rank of this job has created."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.path = absolute_path(request.folder)
        try:
            self._world = World._read_env()
        except errors.Error:
            self._world = World()  # The command may not care about stray rank variables.
        world = self._world
        job = digest_of(os.fsencode(world.job_id))[:16] if world.size > 1 else ""
        self._manifest = layout.Manifest(
            min(request.size, _LARGEST), *request.calls, world.size, job
        )
        self._is_new = not os.path.lexists(self.path)
        try:
            self._claim()
        except OSError as failure:
            raise errors.FailedPreconditionError(
                f"Cannot record in {self.path}: {failure.strerror or failure}.",
                hint=files.write_hint(failure, "give --record a new folder in a writable place"),
            ) from None

    def variables(self) -> dict[str, str | None]:
        """Return the changes to the command's environment. None removes a variable."""
        manifest = self._manifest
        return {
            layout.FOLDER_VARIABLE: str(self.path),
            layout.SKIP_CALLBACKS_VARIABLE: "1" if self._request.skips_debug_callbacks else None,
            "_XLAPLUG_RECORD_SIZE": str(manifest.size_limit),
            "_XLAPLUG_RECORD_FIRST": str(manifest.first_call),
            "_XLAPLUG_RECORD_LAST": str(manifest.last_call or _LARGEST),
            # A plugin never sees the code of a program that comes from a cache.
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "XLA_PERSISTENT_CACHE_PATH": None,
            # Without these, PyTorch/XLA leaves the source lines out of its programs.
            **{name: os.environ.get(name, "1") for name in ("XLA_HLO_DEBUG", "XLA_IR_DEBUG")},
        }

    def finish(self, used_plugin: bool) -> dict[str, Any]:
        """Return the summary. A recording of nothing is removed, to leave the folder free."""
        recording, problem = Recording([], [], [], [], 0, []), None
        if self._others_are_running():
            problem = "Other ranks are still being recorded. The last to end reports on them all."
        else:
            try:
                recording = read_recording(self.path)
            except errors.Error as error:
                problem = error.summary
        if not (problem or recording.programs or recording.gaps):
            problem = _NO_PROGRAM if used_plugin else _NO_PLUGIN
            self.remove()
        return {
            "folder": str(self.path) if layout.is_recording(self.path) else None,
            "problem": problem,
            "programs": len(recording.programs),
            "calls": len(recording.calls),
            "bytes": recording.size,
            "gaps": recording.gaps,
            "notes": recording.notes,
        }

    def remove(self) -> None:
        """Remove what the recording made, and nothing that the command put there."""
        if self._world.size > 1:
            return
        with suppress(OSError):
            shutil.rmtree(self.path / layout.DATA, ignore_errors=True)
            for pattern in (layout.USAGE, "process-*.log", "note-*", layout.MANIFEST):
                for path in self.path.glob(pattern):
                    path.unlink()
            if self._is_new:
                self.path.rmdir()

    def _claim(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if os.listdir(self.path) and not layout.is_recording(self.path):
            raise errors.AlreadyExistsError(
                f"{self.path} is not empty.", hint="Give --record a new or empty folder."
            )
        try:
            is_ours = self._create() or (self._world.size > 1 and self._is_of_this_job())
            if is_ours and self._world.size > 1:
                layout.rank_file(self.path, self._world.rank).touch(0o600, exist_ok=False)
        except FileExistsError:
            is_ours = False
        if not is_ours:
            raise errors.AlreadyExistsError(
                f"{self.path} already holds a recording.",
                hint="Remove it, or give --record another folder. To record several hosts in one "
                "folder, start `xlaplug trace` in each rank, with the same flags.",
            )

    def _create(self) -> bool:
        """Whoever creates the manifest makes the rest, and then fills in the manifest."""
        manifest = self.path / layout.MANIFEST
        try:
            manifest.touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        try:
            self.path.chmod(0o700)
            (self.path / layout.DATA).mkdir(0o700)
            (usage := self.path / layout.USAGE).touch(0o600)
            # The folders, the manifest and this file take a block each.
            usage.write_text(f"{4 * 4096:020} {0:010}\n")
            fields = {
                "format": layout.FORMAT,
                "version": layout.VERSION,
                **self._manifest._asdict(),
            }
            manifest.write_text(json.dumps(fields) + "\n")
        except OSError:
            self.remove()
            raise
        return True

    def _is_of_this_job(self) -> bool:
        deadline = time.monotonic() + _WAIT_FOR_FIRST_RANK_SECONDS
        while not (self.path / layout.MANIFEST).read_bytes() and time.monotonic() < deadline:
            time.sleep(0.02)
        with suppress(errors.Error):
            return layout.read_manifest(self.path) == self._manifest
        return False

    def _others_are_running(self) -> bool:
        """A rank's file is empty until its command has ended."""
        if self._world.size == 1:
            return False
        with suppress(OSError):
            layout.rank_file(self.path, self._world.rank).write_text("ended\n")
            return not all(map(Path.read_bytes, self.path.glob("rank-*")))
        return False
