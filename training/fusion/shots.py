"""Photographs of scenes in layers, each under its own blur, through a camera's curve, noise and compression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

from training.cameras import SRGB, Lens, _as_jpeg, _lit
from training.fusion import blurs
from training.fusion.blurs import Rng, Sweep
from training.scenes import Scenes, _clothed, _finished, _fluorescence, _leaf, _page, _view, _waves, log_uniform
from vbdeblur.blind import kernels
from vbdeblur.core.arrays import Array

MARGIN = 32  # pixels of scene past the frame
KNOTS = 5  # kernels across a layer whose blur varies
# An edge is in focus if a Gaussian of 2 pixels divides its slope by this. A view may have this share that are not.
CRISP, SOFT_SHARE = 2.0, 0.2
PAGES, COLLAGES = 0.12, 0.08  # of the scenes
ENLARGED = 0.22  # of the views, and twice that of the sharp ones: their spectrum ends abruptly, which no blur's does
CLOTHED, SHALLOW = 0.12, 0.12  # of the views: patterned in part; and of those left as they are, out of focus in part


class Kind(NamedTuple):
    layers: Callable[[Rng], list[Sweep]]
    share: float  # of the examples
    alone: float  # the share of those that get no restoration
    found: float  # the chance that a search finds one of its kernels nearly right
    partial: float  # and that the solver is spared its sharp places
    as_it_is: float  # the share of its scenes that keep their own depth of field, as part of the truth
    pages: float = PAGES  # and that are print


KINDS = (
    Kind(blurs.sharp, 0.1, 0.3, 0, 0.3, 0.8),
    Kind(blurs.microscope, 0.07, 0.15, 0.5, 0, 0),
    Kind(blurs.bokeh, 0.02, 0.5, 0.4, 0.7, 0),
    Kind(blurs.soft, 0.05, 0.15, 0.4, 0, 0, 1),
    Kind(blurs.soft, 0.09, 0.05, 0.9, 0, 0.85, 0),
    Kind(blurs.paused, 0.06, 0.25, 0.8, 0.02, 0.85, 0.3),
    Kind(blurs.uniform, 0.19, 0.05, 0.85, 0.02, 0.85),
    Kind(blurs.depths, 0.21, 0.15, 0.35, 0.55, 0.1),
    Kind(blurs.street, 0.15, 0.08, 0.6, 0.05, 0.7),
    Kind(blurs.subject, 0.06, 0.3, 0.4, 0.6, 0.6),
)


@dataclass(frozen=True)
class LayeredShot:
    """Channels are last, and white is 255."""

    stored: Array
    truth: Array
    covariance: Array  # of each pixel's blur: right², right × up, up²
    kernel: Array  # at one place, likelier where more of the frame is like it
    in_light: bool


def shoot(scenes: Scenes, rng: Rng, side: int, colour: bool, kind: Kind) -> LayeredShot:
    wide, is_specimen = side + 2 * MARGIN, kind.layers is blurs.microscope
    in_light = not is_specimen and rng.random() < (0.8 if colour else 0.45)
    sweeps = kind.layers(rng)
    light, truth, spread = (np.zeros((wide, wide, planes)) for planes in (1, 1, 3))
    shown: list[tuple[Array, Array]] = []
    natural = rng.uniform(0.2, 1.0 if len(sweeps) > 1 else 0.8) * (rng.random() < 0.7)  # softness of what is in focus
    as_it_is, enlarged = rng.random() < kind.as_it_is, ENLARGED * (1 + (kind.layers is blurs.sharp))
    for index, sweep in enumerate(sweeps):
        if is_specimen:
            scene = _specimen(rng, wide)
        else:
            scene = _scene(scenes, rng, wide, colour, as_it_is, enlarged, kind.pages)
        if not is_specimen and rng.random() < 0.55:
            scene = _lit(scene, Lens(blurs.POINT, blurs.POINT, 0, wide), in_light, rng)
        elif in_light:
            scene = SRGB.decode(scene).astype(np.float32)
        cover = _cover(rng, wide) if index else np.ones((wide, wide, 1), np.float32)
        layer = ndimage.gaussian_filter(np.dstack([cover * scene, cover]), natural, axes=(0, 1))
        blurred, covariance, at = _swept(layer, sweep, rng)
        if kind.layers is blurs.bokeh and not index:  # meant to be out of focus
            layer, covariance = blurred, 0 * covariance
        light = blurred[..., :-1] + (1 - blurred[..., -1:]).clip(0) * light
        truth = layer[..., :-1] + (1 - layer[..., -1:]) * truth
        spread += cover * (covariance - spread)
        shown = [
            *((kernel, where * (1 - cover[..., 0])) for kernel, where in shown),
            *((k, w * cover[..., 0]) for k, w in at),
        ]
    inside = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    odds = np.array([(where[inside].sum() + 1e-3) * (0.01 + (kernel.size > 9)) for kernel, where in shown], float)
    stored, truth = _developed(light[inside], truth[inside], in_light, is_specimen, rng)
    return LayeredShot(stored, truth, spread[inside], shown[rng.choice(len(odds), p=odds / odds.sum())][0], in_light)


def _scene(scenes: Scenes, rng: Rng, side: int, colour: bool, as_it_is: bool, enlarged: float, pages: float) -> Array:
    """In focus all over, unless it is taken `as_it_is`: else real defocus would be taught as the truth."""
    if (kind := rng.random()) < pages + COLLAGES:
        grey = (_page(rng, side) if kind < pages else scenes._collage(rng, side))[..., None]
        dark, bright = rng.uniform((0, 0.6), (0.35, 1), (3 if colour else 1, 2)).astype(np.float32).T
        return _finished(dark + (bright - dark) * grey, rng)
    tries, views = 1 if as_it_is else 4, list[tuple[float, Array]]()
    enlargement = log_uniform(rng, 1.1, 4) if rng.random() < enlarged else 0
    while len(views) < tries and not (views and views[-1][0] < SOFT_SHARE):
        picture = scenes._picture(rng, 3 if colour else 1)
        zoom = enlargement or min(log_uniform(rng, min(0.75 * side / min(picture.shape[:2]), 0.7), 1.5), 1)
        view = _view(picture if colour else picture.mean(2, keepdims=True), rng, side, zoom, rng.random() < 0.5)
        views.append((0 if enlargement else _soft_share(view.mean(2)), view))
    view = min(views, key=lambda pair: pair[0])[1].clip(0, 1) ** np.float32(log_uniform(rng, 0.7, 1.25))
    if rng.random() < CLOTHED and not enlargement:
        view = (view * (_clothed(rng, view.mean(2)) / (view.mean(2) + 0.01))[..., None]).clip(0, 1)
    if as_it_is and rng.random() < SHALLOW:
        view = view + _cover(rng, side) * (ndimage.gaussian_filter(view, log_uniform(rng, 1.5, 8), axes=(0, 1)) - view)
    if colour and rng.random() < 0.4:
        grey = view.mean(2, keepdims=True)
        view = (grey + log_uniform(rng, 0.7, 1.7) * (view - grey)[..., rng.permutation(3)]).clip(0, 1)
    return view


def _soft_share(grey: Array) -> float:
    """Of the edges' energy."""
    fine, coarse = (np.hypot(*np.gradient(each)) for each in (grey, ndimage.gaussian_filter(grey, 2)))
    soft = ndimage.maximum_filter(fine, 13) < CRISP * ndimage.maximum_filter(coarse, 13)
    return float((coarse**2 * soft).sum() / ((coarse**2).sum() + 1e-9))


