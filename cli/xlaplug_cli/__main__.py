import errno
import os
import signal
import sys
from contextlib import suppress

from xlaplug._base.files import write_hint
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
        os._exit(1)  # A normal exit would try to flush standard output again.


def _explained(failure: OSError) -> str:
    cause = failure.strerror or str(failure)
    if isinstance(failure, OutputError):
        hint = write_hint(failure, "send it elsewhere")
        return f"Cannot write to standard output: {cause}. {hint}"
    if failure.filename is not None:
        cause = f"{failure.filename}: {cause}"
    if failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return f"{cause}. Check that TMPDIR and the working folder are writable and have room."
    if failure.errno in (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM):
        return f"{cause}. Check the limits on open files, processes and memory: ulimit -a"
    return f"{cause}. Check that the paths given, the working folder and TMPDIR are accessible."


def _run_command() -> None:
    # `list` skips typer, because importing it takes longer than the command itself.
    if sys.argv[1:] in (["list"], ["list", "--json"]):
        print_plugins(as_json="--json" in sys.argv)
    # The other commands import NumPy, and the doctor cannot start JAX until its imports are done.
    elif sys.argv[1:2] == ["doctor"]:
        from xlaplug_cli.commands.inspecting import doctor
        from xlaplug_cli.root import new_app

        doctor_alone = new_app()
        doctor_alone.command()(doctor)
        doctor_alone(prog_name="xlaplug")
    else:
        from xlaplug_cli.app import app

        app(prog_name="xlaplug")


if __name__ == "__main__":
    main()
