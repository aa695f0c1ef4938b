"""Worker processes, which also keep a decoder that crashes on a damaged file from taking the whole run with it."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, wait
from typing import Any, TypeVar

from vbdeblur.errors import DeblurError

R = TypeVar("R")
MAX_PROCESSES = 61 if sys.platform == "win32" else sys.maxsize  # the most that Windows can wait on
POLL_SECONDS = 0.2
_share: Any = None  # in a worker: the progress that its parent watches


def pool(count: int, share: Any = None) -> Executor:
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(count, _context(), _start_worker, (share,))


class Apart:
    """Runs calls one at a time in another process. That is started when first needed, and again if it dies."""

    def __init__(self, cause: str) -> None:
        self._cause = cause  # for the error, if it does
        self._pool: Executor | None = None
        self._share: Any = None

    def run(self, call: Callable[[], R], progress: Callable[[float], None] = lambda share: None) -> R:
        """`progress` is told what the call passes to `report`."""
        if self._pool is None:
            self._share = _context().RawValue("d")
            self._pool = pool(1, self._share)
        self._share.value = 0
        try:
            future = self._pool.submit(call)
            while not wait([future], POLL_SECONDS).done:
                progress(self._share.value)
            return future.result()
        except BrokenExecutor:
            self.close()
            raise DeblurError(self._cause) from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def report(share: float) -> None:
    _share.value = share


def _context() -> Any:
    """A forked worker starts with the libraries loaded; but only Linux forks safely, and only without threads."""
    import multiprocessing

    return multiprocessing.get_context("fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn")


def _start_worker(share: Any) -> None:
    """Leave Ctrl-C and the terminal to the parent, and do not outlive it."""
    import multiprocessing

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    global _share
    _share = share
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()
