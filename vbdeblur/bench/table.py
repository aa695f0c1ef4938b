"""Trials as rows: for the terminal, JSON and CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from vbdeblur.bench.metrics import BOXES
from vbdeblur.bench.trials import Trial

Row = dict[str, Any]

# Each measure's key, heading and format.
MEASURES = {
    "psnr": ("PSNR", ".2f"),
    "isnr": ("ISNR", "+.2f"),
    "ssim": ("SSIM", ".3f"),
    "cover95": ("95% cover", ".3f"),
    **{f"sum{side}": (f"{side}x{side}", ".3f") for side in BOXES},
    "seconds": ("seconds", ".2f"),
}
WIDTHS = [max(len(heading), 6) + 2 for heading, _ in MEASURES.values()]


def as_row(trial: Trial) -> Row:
    problem, outcome, score = trial.problem, trial.outcome, trial.score
    return {
        "image": problem.image,
        "psf": problem.psf,
        "noise": problem.noise,
        "blind": problem.blind,
        "method": trial.method,
        "status": "ok" if score else "failed",
        "psnr": score and score.psnr,
        "isnr": score and score.isnr,
        "ssim": score and score.ssim,
        "cover95": score and score.coverage.get(0.95),
        **{f"sum{side}": score and score.sum_coverage.get(side) for side in BOXES},
        "seconds": trial.seconds,
        "chosen": outcome and outcome.chosen,
        "converged": outcome and outcome.converged,
        "error": trial.error,
    }


def describe_problem(row: Row) -> str:
    return f"{row['image']}, {row['psf']}, noise {row['noise']:.3g}" + (f", PSF by {row['blind']}" * bool(row["blind"]))


def means_by_method(rows: Sequence[Row]) -> list[Row]:
    """Best first. A method that failed anywhere gets no mean, since it would be over easier problems."""
    means = []
    for method in dict.fromkeys(row["method"] for row in rows):
        own = [row for row in rows if row["method"] == method]
        failures = sum(row["status"] == "failed" for row in own)
        columns = {key: [row[key] for row in own] for key in MEASURES}
        mean = {key: None if None in values else fmean(values) for key, values in columns.items()}
        means.append(mean | {"method": method, "error": f"on {failures} of {len(own)} problems" if failures else None})
    return sorted(means, key=lambda row: -row["psnr"] if row["psnr"] is not None else float("inf"))


def cells(row: Row) -> list[str]:
    """The measures as text; a dash where a method gives no variance or draws."""
    return ["-" if row[key] is None else format(row[key], style) for key, (_, style) in MEASURES.items()]


def heading_line(methods: Sequence[str]) -> str:
    return _line("method", methods, [heading for heading, _ in MEASURES.values()])


def text_line(row: Row, methods: Sequence[str]) -> str:
    if row["error"]:
        return _line(row["method"], methods, [f"  failed: {row['error']}"])
    return _line(row["method"], methods, cells(row)) + "  not converged" * (row.get("converged") is False)


def _line(name: str, methods: Sequence[str], values: Sequence[str]) -> str:
    """With room for the longest of the methods' names."""
    return f"  {name:{max(map(len, ['method', *methods]))}}" + "".join(map(str.rjust, values, WIDTHS))


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run a file name such as =A1.png as a formula, unless an apostrophe leads."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