def _specimen(rng: Rng, side: int) -> Array:
    """Fluorescence, or round bodies on a plain ground."""
    if rng.random() < 0.3:
        return _fluorescence(rng, side)[..., None]
    centres = np.zeros((side, side), bool)
    centres[tuple(rng.integers(MARGIN, side - MARGIN, (2, int(log_uniform(rng, 1, 120)))))] = True
    distance = ndimage.distance_transform_edt(~centres)
    radius = log_uniform(rng, *((3, 14) if centres.sum() > 4 else (20, 130)))
    body = (radius * (1 + rng.uniform(0, 0.1) * _waves(rng, side, 30)) - distance).clip(0, 1)
    body *= (1 - (distance / radius) ** 2).clip(0.01) ** max(rng.uniform(-0.5, 0.5), 0)  # a globe darkens to its limb
    grain = log_uniform(rng, 0.7, 4) * np.array([1, max(1, log_uniform(rng, 0.3, 10))])  # drawn out, in belts or fibres
    texture = ndimage.gaussian_filter(rng.normal(size=(side, side)), grain)
    texture = _view(texture[..., None].astype(np.float32), rng, side, 1)[..., 0] / texture.std()
    mottled = np.exp(rng.uniform(0, 0.3) * texture + rng.uniform(0, 0.2) * _waves(rng, side, 6))
    return (rng.uniform(0, 0.1) + 0.5 * body * mottled).clip(0, 1)[..., None].astype(np.float32)


