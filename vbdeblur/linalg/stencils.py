"""Three-point stencils with free edges. They run along the flattened array, which is several times as fast."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import cores, thread_map

SLAB = 120_000  # values: few enough to stay in the cache, and enough that threads seldom wait for the interpreter


def neighbour_sum(image: Array, axis: int) -> Array:
    """Past an edge, the pixel is its own neighbour."""
    step, flat, total = math.prod(image.shape[axis + 1 :]), image.reshape(-1), np.empty(image.shape, image.dtype)
    np.add(flat[: -2 * step], flat[2 * step :], out=total.reshape(-1)[step:-step])
    source, target, last = image.swapaxes(0, axis), total.swapaxes(0, axis), image.shape[axis] - 1
    target[0], target[last] = source[0] + source[min(1, last)], source[last] + source[max(last - 1, 0)]
    return total


def excess_over_neighbours(values: Array) -> Array:
    """Over the mean of the four in its plane."""
    with np.errstate(over="ignore", invalid="ignore"):
        total = neighbour_sum(values, values.ndim - 2)
        total += neighbour_sum(values, values.ndim - 1)
        total *= -0.25
        return np.add(total, values, out=total)


def free_laplacian(image: Array) -> Array:
    """DᵀD x, for first differences D."""
    result = 2 * image.ndim * image
    for axis in range(image.ndim):
        result -= neighbour_sum(image, axis)
    return result


def neighbour_mean(image: Array, own: int = 2) -> Array:
    """With weights in the ratio 1 : `own` : 1 on each axis."""
    for axis in range(image.ndim):
        total = neighbour_sum(image, axis)
        for _ in range(own):
            total += image
        image = total
    image *= (2 + own) ** -image.ndim
    return image


def dilated(planes: Array, times: int = 1) -> Array:
    """Boolean planes, grown by so many pixels. Several times as fast as SciPy's filters."""
    for axis in (-2, -1) * times:
        lines, planes = planes.swapaxes(axis, -1), planes.copy()
        planes.swapaxes(axis, -1)[..., 1:] |= lines[..., :-1]
        planes.swapaxes(axis, -1)[..., :-1] |= lines[..., 1:]
    return planes


def box_sums(image: Array, count: int) -> Iterator[Array]:
    """Over squares of 3, 9, 27... pixels a side in each plane, which is mirrored at its edges."""
    margin = 3**count // 2
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(margin, margin)] * 2, "symmetric")
    total = padded.reshape(-1)
    for spacing in (3**level for level in range(count)):
        for step in (spacing, spacing * padded.shape[-1]):
            total, parts = np.empty_like(total), total
            np.add(parts[: -2 * step], parts[2 * step :], out=total[step:-step])
            total[:step] = total[-step:] = 0
            total += parts
        yield total.reshape(padded.shape)[..., margin:-margin, margin:-margin]


def transport(potential: Array, mobility: Array, rates: Sequence[float]) -> Array:
    """What each pixel gains if light flows up the potential, at each axis's rate times the pair's lesser mobility."""
    gain = np.zeros(potential.size, potential.dtype)
    height, ease = potential.reshape(-1), mobility.reshape(-1)
    for axis, rate in enumerate(rates):
        step, flow = math.prod(potential.shape[axis + 1 :]), np.empty_like(gain)
        np.subtract(height[step:], height[:-step], out=flow[:-step])
        flow.reshape(potential.shape).swapaxes(0, axis)[-1] = 0
        flow = flow[:-step]
        flow *= np.minimum(ease[step:], ease[:-step])
        flow *= rate
        gain[step:] += flow
        gain[:-step] -= flow
    return gain.reshape(potential.shape)


def in_slabs(function: Callable[..., Sequence[Array]], arrays: Sequence[Array], count: int, reach: int) -> list[Array]:
    """The `count` results of a function whose stencil has that `reach`, computed a slab at a time on all cores."""
    length = len(arrays[0])
    slabs = max(1, min(arrays[0].size // SLAB, length // (7 * reach or 1)))
    slabs -= slabs % cores() * (slabs > cores())  # so that none is left for one core at the end
    results = [np.empty_like(arrays[0]) for _ in range(count)]

    def compute(slab: int) -> None:
        start, stop = length * slab // slabs, length * (slab + 1) // slabs
        first = max(start - reach, 0)
        for result, part in zip(results, function(*(a[first : stop + reach] for a in arrays)), strict=True):
            result[start:stop] = part[start - first : stop - first]

    thread_map(compute, range(slabs))
    return results
