"""Small line and point charts, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 380, 290
LEFT, RIGHT, TOP, BOTTOM = 54, 368, 10, 246


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    points: Sequence[tuple[float, float]]
    dashed: bool = False


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[float]  # the first and the last are its ends
    logarithmic: bool = False

    @classmethod
    def linear(cls, label: str, values: Sequence[float]) -> Axis:
        """Round ticks that enclose the values."""
        low, high = min(values), max(values)
        rough = (high - low or 1) / 5
        decade = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= rough)
        first = math.floor(low / step)
        return cls(label, [step * count for count in range(first, max(math.ceil(high / step), first + 1) + 1)])

    @classmethod
    def decades(cls, label: str, values: Sequence[float]) -> Axis:
        first, last = (math.floor(math.log10(value)) for value in (min(values), max(values)))
        return cls(label, [10.0**power for power in range(first, last + 2)], logarithmic=True)

    def place(self, value: float, start: float, end: float) -> float:
        low, at, high = (math.log(v) if self.logarithmic else v for v in (self.ticks[0], value, self.ticks[-1]))
        return round(start + (end - start) * (at - low) / (high - low), 1)


def chart(series: Sequence[Series], x: Axis, y: Axis) -> str:
    """A series of one point is a dot, and any other a line. A legend follows."""
    parts = []
    for tick in x.ticks:
        at = x.place(tick, LEFT, RIGHT)
        parts.append(f'<path class="grid" d="M{at} {TOP}V{BOTTOM}"/><text x="{at}" y="{BOTTOM + 16}">{tick:g}</text>')
    for tick in y.ticks:
        at = y.place(tick, BOTTOM, TOP)
        parts.append(f'<path class="grid" d="M{LEFT} {at}H{RIGHT}"/>')
        parts.append(f'<text class="left" x="{LEFT - 6}" y="{at + 4}">{tick:g}</text>')
    parts.append(f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 8}">{escape(x.label)}</text>')
    parts.append(f'<text transform="translate(12 {(TOP + BOTTOM) / 2}) rotate(-90)">{escape(y.label)}</text>')
    parts += [_mark(one, x, y) for one in series]
    colours = {one.name: one.colour for one in series}
    legend = "".join(f'<li><i style="background:{colour}"></i>{escape(name)}</li>' for name, colour in colours.items())
    label = escape(f"{y.label} against {x.label}")
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
        f'<ul class="legend">{legend}</ul>'
    )


def _mark(series: Series, x: Axis, y: Axis) -> str:
    places = [(x.place(a, LEFT, RIGHT), y.place(b, BOTTOM, TOP)) for a, b in series.points]
    title = f"<title>{escape(series.name)}</title>"
    if len(places) == 1:
        return f'<circle cx="{places[0][0]}" cy="{places[0][1]}" r="6" fill="{series.colour}">{title}</circle>'
    points = " ".join(f"{a},{b}" for a, b in places)
    dashes = ' stroke-dasharray="4 4"' * series.dashed
    return f'<polyline points="{points}" stroke="{series.colour}"{dashes}>{title}</polyline>'
