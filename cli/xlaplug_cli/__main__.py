import io
import os
import signal
import sys

from xlaplug_cli.listing import print_plugins


def main() -> None:
    _reopen_closed_streams()
    # End quietly under `| head`, as other Unix tools do.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A path or a plugin's message may hold what the terminal's encoding cannot.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        try:
            _run_command()
        finally:
            sys.stdout.flush()
    except OSError as failure:
        print(f"error: {failure}. Check where the output goes.", file=sys.stderr, flush=True)
        os._exit(1)  # Python would try to flush it again.


def _reopen_closed_streams() -> None:
    """Otherwise the first file to be opened would take a stream's number, and its output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _run_command() -> None:
    # Starting typer takes longer than all the rest of `list`.
    if sys.argv[1:] in (["list"], ["list", "--json"]):
        print_plugins(as_json="--json" in sys.argv)
    else:
        from xlaplug_cli.app import app

        app(prog_name="xlaplug")


if __name__ == "__main__":
    main()
