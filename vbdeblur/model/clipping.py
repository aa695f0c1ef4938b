"""Pixels at the sensor's limits, which give bounds rather than values."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import neighbour_mean

SENSOR_CEILINGS = (1023, 4095, 16383)  # of 10, 12 and 14 bits, in a 16-bit file
COMMON = 1e-3  # a smaller share of pixels at the bottom of the range does no harm


def find_limits(values: Array, dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest value that the sensor could record, from a sample of finite values."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return -math.inf, math.inf
    integers = dtype.kind in "iu"
    bottom = 0.0 if integers and low == 0 and np.mean(values == 0) > COMMON else -math.inf
    near_top = values[values > high - 0.02 * (high - low)]
    at_top = np.count_nonzero(near_top == high)
    if at_top >= max(6, len(near_top) / 2) and (not integers or (high - low > 200 and dtype.itemsize > 1)):
        return bottom, high
    if not integers:
        return bottom, math.inf
    largest = float(np.iinfo(dtype).max)
    return bottom, min([largest, *(ceiling for ceiling in SENSOR_CEILINGS if high == ceiling)])


def is_full_scale(value: float) -> bool:
    """Of a sensor or a file. A pile of pixels at any other top may be clipping, or a plain area without noise."""
    return value in (255, *SENSOR_CEILINGS, 65535)


def higher_ceilings(highest: float, dtype: np.dtype) -> list[float]:
    """Those that a sample never reached, but a few stars elsewhere might."""
    if dtype.kind not in "iu" or dtype.itemsize != 2:
        return []
    return [ceiling for ceiling in (*SENSOR_CEILINGS, np.iinfo(dtype).max) if ceiling > highest]


def past_limits(values: Array, low: Array, high: Array, deviation: Array) -> Array:
    """Give each pixel that is clipped `low` or `high` the value that it would most likely have had."""
    expected = neighbour_mean(values, 1)
    values, deviation = values.copy(), np.broadcast_to(deviation, values.shape)
    for sign, clipped in ((-1, low), (1, high)):
        where = np.unravel_index(np.flatnonzero(clipped), values.shape)
        values[where] = sign * beyond(sign * values[where], sign * expected[where], deviation[where])
    return values


def beyond(limit: Array, expected: Array, deviation: Array | float) -> Array:
    """The mean of a Gaussian, given that it is above `limit`."""
    return expected + deviation * math.sqrt(2 / math.pi) / special.erfcx(
        ((limit - expected) / deviation / 2**0.5).clip(-9)
    )
