"""Random blurs and cameras for the training scenes, faults included."""

from __future__ import annotations

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage, signal

from training.scenes import log_uniform
from vbdeblur.core.arrays import Array
from vbdeblur.model.units import Units
from vbdeblur.operators.field import blur_operator
from vbdeblur.optics import families

SIDE = 224  # of a frame under a slight blur
SRGB = Units(np.zeros(()), 1.0, 1.0)


def shake(rng: np.random.Generator, reach: float) -> Array:
    """The trail of a point that wanders with some momentum, within `reach` pixels of its mean."""
    path = ndimage.gaussian_filter1d(rng.normal(size=(2, 600)), rng.uniform(15, 80), axis=1).cumsum(1)
    path -= path.mean(1, keepdims=True)
    path *= reach / abs(path).max()
    pixels = np.arange(-np.ceil(reach) - 1, np.ceil(reach) + 2)[:, None]
    rows, cols = (np.maximum(0, 1 - abs(pixels - line)) for line in path)
    kernel = ndimage.gaussian_filter(rows @ cols.T, rng.uniform(0, 0.65))
    return kernel / kernel.sum()


@dataclass(frozen=True)
class Lens:
    true: Array
    told: Array  # the user's kernel, whose size is off by about `error` of itself
    error: float
    side: int  # of a frame that suits it

    @classmethod
    def random(cls, rng: np.random.Generator, exact: bool) -> Lens:
        error = 0 if exact else log_uniform(rng, 0.015, 0.13)
        kind, angle, off = rng.random(), rng.uniform(0, 180), float(np.exp(rng.normal(0, error)))
        if kind < 0.3:
            sigma = log_uniform(rng, *((0.7, 3) if kind > 0.08 else (3, 7) if kind > 0.025 else (0.2, 0.7)))
            short = sigma * min(1, rng.uniform(0.5, 3))
            true, told = (families.gauss(k * sigma, k * short, angle) for k in (1, off))
            return cls(true, told, error, int(max(SIDE + 8, 70 * sigma + 100)))
        if kind < 0.34:
            fwhm = log_uniform(rng, 1.5, 12)
            return cls(families.moffat(fwhm), families.moffat(off * fwhm), error, int(max(SIDE, 35 * fwhm)))
        if kind < 0.53:
            radius = log_uniform(rng, *((1.2, 7) if kind < 0.48 else (7, 18)))
            return cls(families.disk(radius), families.disk(off**0.7 * radius), error, int(max(SIDE, 30 * radius)))
        long = rng.random() < 0.18
        if kind < 0.68:
            length = log_uniform(rng, *((30, 80) if long else (4, 30)))
            told = families.motion(off * length, angle + rng.normal(0, 30 * error))
            return cls(families.motion(length, angle), told, error, SIDE)
        kernel = shake(rng, log_uniform(rng, *((16, 40) if long else (3, 16))))
        rough = ndimage.gaussian_filter(kernel, rng.uniform(0, 7 * error)) * rng.lognormal(0, 3 * error, kernel.shape)
        rough = (rough - rng.uniform(0, 0.5 * error) * rough.max()).clip(0)
        return cls(kernel, rough / rough.sum(), error, SIDE)


@dataclass(frozen=True)
class SimulatedShot:
    """Channels are first."""

    stored: Array
    truth: Array  # in the same units, and not clipped
    lens: Lens
    linear_light: bool  # the blur acted under the sRGB curve, and that is known


