"""Kernels with a few parameters. Lengths are pixels; angles are degrees counter-clockwise as displayed."""

from __future__ import annotations

import math

import numpy as np

from vbdeblur.arrays import Array


def _offsets(reach: float) -> tuple[Array, Array]:
    """Pixel centres around the origin, as (up, right)."""
    line = np.arange(-math.ceil(reach), math.ceil(reach) + 1, dtype=float)
    return -line[:, None], line[None, :]


def gauss(long: float, short: float | None = None, angle: float = 0.0) -> Array:
    short = long if short is None else short
    up, right = _offsets(4 * max(long, short))
    sin, cos = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    along, across = (right * cos + up * sin) / max(long, 1e-6), (up * cos - right * sin) / max(short, 1e-6)
    kernel = np.exp(-0.5 * (along**2 + across**2))
    return kernel / kernel.sum()


def disk(radius: float) -> Array:
    """Each pixel holds the exact area of the disk that it covers."""
    if radius <= 0.5:
        return np.ones((1, 1))
    reach = math.ceil(radius - 0.5)
    edges = np.arange(-reach - 0.5, reach + 1) / radius
    x, y = np.minimum(abs(edges), 1)[None, :], np.minimum(abs(edges), 1)[:, None]
    corner = np.minimum(x, np.sqrt(1 - y**2))

    def under_arc(t: Array) -> Array:
        return (t * np.sqrt(1 - t**2) + np.arcsin(t)) / 2

    area = np.outer(np.sign(edges), np.sign(edges)) * (corner * y + under_arc(x) - under_arc(corner))
    kernel = np.diff(np.diff(area, axis=0), axis=1)
    kernel[kernel < 1e-12] = 0
    return kernel / kernel.sum()


def motion(length: float, angle: float = 0.0) -> Array:
    """A point moving at constant speed, shared between its nearest pixels."""
    count = max(256, math.ceil(16 * length))
    steps = ((np.arange(count) + 0.5) / count - 0.5) * length

    def shares(positions: Array) -> Array:
        pixels = _offsets(round(float(abs(positions).max()), 9))[1].T
        return np.maximum(0, 1 - abs(pixels - positions))

    radians = math.radians(angle)
    kernel = shares(-steps * math.sin(radians)) @ shares(steps * math.cos(radians)).T
    return kernel / kernel.sum()
