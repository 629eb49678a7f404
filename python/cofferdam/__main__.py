"""The `cofferdam` command, which the extension holds."""

import os
import signal
import sys

from . import _native


def main() -> int:
    _undo_python_signals()
    _fill_closed_streams()
    return _native.main(["cofferdam", *sys.argv[1:]])


def _undo_python_signals() -> None:
    # Python leaves an ignored SIGINT ignored, and so does this.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def _fill_closed_streams() -> None:
    """As a Rust program's start-up does, or the journal could become stdout."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


if __name__ == "__main__":
    sys.exit(main())
