"""Kernels with a few parameters. Lengths are pixels; angles are degrees counter-clockwise as displayed."""

from __future__ import annotations

import math

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import UsageError
from vbdeblur.optics.limits import check_psf_shape

TINY = 1e-6  # stands in for a width of zero


def _offsets(reach: float) -> tuple[Array, Array]:
    """Pixel centres around the origin, as (up, right)."""
    check_psf_shape([2 * reach + 1])
    line = np.arange(-math.ceil(reach), math.ceil(reach) + 1, dtype=float)
    return -line[:, None], line[None, :]


def gauss(long: float, short: float | None = None, angle: float = 0.0) -> Array:
    short = long if short is None else short
    up, right = _offsets(4 * max(long, short))
    sin, cos = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    along, across = (right * cos + up * sin) / max(long, TINY), (up * cos - right * sin) / max(short, TINY)
    kernel = np.exp(-0.5 * (along**2 + across**2))
    return kernel / kernel.sum()


def disk(radius: float) -> Array:
    """Each pixel holds the exact area of the disk that it covers."""
    if radius <= 0.5:
        return np.ones((1, 1))
    check_psf_shape([2 * radius])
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
    check_psf_shape([length + 1])
    count = max(256, math.ceil(16 * length))
    steps = ((np.arange(count) + 0.5) / count - 0.5) * length

    def shares(positions: Array) -> Array:
        pixels = _offsets(round(float(abs(positions).max()), 9))[1].T
        return np.maximum(0, 1 - abs(pixels - positions))

    radians = math.radians(angle)
    kernel = shares(-steps * math.sin(radians)) @ shares(steps * math.cos(radians)).T
    return kernel / kernel.sum()


def box(width: float) -> Array:
    if width < 1 or width % 1:
        raise UsageError("a box is a whole number of pixels wide, 1 or more")
    check_psf_shape([width])
    return np.full((int(width), int(width)), width**-2.0)


def moffat(fwhm: float, beta: float = 3.0) -> Array:
    """(1 + r² / core²)^−β, out to the radius that holds 99.5% of the light, but at most 8 FWHM."""
    if not 1 < beta <= 1000:
        raise UsageError("beta must be above 1, and at most 1000")
    core = max(fwhm, TINY) / 2 / math.sqrt(2 ** (1 / beta) - 1)
    reach = core * math.sqrt(200 ** (1 / max(beta - 1, 0.1)) - 1)
    up, right = _offsets(min(reach, 8 * fwhm))
    kernel = (1 + (up / core) ** 2 + (right / core) ** 2) ** -beta
    return kernel / kernel.sum()


def airy(radius: float) -> Array:
    """(2 J₁(v) / v)², whose first dark ring is at `radius`, out to 8 times that."""
    from scipy.special import j1

    first_zero = 3.8317059702
    v = np.maximum(np.hypot(*_offsets(8 * radius)) * first_zero / max(radius, TINY), TINY)
    kernel = (2 * j1(v) / v) ** 2
    return kernel / kernel.sum()
