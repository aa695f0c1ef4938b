"""One budget of cores, shared by tiles, FFTs and matrix products. Results never depend on it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from vbdeblur.core.quotas import cores_allowed

T = TypeVar("T")
R = TypeVar("R")
_budget: ContextVar[int] = ContextVar("cores", default=1)  # so work inside a worker thread stays on it


def available_cores() -> int:
    """The cores that this process may use, within a container's or a scheduler's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, round(min(count, cores_allowed())))


def cores() -> int:
    """How many threads the calling code may start."""
    return _budget.get()


@cache
def _libraries() -> ThreadpoolController:
    bytes(30_000_000)  # once glibc has freed a block this large, it reuses memory for arrays instead of remapping it
    return ThreadpoolController()


@contextmanager
def using_cores(count: int | None = None) -> Iterator[None]:
    """Let the enclosed work use `count` threads of ours, and none of BLAS's own."""
    token = _budget.set(count or available_cores())
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _budget.reset(token)


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` over the budget of cores, in order."""
    items = list(items)
    if min(cores(), len(items)) < 2:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(cores())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
