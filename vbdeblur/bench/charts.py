"""Small line and point charts, as inline SVG."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

INK = "#80858d"  # legible on a light page and on a dark one
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "vbdeblur",  # the same results give the same page
    "text.parse_math": False,
    "font.size": 9,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
} | dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), INK)


@dataclass(frozen=True)
class Curve:
    name: str
    colour: str
    points: Sequence[tuple[float, float]]
    dashed: bool = False


def chart(series: Sequence[Curve], x: str, y: str, logarithmic: bool = False) -> str:
    """A series of one point is a dot, and any other a line. `x` and `y` label the axes."""
    with matplotlib.rc_context(STYLE):
        figure, lines = Figure((4.4, 4), layout="constrained"), {}
        axes = figure.add_subplot(xlabel=x, ylabel=y, xscale="log" if logarithmic else "linear")
        if logarithmic:
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.update_datalim([(0.1, series[0].points[0][1]), (1, series[0].points[0][1])])  # two labels, at least
        for one in series:
            style = "o" if len(one.points) == 1 else "--" if one.dashed else "-"
            (lines[one.name],) = axes.plot(*zip(*one.points, strict=True), style, color=one.colour)
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=2)
        file = io.StringIO()
        figure.savefig(
            file, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return re.sub(r' xmlns\S*="[^"]*"', "", file.getvalue()[file.getvalue().index("<svg") :])
