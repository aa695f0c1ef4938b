"""Run independent pieces of work on this machine's cores, within a budget of memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

from vbdeblur.core.quotas import memory_left
from vbdeblur.core.threads import available_cores, using_cores

R = TypeVar("R")
SAFE_SHARE = 0.7  # of the free memory
PROCESS_BYTES = 150 * 2**20  # Python and its libraries


class Workers(Protocol):
    def run(self, tasks: Iterable[Callable[[], R]], count: int, bytes_each: int) -> Iterator[R]:
        """The results of `count` tasks, in order. Tasks are drawn only a little ahead of their results."""


@dataclass(frozen=True)
class Threads:
    """NumPy and the FFT release the interpreter's lock, so threads are enough, and they share the image."""

    cores: int
    memory: int

    @classmethod
    def within(cls, cores: int | None = None, memory: int | None = None) -> Threads:
        """By default, every core and a safe share of the free memory."""
        return cls(cores or available_cores(), memory or int(SAFE_SHARE * free_memory()))

    def run(self, tasks: Iterable[Callable[[], R]], count: int, bytes_each: int) -> Iterator[R]:
        threads = max(1, min(self.cores, count, (self.memory - PROCESS_BYTES) // bytes_each))
        if threads == 1:
            yield from (on_cores(self.cores, task) for task in tasks)
            return
        pool = ThreadPoolExecutor(threads)
        # The limit on BLAS is one setting for the whole process, so it is held here for all the threads.
        with using_cores(self.cores):
            try:
                share = self.cores // threads
                yield from in_order((pool.submit(on_cores, share, task) for task in tasks), 2 * threads)
            finally:
                pool.shutdown(cancel_futures=True)


def on_cores(cores: int, task: Callable[[], R]) -> R:
    with using_cores(cores):
        return task()


def in_order(futures: Iterable[Future[R]], ahead: int, result: Callable[[Future[R]], R] = Future.result) -> Iterator[R]:
    """The futures' results, with at most `ahead` of them drawn and unanswered."""
    pending: deque[Future[R]] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) >= ahead:
            yield result(pending.popleft())
    while pending:
        yield result(pending.popleft())


def free_memory() -> int:
    """Bytes that this process could take, within a container's or a scheduler's limit and `ulimit -v`."""
    import psutil

    limits = [psutil.virtual_memory().available, memory_left()]
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - psutil.Process().memory_info().vms)
    return max(1, int(min(limits)))
