"""Simulated light on a dark ground, as a counting camera records it: for the constants of `vb:emission`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

from vbdeblur.bench.sweep.scenes import cells, cloud, spots
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.files.psf import Setting, load_psfs
from vbdeblur.optics import families


def stars(rng: Generator, shape: Shape) -> Array:
    """From a few to a crowd."""
    count = 12 + int(shape[0] * shape[1] * 10 ** rng.uniform(-3.4, -1.4))
    fluxes = (
        rng.pareto(rng.uniform(0.7, 2), count).clip(0, 3000) + 1
        if rng.random() < 0.4
        else rng.lognormal(0, rng.uniform(0.6, 1.8), count)
    )
    fluxes[0] *= 10 ** rng.uniform(0, 3.5) if rng.random() < 0.4 else 1
    return spots(rng, shape, fluxes, rng.uniform(0.45, 0.65))


def nebula(rng: Generator, shape: Shape) -> Array:
    """Gas with structure at every scale, under a few stars."""
    widths = 1.2 * 2.0 ** np.arange(5)
    gas = np.tensordot(widths ** rng.uniform(0.3, 0.9), [cloud(rng, shape, width) for width in widths], 1)
    gas, count = np.exp(rng.uniform(0.3, 1.2) * gas / gas.std()), int(rng.integers(10, 150))
    return gas / gas.mean() + 10 ** rng.uniform(1, 2.4) * spots(rng, shape, rng.lognormal(0, 1.2, count), 0.55)


def galaxy(rng: Generator, shape: Shape) -> Array:
    down, right = np.indices(shape) - rng.uniform(0.3, 0.7, (2, 1, 1)) * shape[0]
    disc = np.exp(-np.hypot(down, rng.uniform(0.5, 1) * right) / rng.uniform(6, 35))
    return rng.uniform(0.1, 2) * disc * np.exp(0.4 * cloud(rng, shape, 4) + 0.15 * cloud(rng, shape, 1.5)) + stars(
        rng, shape
    )


def filaments(rng: Generator, shape: Shape) -> Array:
    contours = (np.exp(-((cloud(rng, shape, 18) / rng.uniform(0.025, 0.05)) ** 2)) for _ in range(rng.integers(1, 5)))
    return ndimage.gaussian_filter(sum(rng.uniform(0.3, 1) * contour for contour in contours), 0.5)


def moon(rng: Generator, shape: Shape) -> Array:
    radii = np.hypot(*np.indices(shape) - rng.uniform(0.3, 0.7, (2, 1, 1)) * shape[0]) / rng.uniform(25, 70)
    return (1 - radii**2).clip(0) ** rng.uniform(0.1, 0.5) * np.exp(0.15 * cloud(rng, shape, rng.uniform(1.2, 5)))


SCENES = (stars, nebula, cells, stars, galaxy, filaments, moon)


def stack(rng: Generator, shape: Shape) -> Array:
    """Beads, or grainy bodies and their membranes."""
    if rng.random() < 0.4:
        return ndimage.gaussian_filter(
            rng.lognormal(0, 0.7, shape) * (rng.random(shape) < 10 ** rng.uniform(-4, -3)), 0.55
        )
    level = cloud(rng, shape, rng.uniform(2.5, 8)) - rng.uniform(0.7, 2)
    light = (level > 0) * np.exp(rng.choice([0, 0.3]) * cloud(rng, shape, 1)) + rng.choice([0, 1.5]) * np.exp(
        -((level / 0.15) ** 2)
    )
    return ndimage.gaussian_filter(light, 0.5)


def volume(seed: int, index: int, shape: Shape = (20, 56, 56)) -> KnownFrame:
    rng, microscope = np.random.default_rng([seed, index]), ("widefield", "widefield", "confocal")[index % 3]
    spec = f"{microscope}:na={rng.uniform(0.9, 1.4):.2f},wavelength=520,index=1.5,pixel=110,step=300"
    kernel, scene, sky = (
        load_psfs([spec], Setting("ZYX", shape))[0].kernel,
        stack(rng, shape),
        10 ** rng.uniform(0, 2.5),
    )
    blurred = signal.fftconvolve(scene, kernel, "same").clip(0)
    exposed = (1 + sky**0.5) * 10 ** rng.uniform(0.5, 3) / blurred.max()
    return KnownFrame(
        f"{index} {spec}", rng.poisson(sky + exposed * blurred).astype(np.uint32), kernel, sky + exposed * scene
    )


class KnownFrame(NamedTuple):
    name: str
    counts: Array
    kernel: Array
    truth: Array


def exposure(seed: int, index: int, side: int = 160) -> KnownFrame:
    rng, scene_of = np.random.default_rng([seed, index]), SCENES[index % len(SCENES)]
    width = 0.7 * 5 ** rng.random()
    kernel = families.gauss(width) if rng.random() < 0.5 else families.moffat(2 * width, rng.uniform(2.5, 4))
    scene, sky = scene_of(rng, (side + len(kernel) - 1,) * 2), 10 ** rng.uniform(-1.2, 3)
    blurred = signal.fftconvolve(scene, kernel, "valid").clip(0)
    exposed = (1 + sky**0.5) * 10 ** rng.uniform(-0.5, 2.3) / max(np.quantile(blurred, 0.98), 1e-5 * blurred.max())
    counts = rng.poisson(sky + exposed * blurred) + rng.choice([0, 2]) * (sky > 2) * rng.normal(size=blurred.shape)
    truth = sky + exposed * scene[len(kernel) // 2 :, len(kernel) // 2 :][:side, :side]
    stored = counts.astype(np.uint32 if (counts % 1 == 0).all() else np.float32)
    return KnownFrame(f"{index} {scene_of.__name__}, PSF {width:.1f}, sky {sky:.2g}", stored, kernel, truth)
