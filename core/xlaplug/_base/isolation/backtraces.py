"""Takes a native backtrace out of an error, where it would bury the library's own words."""

from xlaplug._base.upstream import Upstream
from xlaplug.errors import Error


def split_backtrace(error: Error) -> tuple[Error, str]:
    """Return the error without the backtrace that a library put in it, and that backtrace."""
    said = error._upstream or ""
    if not (frames := Upstream.BACKTRACE.find_all(said)):
        return error, ""
    words = Upstream.BACKTRACE.remove_from(said).strip()
    short = error._with_context()._quoting(words)
    short._set_text(error.summary.replace(said, words), error.hint)
    return short, "".join(frames).strip()
