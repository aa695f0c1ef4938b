"""Run one method on one problem, and score it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from vbdeblur.api import restore
from vbdeblur.bench.baselines import BASELINES, run_baseline
from vbdeblur.bench.metrics import Score, score
from vbdeblur.bench.problems import BenchProblem
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import available_cores
from vbdeblur.errors import DeblurError, UsageError, explain
from vbdeblur.pipeline.estimating import estimate_blur
from vbdeblur.pipeline.parts import Image
from vbdeblur.solvers import BUILT_IN, abilities, solver_names

USUAL_METHODS = ("tikhonov", "smooth", "vb:tv", "vb")
WARM_UP_SIZE = 96
DRAWS = 16  # for the coverage of sums


@dataclass(frozen=True)
class MethodResult:
    mean: Array
    variance: Array | None = None
    chosen: str | None = None  # the method with the prior that it chose
    converged: bool | None = None
    elbo: Sequence[float] = ()
    warnings: Sequence[str] = field(default_factory=list)
    draws: Callable[[int], Array] | None = None


@dataclass(frozen=True)
class Trial:
    """Either a score with its outcome, or an error."""

    problem: BenchProblem
    method: str
    seconds: float | None = None
    outcome: MethodResult | None = None
    score: Score | None = None
    error: str | None = None


def choose_methods(asked: Sequence[str]) -> list[str]:
    """By default the usual ones, every plug-in and the baselines. `all` stands for everything."""
    known = [*solver_names(), *BASELINES]
    for name in asked:
        if name not in (*known, "all"):
            raise UsageError(f"unknown method '{name}': choose from {', '.join(known)}, or all")
    if "all" in asked:
        return known
    return list(dict.fromkeys(asked or [*USUAL_METHODS, *(name for name in known if name not in BUILT_IN)]))


def run_trials(problems: Iterable[BenchProblem], methods: Sequence[str], seed: int) -> Iterator[Trial]:
    for index, problem in enumerate(problems):
        for method in methods:
            if index == 0:
                _warm_up(problem, method)
            yield run_trial(problem, method, seed)


def run_trial(problem: BenchProblem, method: str, seed: int) -> Trial:
    try:
        start = time.perf_counter()
        outcome = _solve(problem, method, seed)
        seconds = time.perf_counter() - start
        if not all(np.isfinite(values).all() for values in (outcome.mean, outcome.variance) if values is not None):
            raise DeblurError("the result has values that are not finite")
        found = score(problem, outcome.mean, outcome.variance, outcome.draws(DRAWS) if outcome.draws else None)
        return Trial(problem, method, seconds, replace(outcome, draws=None), found)
    except Exception as error:  # a plug-in can raise anything, and the other methods must still run
        return Trial(problem, method, error=explain(error))


def _warm_up(problem: BenchProblem, method: str) -> None:
    """Keep imports and the loading of priors out of the first timing."""
    corner = problem.blurred[:WARM_UP_SIZE, :WARM_UP_SIZE]
    with suppress(Exception):  # the real trial reports it
        _solve(replace(problem, blurred=corner), method, 0)


def _solve(problem: BenchProblem, method: str, seed: int) -> MethodResult:
    blurred = problem.blurred.copy()  # so that a method which writes to its input can't spoil the others
    if method in BASELINES:
        kernel = problem.kernel
        if problem.blind:
            image = Image(blurred, "YXS"[: blurred.ndim])
            kernel = estimate_blur(image, problem.blind, available_cores()).kernel
        return MethodResult(run_baseline(method, blurred, kernel, seed))
    psf = problem.blind or problem.kernel
    result = restore(blurred, psf, method=method, channel_axis=problem.channel_axis, seed=seed)
    elbo = result.reports[0].findings[0].history.get("elbo", ())
    draws = partial(result.draws, seed=seed) if abilities(method).draws else None
    return MethodResult(result.mean, result.variance, result.method, result.converged, elbo, result.warnings, draws)
