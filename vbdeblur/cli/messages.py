"""What is said about each input: lines for a person, a JSON object for a script, and a progress bar."""

from __future__ import annotations

import json
import math
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from vbdeblur.batch.request import Job, Outcome
    from vbdeblur.pipeline.run import Summary

STEPS = 1000
CLEAR_LINE = "\r\x1b[K"
COUNTS = {
    "shots": "shots combined",
    "missing": "missing",
    "hot": "hot",
    "unblurred": "left as they were",
    "clipped": "clipped in the input",
}


def printable(text: object) -> str:
    """File names may hold anything, including codes that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def say(text: object) -> None:
    click.echo(printable(text), err=True)


class Bar:
    """One bar for all the jobs, in which each counts by its size."""

    def __init__(self, jobs: Sequence[Job], bar: Any) -> None:
        total = sum(job.values for job in jobs)
        self._weights = {job.input: job.values / total for job in jobs}
        self._shares = dict.fromkeys(self._weights, 0.0)
        self._bar, self._done, self._lock = bar, 0.0, threading.RLock()

    def advance(self, job: Job | Outcome, share: float) -> None:
        with self._lock:
            if job.input in self._shares:
                self._done += (share - self._shares[job.input]) * self._weights[job.input]
                self._shares[job.input] = share
                self._bar.update(round(STEPS * self._done) - self._bar.pos)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Make way for other lines."""
        with self._lock:
            if not self._bar.hidden:
                click.echo(CLEAR_LINE, err=True, nl=False, color=True)
            yield
            if not self._bar.hidden:
                click.echo(self._bar.format_progress_line(), err=True, nl=False)


@contextmanager
def progress_bar(jobs: Sequence[Job], quiet: bool) -> Iterator[Bar]:
    hidden = quiet or not jobs or not sys.stderr.isatty()
    with click.progressbar(length=STEPS, label="Restoring", file=sys.stderr, hidden=hidden) as bar:
        yield Bar(jobs, bar)


def describe(outcome: Outcome, quiet: bool, verbose: bool) -> None:
    """With `quiet`, only a failure."""
    if outcome.status == "failed":
        if verbose and outcome.trace:
            click.echo(outcome.trace, err=True, nl=False)
        say(f"Error: {outcome.input}: {outcome.error}")
    elif quiet:
        return
    elif outcome.summary is None:
        say(f"{outcome.input}: skipped, since {outcome.reason}")
    else:
        findings = _findings(outcome.summary, outcome.psfs if outcome.found_psf else ())
        say(f"{outcome.input}: {'; '.join(findings)}; {outcome.seconds:.1f} s")
        for warning in outcome.summary.warnings:
            say(f"  warning: {warning}")
        if verbose:
            for name, value in outcome.summary.diagnostics.items():
                say(f"  {name}: {value:.4g}")
        paths = outcome.outputs
        say(f"  wrote {', '.join(str(paths[kind]) for kind in sorted(paths, key='restored'.__ne__))}")


def _findings(summary: Summary, found: Sequence[Sequence[str]]) -> Iterator[str]:
    if summary.sharp:
        yield "already sharp, so left as it was"
        return
    numbers = _numbers(summary)
    yield from (f"found --psf {' --psf '.join(names)}" for names in found)
    yield summary.method + " (trained network)" * summary.network
    shot = f" (gain {numbers['gain']:.3g}, floor {numbers['floor']:.3g})" if numbers["gain"] else ""
    yield f"noise {summary.noise:.3g}{shot}"
    yield f"PSF error {numbers['psf_error']:.1%}"
    yield from (f"{summary.counts[name]:,} {words}" for name, words in COUNTS.items() if summary.counts[name])


def _numbers(summary: Summary) -> dict[str, float]:
    """Of a stack or of several channels, the typical ones."""
    names = ("noise", "gain", "floor", "psf_error")
    return {name: float(median(getattr(report, name) for report in summary.reports)) for name in names}


def as_json(outcome: Outcome, method: str, psfs: Sequence[str]) -> str:
    """Every key is always there, and is null where it does not apply."""
    summary, paths = outcome.summary, {kind: str(path) for kind, path in outcome.outputs.items()}
    numbers = {name: value for name, value in _numbers(summary).items() if math.isfinite(value)} if summary else {}
    row = {
        "input": str(outcome.input),
        "status": outcome.status,
        "error": outcome.error,
        "restored": paths.get("restored"),
        "variance": paths.get("variance"),
        "draws": paths.get("draws"),
        "measures": paths.get("measures"),
        "preview": paths.get("preview"),
        "psf_file": paths.get("psf"),
        "method": summary.method if summary else method,
        "network": summary.network if summary else None,
        "sharp": summary.sharp if summary else None,
        "psf": _one_or_all([_one_or_all(names) for names in outcome.psfs or [psfs]]),
        **{name: numbers.get(name) for name in ("noise", "gain", "floor", "psf_error")},
        **{name: summary.counts[name] if summary else None for name in (*COUNTS, "out_of_range")},
        "seconds": round(outcome.seconds, 3),
        "converged": summary.converged if summary else None,
        "warnings": summary.warnings if summary else [],
        "notices": [notice.code for notice in summary.notices] if summary else [],
    }
    return json.dumps(row)


def _one_or_all(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else list(items)


def sum_up(outcomes: Sequence[Outcome], quiet: bool) -> None:
    statuses = ["already sharp" if each.summary and each.summary.sharp else each.status for each in outcomes]
    if len(outcomes) > 1 and ("failed" in statuses or not quiet):
        others = (status for status in ("already sharp", "skipped", "failed") if status in statuses)
        counts = [f"{statuses.count(status)} {status}" for status in others]
        say(", ".join([f"{statuses.count('ok')} restored", *counts]) + (":" if "failed" in statuses else "."))
        for outcome in outcomes:
            if outcome.status == "failed":
                say(f"  {outcome.input}")
