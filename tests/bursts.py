"""Simulated shots of one scene, with known motion."""

import numpy as np
from scipy import ndimage, signal
from skimage import data

import vbdeblur
from vbdeblur.combine.inputs import shots_of
from vbdeblur.combine.run import combine
from vbdeblur.core.settings import Keep, Settings
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.parts import Image

PHOTO = ndimage.gaussian_filter(data.camera().astype(float), 0.6)
STREAKS = [vbdeblur.psf(f"motion:9,{angle}") for angle in (10, 130, 70, 160)]
SEEING = [vbdeblur.psf(f"gauss:{width}") for width in (1.8, 1.3, 2.2, 1.6)]
SHIFTS = [(0, 0), (3.3, -2.6), (-4.5, 1.2), (1.7, 5.4)]


def sky(count, seed=0, side=300):
    rng, stars = np.random.default_rng(seed), np.zeros((side, side))
    stars[*rng.integers(side, size=(2, count))] = rng.uniform(2000, 20000, count)
    return ndimage.gaussian_filter(stars, 0.9) + 100


def turn(degrees):
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[c, -s], [s, c]])


def shoot(scene, kernel=None, shift=(0, 0), degrees=0, noise=0.0, seed=0, shape=(129, 129), zoom=1.0):
    """The middle of `scene`, moved and then blurred in the shot's own axes."""
    kernel = np.ones((1, 1)) if kernel is None else kernel
    sides = np.add(shape, kernel.shape) - 1
    points = np.indices(sides).T - (sides - 1) / 2
    points = points @ (zoom * turn(degrees)).T + shift + np.array(scene.shape) // 2
    frame = signal.fftconvolve(ndimage.map_coordinates(scene, points.T, mode="mirror"), kernel, "valid")
    return frame + np.random.default_rng(seed).normal(0, noise, frame.shape)


def burst(scene, kernels, noise=3.0, **options):
    pairs = enumerate(zip(kernels, SHIFTS, strict=False))
    return [shoot(scene, kernel, shift, noise=noise, seed=seed, **options) for seed, (kernel, shift) in pairs]


def merged(shots, kernels, keep=None, window=None, **settings):
    images = [Image(shot, "YX") for shot in shots]
    psfs = kernels if isinstance(kernels, str) else [PSF(kernel) for kernel in kernels]
    return combine(shots_of(images), psfs, Settings(**settings), 1, False, keep and Keep.parse(keep), window)


def errors(combined, scene):
    """Of the equivalent frame, in its own standard deviations."""
    image = combined.image
    return (image.pixels[...] - shoot(scene, combined.psf.kernel, shape=image.shape)) / image.noise[...]
