"""Random blurs and cameras for the training scenes, faults included."""

from __future__ import annotations

from dataclasses import dataclass, replace

import imagecodecs
import numpy as np
from scipy import ndimage, signal

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.colour import LUMA_CHROMA
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.spectrum import fit_spectra, taper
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


@dataclass(frozen=True)
class Lens:
    true: Array
    told: Array  # the user's kernel, whose size is off by about `error` of itself
    error: float
    side: int  # of a frame that suits it

    @classmethod
    def random(cls, rng: np.random.Generator) -> Lens:
        error = rng.uniform(0.01, 0.09) if rng.random() < 0.25 else 0
        kind, angle, off = rng.random(), rng.uniform(0, 180), float(np.exp(rng.normal(0, error)))
        if kind < 0.3:
            sigma = log_uniform(rng, *((0.7, 6) if kind > 0.03 else (0.2, 0.7)))
            short = sigma * min(1, rng.uniform(0.5, 3))
            true, told = (families.gauss(k * sigma, k * short, angle) for k in (1, off))
            return cls(true, told, error, int(max(176, 80 * sigma)))
        if kind < 0.35:
            fwhm = log_uniform(rng, 1.5, 10)
            return cls(families.moffat(fwhm), families.moffat(off * fwhm), error, int(max(176, 35 * fwhm)))
        if kind < 0.53:
            radius = log_uniform(rng, 1.5, 14)
            return cls(families.disk(radius), families.disk(off**0.7 * radius), error, int(max(176, 30 * radius)))
        if kind < 0.7:
            length = log_uniform(rng, 4, 48)
            told = families.motion(off * length, angle + rng.normal(0, 30 * error))
            return cls(families.motion(length, angle), told, error, 192)
        kernel = shake(rng, log_uniform(rng, 3, 22))
        rough = ndimage.gaussian_filter(kernel, rng.uniform(0, 5 * error)) * rng.lognormal(0, 3 * error, kernel.shape)
        rough = (rough - rng.uniform(0, 0.5 * error) * rough.max()).clip(0)
        return cls(kernel, rough / rough.sum(), error, 192)


def photograph_of(scene: Array, lens: Lens, rng: np.random.Generator) -> list[tuple[Likelihood, Array]]:
    """A blurred, noisy frame of a scene whose channels are last, and the truth under it: luma, and then any chromas."""
    if lens.error:
        scene = ndimage.gaussian_filter(scene, rng.uniform(0, 0.7), axes=(0, 1))
    if rng.random() < 0.06:  # a border just outside the frame
        scene = np.pad(scene[6:-6, 6:-6], [(6, 6), (6, 6), (0, 0)], constant_values=rng.random())
    linear = rng.random() < 0.12
    scene = scene**2.2 if linear else scene
    frame = signal.fftconvolve(scene, lens.true[..., None].astype(np.float32), "valid", (0, 1))
    truth = scene[*(slice(k // 2, k // 2 + n) for k, n in zip(lens.true.shape, frame.shape, strict=False))]

    sigma = log_uniform(rng, *((0.003, 0.035) if rng.random() < 0.7 else (0.0005, 0.12)))
    noise, weights = sigma * rng.standard_normal(frame.shape, np.float32), np.ones(frame.shape[:2], np.float32)
    if linear or rng.random() < 0.05:  # shot noise
        variance = frame.mean(2).clip(0) + log_uniform(rng, 0.005, 0.3)
        weights *= variance.mean() / variance
    if rng.random() < (0.4 if lens.error else 0.05):  # demosaiced or resampled
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.4, 0.9), axes=(0, 1))
    values, quantisation = frame + noise / weights[..., None] ** 0.5, 0.0
    values = values if linear else (255 * values).round() / 255
    if not linear and rng.random() < 0.2:
        quality = int(rng.integers(55, 98))
        stored = imagecodecs.jpeg8_encode((255 * values).round().clip(0, 255).astype(np.uint8), quality)
        values = np.atleast_3d(imagecodecs.jpeg8_decode(stored)) / np.float32(255)
        quantisation = (11 * (2 - quality / 50) / 255) ** 2 / 12
    relative = np.sqrt(weights)
    if rng.random() < 0.08:  # masked or clipped
        blobs = ndimage.gaussian_filter(rng.normal(size=weights.shape), rng.uniform(0, 6))
        weights *= blobs < np.quantile(blobs, rng.uniform(0.85, 0.999))

    scale = max(float(np.ptp(values)), 0.01)
    mixing = (LUMA_CHROMA if scene.shape[2] == 3 else np.ones((1, 1), np.float32)) / scale
    channels = (np.moveaxis((a - values.mean((0, 1))) @ mixing.T, 2, 0).astype("f4") for a in (values, frame, truth))
    results = []
    for seen, clean, sharp in zip(*channels, strict=True):
        data = _as_measured(seen, clean, relative, lens, quantisation / scale**2, rng)
        results.append((replace(data, values=fill_missing(seen, weights > 0), weights=weights), sharp))
    return results


def _as_measured(
    seen: Array, clean: Array, relative: Array, lens: Lens, quantisation: float, rng: np.random.Generator
) -> Likelihood:
    """With the noise that a good estimate would find. It is read off the truth, so training needs no estimator."""
    grid, window = Grid(seen.shape, (1, 1)), taper(seen.shape)
    noise, light = (power(grid.forward(grid.embed(a * window))) for a in ((seen - clean) * relative, clean))
    band = (
        (light > noise.mean()) & (grid.laplacian < 1) | (grid.laplacian < 0.1) if quantisation else grid.laplacian < 1
    )
    level = float(noise[band].mean() / (window**2).sum()) * rng.lognormal(0, 0.12) + 1e-8
    spectra = fit_spectra([clean + level**0.5 * rng.standard_normal(seen.shape, np.float32)], lens.told, level)
    doubt = log_uniform(rng, *((2e-4, 1e-2) if lens.error else (1e-6, 1e-3)))
    spectra = replace(spectra, white=max(level - quantisation, level / 4), psf_error=doubt, quantisation=quantisation)
    return Likelihood(seen, np.ones_like(seen), lens.told, spectra, False, (0, 0))
