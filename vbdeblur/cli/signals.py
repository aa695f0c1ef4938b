"""Stop at once on Ctrl-C, SIGTERM or a closed terminal. Unwinding would wait for every tile that is being solved."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

SHOW_CURSOR = b"\x1b[?25h"  # which the progress bar hides
SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def stopping_promptly(clean_up: Callable[[], None]) -> Iterator[None]:
    """On a signal, end our worker processes, call `clean_up`, and exit with 128 plus the signal's number."""
    owner = os.getpid()

    def stop(number: int, frame: object) -> None:
        import multiprocessing

        try:
            if os.getpid() == owner:  # a worker that has only just been forked still has this handler
                for worker in multiprocessing.active_children():
                    worker.kill()
                    worker.join(1)
                clean_up()
                with suppress(OSError):
                    start = SHOW_CURSOR + b"\n" if sys.stderr.isatty() else b""
                    os.write(2, start + b"Interrupted: --skip-existing carries on from here.\n")
        finally:
            os._exit(128 + number)

    wanted = SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, stop) for number in wanted if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
