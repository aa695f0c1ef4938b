"""Estimate lights that are far brighter than white, so that their blur can be taken out of the data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region, profiles
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.operators.base import Operator

# All for an image that spans 1.
CLIFF = 0.08  # how much further than the edge of a white area a light must fall from the ceiling, in one pixel
STEPS = 50
COUPLING, RELAXATION = 0.03, 1.6  # of ADMM
LIGHT_COUPLING, PRICE, SMOOTHNESS = 3.0, 1.0, 0.3  # of the lights: the first and last in units of the noise's variance
COVER = 0.6  # a light lies where this much of the PSF falls on clipped pixels
GLARE_ERROR, EDGE_ERROR, LIGHT_ERROR = 0.05, 0.3, 0.1  # relative


@dataclass(frozen=True)
class Lights:
    """Each with the frame's shape."""

    scene: Array
    variance: Array
    glare: Array  # their blur
    doubt: Array  # the variance of that


def find_lights(
    values: Array, weights: Array, clipped: Array, operator: Operator, noise: float, psf_doubt: float, black: float
) -> Lights | None:
    """Solve each group of clipped pixels that stands on a cliff, in a box of its own. `noise` is a variance."""
    kernel = operator.kernel
    seeds = _cliff_tops(values - black, clipped, kernel, CLIFF + 6 * noise**0.5)
    if not seeds.any():
        return None
    blown = ndimage.label(clipped, np.ones((3,) * clipped.ndim))[0]
    reach = [k + 6 for k in kernel.shape]
    groups = ndimage.label(ndimage.maximum_filter(np.isin(blown, blown[seeds]), reach))[0]
    boxes = [_widen(box, kernel) for box in ndimage.find_objects(groups)]
    if sum(values[box].size for box in boxes) > 0.7 * values.size:
        groups, boxes = np.minimum(groups, 1), [tuple(slice(0, n) for n in values.shape)]

    def solve(index: int) -> tuple[Array, Array]:
        box = boxes[index]
        grid = Grid(values[box].shape, kernel.shape, 8)
        blur = grid.transfer(operator.kernel_at([(part.start + part.stop) / 2 for part in box]))
        light = _separate(grid, blur, values[box], weights[box], clipped[box], noise + 1e-5)
        light *= np.pad(groups[box] == index + 1, grid.margins, "edge")
        return light[grid.frame], grid.filter(light, blur)[grid.frame]

    scene, glare, edges = np.zeros((3, *values.shape), values.dtype)
    for box, (light, blurred) in zip(boxes, thread_map(solve, range(len(boxes))), strict=True):
        scene[box] += light
        glare[box] += blurred
    for box in boxes:
        edges[box] = ndimage.morphological_gradient(np.minimum(scene[box], 1), 3)
    variance = (EDGE_ERROR * edges) ** 2 + (LIGHT_ERROR * scene) ** 2
    doubt = np.where(clipped & (glare > 0.05), 1e9, (GLARE_ERROR**2 + psf_doubt**2) * glare**2)
    return Lights(scene, variance, glare, doubt)


def _cliff_tops(values: Array, clipped: Array, kernel: Array, height: float) -> Array:
    """Clipped pixels with a clipped neighbour on one side, and on the other a drop too steep for an edge of white."""
    tops, level, flat = np.zeros(clipped.size, bool), values.ravel(), clipped.ravel()
    places = np.flatnonzero(flat)
    for axis, (length, profile) in enumerate(zip(values.shape, profiles(kernel), strict=True)):
        share = max(side[side.cumsum() > 0.02][0] for side in (profile, profile[::-1]))
        stride = math.prod(values.shape[axis + 1 :])
        at = places[(places // stride + 1) % length > 1]  # not on the frame's edge
        for step in (stride, -stride):
            tops[at[flat[at + step] & (level[at] - level[at - step] > height + share * level[at])]] = True
    return tops.reshape(clipped.shape)


def _widen(box: Region, kernel: Array) -> Region:
    return tuple(slice(max(0, s.start - k // 4), s.stop + k // 4) for s, k in zip(box, kernel.shape, strict=True))


def _separate(grid: Grid, blur: Array, values: Array, weights: Array, clipped: Array, noise: float) -> Array:
    """Explain the data as a smooth scene plus sparse, positive lights, by ADMM. Clipped pixels are lower bounds."""
    data, weights, bound = grid.extend(values), grid.embed(weights), grid.embed(clipped)
    cover, hidden = (grid.filter(a.astype(np.float32), blur.conj()) for a in (bound, bound | (weights == 0)))
    # A star that only just clips covers little of its PSF, but lies where it covers most.
    peaks = bound & (cover > 0.85 * ndimage.maximum_filter(cover, 9))
    allowed = ((hidden > COVER) & (cover > 0.1)) | peaks
    on_data, on_scene = COUPLING * power(blur), 100 * noise * (grid.laplacian + 1e-5) ** 1.2
    on_light = noise * (LIGHT_COUPLING + SMOOTHNESS * grid.laplacian)
    inverse = 1 / (on_data * (on_scene + on_light) + on_scene * on_light)
    from_data, from_light = COUPLING * blur.conj() * inverse, LIGHT_COUPLING * noise * inverse
    to_light = from_data * on_scene, from_light * (on_data + on_scene)
    to_seen = blur * from_data * (on_scene + on_light), blur * from_light * on_scene
    trust = weights / (weights + COUPLING)
    seen, light, seen_dual, light_dual = data, *np.zeros((3, *grid.shape), np.float32)
    for _ in range(STEPS):
        first, second = grid.forward(seen - seen_dual), grid.forward(light - light_dual)
        seen_dual += seen + RELAXATION * (grid.inverse(to_seen[0] * first + to_seen[1] * second) - seen)
        light_dual += light + RELAXATION * (grid.inverse(to_light[0] * first + to_light[1] * second) - light)
        seen = seen_dual + ~(bound & (seen_dual > data)) * trust * (data - seen_dual)
        light = np.maximum(light_dual - PRICE / (1 + light), 0) * allowed
        seen_dual -= seen
        light_dual -= light
    return light
