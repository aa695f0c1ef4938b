"""The one loop that iterative solvers share: it owns stopping and progress. A solver gives it a step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, TypeVar

S = TypeVar("S")
_listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


@dataclass(frozen=True)
class Run(Generic[S]):
    state: S
    converged: bool


def iterate(step: Callable[[S, int], S], start: S, most: int, settled: Callable[[S, S], bool] | None = None) -> Run[S]:
    """Repeat `state = step(state, iteration)` until `settled(before, after)`, or `most` times.

    With no test, `most` is the plan, and reaching it counts as converged.
    """
    state, listener = start, _listener.get()
    for iteration in range(most):
        before, state = state, step(state, iteration)
        if listener:
            listener(1 / most)
        if settled and settled(before, state):
            return Run(state, True)
    return Run(state, settled is None)


@contextmanager
def reporting(listener: Callable[[float], None]) -> Iterator[None]:
    """After each iteration in this thread, tell `listener` what share it was of the most that its loop may take."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
