import io
import signal
import sys

from xlaplug_cli.listing import print_plugins


def main() -> None:
    # End quietly under `| head`, as other Unix tools do.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A path or a plugin's message may hold what the terminal's encoding cannot.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    # Starting typer takes longer than all the rest of `list`.
    if sys.argv[1:] in (["list"], ["list", "--json"]):
        print_plugins(as_json="--json" in sys.argv)
    else:
        from xlaplug_cli.app import app

        app(prog_name="xlaplug")


if __name__ == "__main__":
    main()
