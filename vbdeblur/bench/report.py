"""Trials as one self-contained web page, with no scripts."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from html import escape
from importlib import resources
from itertools import cycle, groupby
from statistics import fmean
from string import Template

import numpy as np
from PIL import Image

from vbdeblur import __version__
from vbdeblur.batch.display import INFERNO, DisplayRange, as_rgb, heat_map, over_channels
from vbdeblur.bench.charts import Curve, chart
from vbdeblur.bench.metrics import LEVELS
from vbdeblur.bench.table import MEASURES, Row, as_row, cells, describe_problem, means_by_method
from vbdeblur.bench.trials import Trial
from vbdeblur.core.arrays import Array
from vbdeblur.optics.field import mosaic

PALETTE = "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #7a4fd1 #8c6d31 #b5bd22 #e7298a #17868f #a50f15 #637939"
GREY = "#8a8f98"
Colours = dict[str, str]


def render_report(trials: Sequence[Trial]) -> str:
    means = means_by_method([as_row(trial) for trial in trials])
    colours = dict(zip((row["method"] for row in means), cycle(PALETTE.split()), strict=False))
    problems = [list(group) for _, group in groupby(trials, lambda trial: trial.problem)]
    page = Template(resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return page.substitute(
        version=__version__,
        count=f"{len(problems)} problem{'s' * (len(problems) > 1)}",
        ramp=", ".join(f"#{colour}" for colour in INFERNO.split()),
        summary=_table(means),
        quality=_quality_chart(means, colours),
        calibration=_calibration_chart(trials, colours),
        elbo=_elbo_chart(trials, colours),
        problems="\n".join(map(_problem_section, problems)),
    )


def _table(rows: Sequence[Row]) -> str:
    lines = ["<th>method</th>" + "".join(f"<th>{heading}</th>" for heading, _ in MEASURES.values())]
    for row in rows:
        values = "".join(f"<td>{cell}</td>" for cell in cells(row))
        if row["error"]:
            values = f'<td class="failed" colspan="{len(MEASURES)}">failed: {escape(row["error"])}</td>'
        lines.append(f"<th>{escape(row['method'])}</th>{values}")
    return '<div class="wide"><table>' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _quality_chart(means: Sequence[Row], colours: Colours) -> str:
    done = [row for row in means if not row["error"]]
    if not done:
        return "<p>No method finished every problem.</p>"
    series = [Curve(row["method"], colours[row["method"]], [(row["seconds"], row["psnr"])]) for row in done]
    return chart(series, "seconds", "PSNR (dB)", logarithmic=True)


def _calibration_chart(trials: Sequence[Trial], colours: Colours) -> str:
    series = [Curve("ideal", GREY, [(0, 0), (1, 1)], dashed=True)]
    for method, colour in colours.items():
        if curves := [t.score.coverage for t in trials if t.method == method and t.score and t.score.coverage]:
            points = [(level, fmean(curve[level] for curve in curves)) for level in LEVELS]
            series.append(Curve(method, colour, [(0, 0), *points]))
    return chart(series, "stated probability", "share of the truth inside")


def _elbo_chart(trials: Sequence[Trial], colours: Colours) -> str:
    series = []
    for trial in trials:
        if elbo := trial.outcome and [value for value in trial.outcome.elbo if math.isfinite(value)]:
            gains = [(step, (value - elbo[0]) / 1000) for step, value in enumerate(elbo, 1)]
            series.append(Curve(trial.method, colours[trial.method], gains))
    if not series:
        return "<p>None of these methods has an ELBO. vb:gaussian, vb:tv and vb:lasso do.</p>"
    return chart(series, "iteration", "ELBO gained (1000 nats)")


def _problem_section(trials: Sequence[Trial]) -> str:
    problem, rows = trials[0].problem, [as_row(trial) for trial in trials]
    levels = DisplayRange.of_image(problem.truth)
    errors = [over_channels(trial.score.error) for trial in trials if trial.score]
    scale = DisplayRange.of_map(min(errors, key=np.mean) if errors else np.zeros(1))
    flat = mosaic(problem.kernel) if problem.kernel.ndim == 4 else problem.kernel
    kernel = as_rgb(flat, DisplayRange(0, flat.max(), 0.6))
    given = {"truth": as_rgb(problem.truth, levels), "blurred": as_rgb(problem.blurred, levels), "true PSF": kernel}
    columns = ["".join(_figure(caption, rgb) for caption, rgb in given.items())]
    columns += [_method_column(trial, levels, scale) for trial in trials]
    return (
        f"<section><h2>{escape(describe_problem(rows[0]))}</h2>{_table(rows)}"
        f'<p class="scale">Error and standard deviation: 0 <span></span> {scale.high:g}</p>'
        f'<div class="gallery">{"".join(f"<div>{column}</div>" for column in columns)}</div></section>'
    )


def _method_column(trial: Trial, levels: DisplayRange, scale: DisplayRange) -> str:
    if not (trial.outcome and trial.score):
        return f'<p class="failed">{escape(trial.method)} failed</p>'
    figures = [
        _figure(f"{trial.method}, {trial.score.psnr:.1f} dB", as_rgb(trial.outcome.mean, levels)),
        _figure("actual error", heat_map(over_channels(trial.score.error), scale)),
    ]
    if (variance := trial.outcome.variance) is not None:
        figures.append(_figure("predicted deviation", heat_map(over_channels(np.sqrt(variance.clip(0))), scale)))
    return "".join(figures + [f'<p class="warning">{escape(warning)}</p>' for warning in trial.outcome.warnings])


def _figure(caption: str, rgb: Array) -> str:
    """Lossless, since compression's blur and ringing would pass for a method's."""
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "WEBP", lossless=True, method=1, quality=20)
    source = f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<figure><figcaption>{escape(caption)}</figcaption><img alt="{escape(caption)}" src="{source}"></figure>'