def _cover(rng: Rng, side: int) -> Array:
    """Where a nearer layer hides what is behind it."""
    if rng.random() < 0.7:
        height = _waves(rng, side, int(rng.integers(1, 5))) + rng.uniform(0, 0.15) * _waves(rng, side, 20)
        height = height - np.quantile(height[MARGIN:-MARGIN:4, MARGIN:-MARGIN:4], rng.uniform(0.3, 0.85))
        return (0.5 + height / (np.hypot(*np.gradient(height)) + 1e-6)).clip(0, 1)[..., None].astype(np.float32)
    shapes = [np.roll(_leaf(rng, side, 0), rng.integers(-side // 3, side // 3, 2), (0, 1)) for _ in range(2)]
    return np.maximum(*shapes)[..., None]


def _swept(layer: Array, sweep: Sweep, rng: Rng) -> tuple[Array, Array, list[tuple[Array, Array]]]:
    """The blurred layer, each pixel's covariance, and each kernel with where it holds."""
    side, knots = len(layer), np.linspace(-1, 1, KNOTS)
    if np.array_equal(sweep(-1), sweep(1)):
        knots, hats = knots[:1], np.ones((1, side, side), np.float32)
    else:
        angle, (down, across) = rng.uniform(0, 2 * np.pi), np.indices((side, side)) * 2 / side - 1
        place = down * np.sin(angle) + across * np.cos(angle) + rng.uniform(0, 0.3) * _waves(rng, side, 3)
        hats = (1 - abs(place.clip(-1, 1) - knots[:, None, None]) * (KNOTS - 1) / 2).clip(0).astype(np.float32)
    at = [(kernels.centre(sweep(knot)).astype(np.float32), hat) for knot, hat in zip(knots, hats, strict=True)]
    blurred = sum(hat[..., None] * signal.fftconvolve(layer, kernel[..., None], "same", (0, 1)) for kernel, hat in at)
    covariance = sum(hat[..., None] * kernels.covariance(kernel).ravel()[[0, 1, 3]] for kernel, hat in at)
    return np.asarray(blurred), np.asarray(covariance), at


def _developed(light: Array, truth: Array, in_light: bool, is_specimen: bool, rng: Rng) -> tuple[Array, Array]:
    """The truth goes through the same curve and sharpening, but has no noise."""
    channels = light.shape[2]
    if not is_specimen and rng.random() < 0.15:  # underexposed, under coloured lamps
        dim = (rng.uniform(0.15, 0.5) * rng.uniform(0.35, 1, channels)) ** (2.2 if in_light else 1)
        light, truth = light * dim, truth * dim
    sigma = log_uniform(
        rng, *((0.0005, 0.004) if (kind := rng.random()) < 0.4 else (0.003, 0.014 if kind < 0.9 else 0.04))
    )
    noise = rng.standard_normal(light.shape, np.float32)
    if rng.random() < 0.4:  # demosaiced, or denoised
        noise = ndimage.gaussian_filter(
            noise + rng.normal(size=(*light.shape[:2], 1)), rng.uniform(0.4, 1.1), axes=(0, 1)
        )
    noise *= sigma / noise.std()
    is_shot_noise = (in_light or is_specimen) and rng.random() < 0.6
    frame = light + is_shot_noise * 2 * noise * np.sqrt(light.clip(0) + log_uniform(rng, 1e-4, 0.02))
    pair = np.stack([frame, truth])
    if in_light:
        pair = SRGB.encode(pair) if rng.random() < 0.7 else pair.clip(0) ** (1 / rng.uniform(1.8, 2.4))
        if rng.random() < 0.4:  # a camera's curve adds contrast, and eases into white
            pair = pair.clip(0, 1)
            pair += rng.uniform(0, 0.6) * (pair * pair * (3 - 2 * pair) - pair)
    pair[0] += (not is_shot_noise) * noise
    pair = pair.clip(0, 1)
    if not is_specimen and rng.random() < 0.25:
        pair += rng.uniform(0.2, 0.9) * (pair - ndimage.gaussian_filter(pair, rng.uniform(0.7, 1.5), axes=(1, 2)))
    stored = (255 * pair[0]).round().clip(0, 255).astype(np.uint8)
    if not is_specimen and rng.random() < (0.6 if in_light else 0.25):
        stored = _as_jpeg(stored, rng)
    return stored, 255 * pair[1].clip(0, 1)
