import errno
import os
import signal
import sys
from contextlib import suppress

from xlaplug.files import why_not_written
from xlaplug_cli.listing import print_plugins
from xlaplug_cli.streams import OutputError, prepare_streams


def main() -> None:
    prepare_streams()
    # End quietly under `| head`, as other Unix tools do.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    try:
        try:
            _run_command()
        finally:
            sys.stdout.flush()
    except OSError as failure:
        with suppress(OSError):
            print(f"error: {_explained(failure)}", file=sys.stderr, flush=True)
        os._exit(1)  # Python would try to flush it again.


def _explained(failure: OSError) -> str:
    if isinstance(failure, OutputError):
        why = why_not_written(failure, "send it elsewhere")
        return f"Cannot write to standard output: {why}"
    cause = failure.strerror or str(failure)
    if failure.filename is not None:
        cause = f"{failure.filename}: {cause}"
    if failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return f"{cause}. Check that TMPDIR and the working folder are writable and have room."
    if failure.errno in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM):
        return f"{cause}. Check the limits on open files, processes and memory: ulimit -a"
    return f"{cause}. Check that the paths given, the working folder and TMPDIR can be reached."


def _run_command() -> None:
    # Starting typer takes longer than all the rest of `list`.
    if sys.argv[1:] in (["list"], ["list", "--json"]):
        print_plugins(as_json="--json" in sys.argv)
    else:
        from xlaplug_cli.app import app

        app(prog_name="xlaplug")


if __name__ == "__main__":
    main()
