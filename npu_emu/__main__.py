"""Starts the command."""

import signal
import sys


def start() -> int:
    # Until the command can catch Ctrl-C, it ends the process silently.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from npu_emu.cli import main

    signal.signal(signal.SIGINT, handler)
    return main()


if __name__ == "__main__":
    sys.exit(start())
