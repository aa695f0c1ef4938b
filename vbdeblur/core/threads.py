"""One budget of cores, shared by tiles, FFTs and matrix products. Results never depend on it."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from vbdeblur.core.quotas import cores_allowed

T = TypeVar("T")
R = TypeVar("R")
# The cores, with threads for all but the caller's. By default there is one, so work inside a helper stays on it.
_budget: ContextVar[tuple[int, ThreadPoolExecutor | None]] = ContextVar("cores", default=(1, None))


def available_cores() -> int:
    """The cores that this process may use, within a container's or a scheduler's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, round(min(count, cores_allowed())))


def cores() -> int:
    """How many threads the calling code may start."""
    return _budget.get()[0]


@cache
def _libraries() -> ThreadpoolController:
    bytes(30_000_000)  # once glibc has freed a block this large, it reuses memory for arrays instead of remapping it
    return ThreadpoolController()


@contextmanager
def using_cores(count: int | None = None) -> Iterator[None]:
    """Let the enclosed work use `count` threads of ours, and none of BLAS's own."""
    count = count or available_cores()
    with _libraries().limit(limits=1), ThreadPoolExecutor(max(count - 1, 1)) as helpers:  # they start when needed
        token = _budget.set((count, helpers))
        try:
            yield
        finally:
            _budget.reset(token)


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` over the budget of cores, in order. The caller works too, since waking a thread takes a while."""
    waiting, (count, helpers) = deque(enumerate(items)), _budget.get()
    if helpers is None or (count := min(count, len(waiting))) < 2:
        return [function(item) for _, item in waiting]
    results: dict[int, R] = {}

    def work() -> None:
        try:
            while task := _next(waiting):
                results[task[0]] = function(task[1])
        finally:
            waiting.clear()  # after a failure or an interrupt, nothing more is begun

    helping = [helpers.submit(work) for _ in range(count - 1)]
    try:
        Context().run(work)
    finally:
        helping = [future for future in helping if not future.cancel()]
        wait(helping)
    for future in helping:
        future.result()
    return [results[index] for index in range(len(results))]


def _next(waiting: deque[T]) -> T | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
