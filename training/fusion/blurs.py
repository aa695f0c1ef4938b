"""Random blurs that vary with depth and from one object to the next, and the errors that a search makes of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import ndimage, signal

from training.scenes import log_uniform
from vbdeblur.blind import kernels
from vbdeblur.core.arrays import Array
from vbdeblur.optics import families

Rng = np.random.Generator
Sweep = Callable[[float], Array]  # a layer's kernel, against a coordinate that runs from −1 to 1 across the frame
POINT = np.ones((1, 1))
MOMENTS = 240  # of an exposure


def path(rng: Rng, span: float, straight: bool = False) -> Array:
    """Down and across, over the exposure. It spans about `span` pixels."""
    speed = ndimage.gaussian_filter1d(rng.normal(size=(2, MOMENTS)), rng.uniform(7, 40), axis=1, mode="wrap")
    drift = rng.normal(size=(2, 1))
    drift *= (log_uniform(rng, 2, 40) if straight else rng.uniform(0, 1.2)) / np.hypot(*drift)
    places = (speed / speed.std() + drift).cumsum(1)
    places -= places.mean(1, keepdims=True)
    return places * span / np.hypot(*np.ptp(places, axis=1))


def traced(places: Array, softness: float = 0.0) -> Array:
    places = places - places.mean(1, keepdims=True)
    reach = np.ceil(abs(places).max() + 3 * softness) + 1
    rows, columns = (np.maximum(0, 1 - abs(np.arange(-reach, reach + 1)[:, None] - line)) for line in places)
    kernel = ndimage.gaussian_filter(rows @ columns.T, softness)
    return kernel / kernel.sum()


def lens(rng: Rng) -> Callable[[float], Array]:
    """Its kernel against the radius of defocus: from a hard disk to a Gaussian of the same variance."""
    soft, squash, angle = min(rng.uniform(-0.5, 1.4), 1), min(rng.uniform(0.5, 3), 1), rng.uniform(0, 180)

    def kernel(radius: float) -> Array:
        if radius < 0.5:
            return POINT
        hard = families.disk(radius * (1 - soft**2) ** 0.5) if 0 < soft < 1 else families.disk(radius)
        if soft <= 0:
            return hard
        halo = families.gauss(soft * radius / 2, soft * squash * radius / 2, angle)
        return halo if soft == 1 else signal.convolve(hard, halo).clip(0)

    return kernel


def still(_: float) -> Array:
    return POINT


def sharp(rng: Rng) -> list[Sweep]:
    return [still] * int(rng.choice([1, 1, 1, 2]))


def bokeh(rng: Rng) -> list[Sweep]:
    """A sharp subject, before a background so far out of focus that it is meant to be."""
    kernel = lens(rng)(log_uniform(rng, 9, 22))
    return [lambda _: kernel, still]


def microscope(rng: Rng) -> list[Sweep]:
    kernel = lens(rng)(log_uniform(rng, 1.5, 7))
    return [lambda _: kernel]


def soft(rng: Rng) -> list[Sweep]:
    """Mostly a Gaussian, whose width the search must guess."""
    kernel = families.gauss(log_uniform(rng, 0.8, 3)) if rng.random() < 0.7 else lens(rng)(log_uniform(rng, 1.5, 6))
    return [lambda _: kernel]


def paused(rng: Rng) -> list[Sweep]:
    """A hand that was nearly still for much of the exposure, so that each edge is sharp but has a ghost."""
    places, when = path(rng, log_uniform(rng, 6, 40), rng.random() < 0.3), np.clip(rng.uniform(-0.4, 1.4), 0, 1)
    dwell = np.exp(-abs(np.linspace(0, 1, MOMENTS) - when) / log_uniform(rng, 0.01, 0.15))
    elapsed = (1 + log_uniform(rng, 0.3, 2) * dwell / dwell.mean()).cumsum()
    moments = np.linspace(elapsed[0], elapsed[-1], MOMENTS)
    kernel = traced(np.array([np.interp(moments, elapsed, line) for line in places]), max(rng.uniform(-0.6, 0.6), 0))
    return [lambda _: kernel]


def uniform(rng: Rng) -> list[Sweep]:
    """One blur, which may change a little across the frame."""
    kind, change = rng.random(), log_uniform(rng, 0.02, 0.2) * (rng.random() < 0.4)
    if kind < 0.45:
        kernel, radius = lens(rng), log_uniform(rng, 1.5, 8) if kind > 0.05 else log_uniform(rng, 8, 18)
        return [lambda at: kernel(radius * (1 + change * at))]
    span, softness = log_uniform(rng, 7, 65), rng.uniform(0, 0.9) * (rng.random() < 0.5)
    places, roll = path(rng, span, kind < 0.62), path(rng, change * span)
    return [lambda at: traced(places + at * roll, softness)]


def depths(rng: Rng) -> list[Sweep]:
    """Layers from far to near, each at its own distance from the plane of focus, and maybe sloping through it."""
    kernel, count = lens(rng), int(rng.choice([1, 2, 2, 2, 3]))
    radii = log_uniform(rng, 1.5, 12) * rng.uniform(0.5, 1, count)
    slopes = radii * rng.uniform(0, 1, count) ** 2
    if count == 1:
        slopes = radii * rng.uniform(0.1, 1.3)
    elif rng.random() < 0.8:
        focused = rng.integers(count)
        radii[focused], slopes[focused] = 0, slopes[focused] * rng.uniform(0, 0.6)
    return [lambda at, r=r, s=s: kernel(abs(r + s * at)) for r, s in zip(radii, slopes, strict=True)]  # type: ignore[misc]


def street(rng: Rng) -> list[Sweep]:
    """A moving camera, with parallax, and things that move by themselves."""
    span, softness = log_uniform(rng, 4, 36), rng.uniform(0, 0.6) * (rng.random() < 0.4)
    shake, travel = path(rng, span, rng.random() < 0.7), path(rng, span * log_uniform(rng, 0.08, 0.6), True)
    pick = slice(None, None, MOMENTS // int(rng.integers(6, 15)) if rng.random() < 0.3 else 1)  # flickering light

    def layer(nearness: float, own: Array | float, turn: Array) -> Sweep:
        return lambda at: traced((shake + (nearness + at) * travel + own + at * turn)[:, pick], softness)

    layers = [layer(0, 0, path(rng, 0.06 * span, True))]
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        own = log_uniform(rng, 1.5, 30)
        layers.append(layer(rng.uniform(-1, 2), path(rng, own, True), path(rng, own * rng.uniform(0, 0.6), True)))
    return layers


def subject(rng: Rng) -> list[Sweep]:
    """Something moved before a still camera, or the camera followed it."""
    span = log_uniform(rng, 5, 45)
    places, turn = path(rng, span, True), path(rng, span * rng.uniform(0, 0.7) ** 2, True)
    return [still, lambda at: traced(places + at * turn)][:: 1 if rng.random() < 0.8 else -1]


def is_round(kernel: Array) -> bool:
    return kernels.likeness(kernel, ndimage.rotate(kernel, 60, order=1).clip(0)) > 0.85


def found(rng: Rng, kernel: Array, error: float) -> Array:
    """Nearly right: a round kernel errs in its size, and a trail in its shape."""
    return (
        _distorted(rng, kernel, error, 0)
        if is_round(kernel)
        else _distorted(rng, kernel, error / 4, error * (rng.random() < 0.7))
    )


def mistaken(rng: Rng, kernel: Array) -> Array:
    """What a search that failed might make of `kernel`."""
    variances, axes = np.linalg.eigh(kernels.covariance(kernel))
    (short, long), kind = np.sqrt(variances.clip(0.09)), rng.random()
    angle = float(np.degrees(np.arctan2(axes[1, 1], axes[0, 1])))
    is_lens = short > 0.5 * long and is_round(kernel)
    if kind < 0.3:
        return _distorted(rng, kernel, log_uniform(rng, 0.08, 0.3), 0 if is_lens else log_uniform(rng, 0.05, 0.25))
    size = float(np.exp(rng.normal(-0.1, 0.2)))
    if kind < 0.75 and is_lens:
        width = size * (short * long) ** 0.5
        return families.disk(2 * width) if rng.random() < 0.5 else families.gauss(0.9 * width)
    if kind < 0.55:
        return families.motion(size * 12**0.5 * long * min(rng.uniform(0.3, 1.6), 1), angle + rng.normal(0, 5))
    if kind < 0.65:
        return families.gauss(0.7 * size * long, 0.7 * size * short, angle)
    if kind < 0.75:  # a part of the trail, or all of it the wrong way round
        part = kernel * (np.tensordot(rng.normal(size=2), np.indices(kernel.shape) - len(kernel) // 2, 1) < long)
        return _distorted(rng, (part if rng.random() < 0.7 and part.any() else kernel[::-1, ::-1]), 0.03, 0.08)
    return spurious(rng)


def spurious(rng: Rng) -> Array:
    """A kernel that fits only the scene's own quirks."""
    if (kind := rng.random()) < 0.7:
        return families.gauss(log_uniform(rng, 0.7, 2.2)) if kind < 0.5 else families.disk(log_uniform(rng, 1.2, 5))
    return _distorted(rng, traced(path(rng, log_uniform(rng, 3, 30), kind < 0.7)), 0, 0.1)


def _distorted(rng: Rng, kernel: Array, stretch: float, roughness: float) -> Array:
    kernel = np.pad(kernel, 2 + int(2 * stretch * len(kernel)))
    matrix = np.eye(2) * np.exp(rng.normal(0, stretch)) + rng.normal(0, stretch / 3, (2, 2))
    middle = np.array(kernel.shape) // 2
    kernel = ndimage.affine_transform(kernel, matrix, middle - matrix @ middle).clip(0)
    if roughness:
        uneven = ndimage.gaussian_filter(rng.normal(size=kernel.shape), 1.5)
        kernel = ndimage.gaussian_filter(kernel, rng.uniform(0, 0.3 + 4 * roughness))
        kernel *= np.exp(roughness * (2 * uneven / uneven.std() + 2 * rng.normal(size=kernel.shape)))
        kernel = (kernel - rng.uniform(0, 0.8 * roughness) * kernel.max()).clip(0)
    return kernels.centre(kernel / kernel.sum())
