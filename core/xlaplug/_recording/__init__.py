"""The recordings of `xlaplug trace --record`. docs/recording.md describes their format."""

from xlaplug._recording.calls import Call
from xlaplug._recording.folder import is_recording
from xlaplug._recording.programs import Program
from xlaplug._recording.reading import Recording, read_recording

__all__ = ["Call", "Program", "Recording", "is_recording", "read_recording"]
