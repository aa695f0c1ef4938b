"""Random blurs and cameras for the training scenes, faults included."""

from __future__ import annotations

import imagecodecs
import numpy as np
from scipy import ndimage, signal

from vbdeblur.core.arrays import Array
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.spectrum import fit_spectra, is_slight
from vbdeblur.optics import families
from vbdeblur.training.scenes import log_uniform


def shake(rng: np.random.Generator, reach: float) -> Array:
    """The trail of a point that wanders with some momentum, within `reach` pixels of its mean."""
    path = ndimage.gaussian_filter1d(rng.normal(size=(2, 600)), rng.uniform(15, 80), axis=1).cumsum(1)
    path -= path.mean(1, keepdims=True)
    path *= reach / abs(path).max()
    pixels = np.arange(-np.ceil(reach) - 1, np.ceil(reach) + 2)[:, None]
    rows, cols = (np.maximum(0, 1 - abs(pixels - line)) for line in path)
    kernel = ndimage.gaussian_filter(rows @ cols.T, rng.uniform(0, 0.65))
    return kernel / kernel.sum()


def _kernels(rng: np.random.Generator, error: float) -> tuple[Array, Array]:
    """The true kernel, and the user's, whose size is off by about `error` of itself."""
    kind, angle, off = rng.random(), rng.uniform(0, 180), float(np.exp(rng.normal(0, error)))
    if kind < 0.3:
        sigma, squash = (
            log_uniform(rng, 0.6 if kind > 0.06 else 0.2, 3.5 if kind > 0.06 else 0.7),
            min(1, rng.uniform(0.5, 3)),
        )
        return families.gauss(sigma, sigma * squash, angle), families.gauss(off * sigma, off * sigma * squash, angle)
    if kind < 0.48:
        radius = log_uniform(rng, 1.5, 9)
        return families.disk(radius), families.disk(off**0.7 * radius)
    if kind < 0.66:
        length = log_uniform(rng, 4, 28)
        return families.motion(length, angle), families.motion(off * length, angle + rng.normal(0, 30 * error))
    kernel = shake(rng, rng.uniform(3, 14))
    rough = ndimage.gaussian_filter(kernel, rng.uniform(0, 5 * error)) * rng.lognormal(0, 3 * error, kernel.shape)
    rough = (rough - rng.uniform(0, 0.5 * error) * rough.max()).clip(0)
    return kernel, rough / rough.sum()


def photograph_of(scene: Array, rng: np.random.Generator) -> tuple[Likelihood, Array]:
    """A blurred, noisy frame of the scene, and the truth under it."""
    real = rng.random() < 0.25  # a lens, a guessed or measured PSF, and noise that the camera has smeared
    true, told = _kernels(rng, rng.uniform(0.02, 0.1) if real else 0)
    if real:
        scene = ndimage.gaussian_filter(scene, rng.uniform(0, 0.7))
    if rng.random() < 0.1:  # a border just outside the frame
        scene = np.pad(scene[6:-6, 6:-6], 6, constant_values=rng.random())
    frame = signal.fftconvolve(scene, true, "valid")
    truth = scene[*(slice(k // 2, k // 2 + n) for k, n in zip(true.shape, frame.shape, strict=True))]
    sigma = log_uniform(rng, *((0.003, 0.035) if rng.random() < 0.8 else (0.001, 0.1)))
    noise, weights, fault = rng.normal(0, sigma, frame.shape), np.ones(frame.shape, np.float32), rng.random()
    fault *= 0.35 if real else 1.5
    if fault < 0.06:  # shot noise
        variance = frame.clip(0) + log_uniform(rng, 0.01, 0.3)
        weights *= variance.mean() / variance
    elif fault < 0.2:  # demosaiced or resampled
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.4, 0.9))
    values = (255 * (frame + noise / weights**0.5)).round()
    if 0.2 < fault < 0.27:
        quality = int(rng.integers(45, 96))
        values = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(values.clip(0, 255).astype(np.uint8), quality))
    if rng.random() < 0.08:  # masked or clipped
        blobs = ndimage.gaussian_filter(rng.normal(size=frame.shape), rng.uniform(0, 6))
        weights *= blobs < np.quantile(blobs, rng.uniform(0.85, 0.999))
    offset, scale = values.mean(), max(np.ptp(values), 1)
    values, truth = (((a - offset) / scale).astype(np.float32) for a in (values, 255 * truth))
    spectra = fit_spectra([values], told, (255 * sigma / scale) ** 2 if is_slight(told) else None)
    return Likelihood(fill_missing(values, weights > 0), weights, told, spectra, False, (0, 0)), truth
