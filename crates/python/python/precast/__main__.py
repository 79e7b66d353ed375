"""The `precast` command."""

import signal
import sys

from . import _native


def main() -> None:
    """Runs the command line, and exits."""
    # Python's own handler would only take note of Ctrl-C, until the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["precast", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
