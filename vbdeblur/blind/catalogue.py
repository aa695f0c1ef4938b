"""The small blurs that the network of `softness` tells apart, and how often it met each in training."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vbdeblur.core.arrays import Array

SMALLEST, STEP, SIZES = 0.55, 1.2, 13  # of the standard deviation along the longest axis, in pixels


class Shape(NamedTuple):
    aspect: float  # the shortest axis over the longest
    angles: int
    share: float


SHAPES = {
    "gauss": Shape(1, 1, 0.2),
    "disk": Shape(1, 1, 0.12),
    "oval": Shape(0.55, 8, 0.26),
    "motion": Shape(0, 12, 0.3),
}


class Entry(NamedTuple):
    shape: str
    size: float
    angle: float  # degrees, as in a spec

    @property
    def covariance(self) -> Array:
        """Its axes are right and up."""
        cos, sin = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))
        axes = self.size * np.array([[cos, -sin], [sin, cos]]) * [1, SHAPES[self.shape].aspect]
        return axes @ axes.T


CATALOGUE = [Entry("gauss", 0, 0)] + [
    Entry(name, SMALLEST * STEP**size, 180 * turn / shape.angles)
    for name, shape in SHAPES.items()
    for size in range(SIZES)
    for turn in range(shape.angles)
]
ODDS = np.array([SHAPES[entry.shape].share / SHAPES[entry.shape].angles / SIZES for entry in CATALOGUE])
ODDS[0] = 1 - ODDS[1:].sum()