def shoot(scene: Array, lens: Lens, in_light: bool, rng: np.random.Generator) -> SimulatedShot:
    """A blurred, noisy frame of a scene whose channels are last. It is blurred `in_light`, or as it is stored."""
    counted = not in_light and rng.random() < 0.07  # a linear sensor
    scene = _lit(scene, lens, in_light or counted, rng)
    frame = _blurred(scene, lens, rng)
    truth = scene[*(slice(k // 2, k // 2 + n) for k, n in zip(lens.true.shape, frame.shape, strict=False))]
    if counted:
        photons = log_uniform(rng, 10, 2e4) / max(float(frame.max()), 1e-3)
        counts = rng.poisson(photons * frame.clip(0)) + rng.normal(0, log_uniform(rng, 0.5, 5), frame.shape)
        return SimulatedShot(
            np.moveaxis(counts, 2, 0).astype(np.float32), np.moveaxis(photons * truth, 2, 0), lens, False
        )

    sigma = log_uniform(rng, *((0.003, 0.035) if rng.random() < 0.72 else (0.0003, 0.12)))
    noise = sigma * rng.standard_normal(frame.shape, np.float32)
    if rng.random() < (0.4 if lens.error else 0.04):  # demosaiced or resampled
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.4, 0.9), axes=(0, 1))
    if in_light:
        frame, truth = (
            SRGB.encode(frame + noise * np.sqrt(frame.clip(0) + log_uniform(rng, 1e-4, 0.02))),
            SRGB.encode(truth),
        )
    else:
        frame = frame + noise
    if in_light and rng.random() < (0.45 if lens.error else 0.15):  # a camera's curve eases into white
        knee, white = rng.uniform(0.6, 0.9), min(rng.uniform(0.92, 1.08), 1)
        frame, truth = (
            np.minimum(a, knee + (white - knee) * np.tanh((a - knee).clip(0) / (white - knee))) for a in (frame, truth)
        )
    if lens.error and rng.random() < 0.12:  # sharpened in the camera
        frame = frame + rng.uniform(0.2, 0.8) * (frame - ndimage.gaussian_filter(frame, 1, axes=(0, 1)))
    stored = (255 * _with_sensor_faults(frame, sigma, rng)).astype(np.float32)
    if in_light or rng.random() < 0.9:
        stored = stored.round().clip(0, 255).astype(np.uint8)
        stored = _as_jpeg(stored, rng) if rng.random() < (0.65 if in_light else 0.17) else stored
    elif rng.random() < 0.7:  # masked
        blobs = ndimage.gaussian_filter(rng.normal(size=frame.shape[:2]), rng.choice([0, 1, 3, 12]))
        stored[blobs > np.quantile(blobs, rng.uniform(0.8, 0.999))] = np.nan
    return SimulatedShot(
        np.moveaxis(stored, 2, 0), np.moveaxis(255 * truth, 2, 0), lens, in_light and rng.random() < 0.88
    )


def _lit(scene: Array, lens: Lens, as_light: bool, rng: np.random.Generator) -> Array:
    """White is 1. Skies may be brighter, and lamps far brighter."""
    if lens.error and rng.random() < 0.7:
        scene = ndimage.gaussian_filter(scene, rng.uniform(0, 0.8), axes=(0, 1))
    if rng.random() < 0.06:  # a border just outside the frame
        inset = int(rng.integers(1, max(min(lens.true.shape) // 2, 1) + 3))
        scene = np.pad(scene[inset:-inset, inset:-inset], [(inset, inset)] * 2 + [(0, 0)], constant_values=rng.random())
    if (exposure := rng.random()) < 0.6:  # most pictures fill their range
        low, high = np.quantile(scene[::4, ::4], (0.002, 0.998))
        gain = min(rng.uniform(0.75, 1.1) / float(high - low + 1e-3), 2.5)
        scene = ((scene - float(low)) * gain + rng.uniform(0, 0.12)).clip(0, 1)
    elif exposure > 0.93:
        scene = scene * log_uniform(rng, 0.15, 0.7)
    scene = SRGB.decode(scene).astype(np.float32) if as_light else scene
    if rng.random() < (0.3 if as_light else 0.05):  # overexposed
        bright = (scene / (float(np.quantile(scene[::4, ::4], rng.uniform(0.8, 0.995))) + 1e-3)).clip(0, 1.5)
        scene = scene * log_uniform(rng, 1, 1.4) + log_uniform(rng, 0.2, 3) * bright**8 * float(scene.max())
    if rng.random() < (0.3 if as_light else 0.04):
        lamps, count = np.zeros_like(scene), int(log_uniform(rng, 1, 25))
        colours = (
            log_uniform(rng, 10, 600) * rng.lognormal(0, 0.7, (count, 1)) * rng.uniform(0.5, 1, (count, scene.shape[2]))
        )
        lamps[*rng.integers(len(scene), size=(2, count))] = colours
        shape = (
            families.disk(log_uniform(rng, 1, 5)) if rng.random() < 0.6 else families.moffat(log_uniform(rng, 1.5, 5))
        )
        scene = log_uniform(rng, 0.15 if as_light else 0.5, 1) * scene + signal.fftconvolve(
            lamps, shape[..., None], "same", (0, 1)
        )
    return scene.astype(np.float32)


def _blurred(scene: Array, lens: Lens, rng: np.random.Generator) -> Array:
    kernel = lens.true
    if lens.error and rng.random() < 0.35:  # a real blur is never quite the same all over
        turned = ndimage.rotate(kernel, rng.normal(0, 100 * lens.error), reshape=False, order=1)
        other = ndimage.gaussian_filter(turned, rng.uniform(0, 6 * lens.error))
        kernel = np.array([[kernel], [other / other.sum()]])
    operator = blur_operator(kernel, tuple(np.subtract(scene.shape[:2], lens.true.shape) + 1), None)
    return np.dstack([operator.apply(np.ascontiguousarray(plane)) for plane in np.moveaxis(scene, 2, 0)])


def _with_sensor_faults(frame: Array, deviation: float, rng: np.random.Generator) -> Array:
    """Offsets of rows or columns, and outliers. The network meets whatever `Camera` leaves of them. White is 1."""
    if rng.random() < 0.03:
        shape = rng.permutation([len(frame), 1])
        frame = frame + deviation * log_uniform(rng, 0.2, 1.5) * rng.standard_normal((*shape, 1), np.float32)
    if rng.random() < 0.03:
        is_outlier = rng.random((*frame.shape[:2], 1)) < log_uniform(rng, 1e-4, 0.02)
        frame = np.where(is_outlier, rng.random(frame.shape, np.float32), frame)
    return frame


def _as_jpeg(stored: Array, rng: np.random.Generator) -> Array:
    file, halved = io.BytesIO(), 2 * (rng.random() < 0.75)
    Image.fromarray(stored.squeeze()).save(file, "JPEG", quality=int(98 - 40 * rng.random() ** 1.5), subsampling=halved)
    return np.atleast_3d(np.asarray(Image.open(file)))
