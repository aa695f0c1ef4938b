"""Simulated exposures with known truth, from pictures that the default's prior was not trained on."""

import numpy as np
from scipy import signal
from skimage import data

import vbdeblur

CAMERA = data.camera()[70:214, 180:324].astype(float)
COFFEE = data.coffee()[60:172, 160:272].astype(float)


def expose(scene, psf, noise=0.0, seed=0):
    """The blurred, noisy frame, and the part of the scene under it."""
    kernel = vbdeblur.psf(psf) if isinstance(psf, str) else psf
    axes = range(kernel.ndim)
    frame = signal.fftconvolve(scene, kernel.reshape(kernel.shape + (1,) * (scene.ndim - kernel.ndim)), "valid", axes)
    truth = scene[tuple(slice((kernel.shape[a] - 1) // 2, (kernel.shape[a] - 1) // 2 + frame.shape[a]) for a in axes)]
    return frame + np.random.default_rng(seed).normal(0, noise, frame.shape), truth


def eight_bit(frame):
    return frame.round().clip(0, 255).astype(np.uint8)


def counts(frame, seed=0):
    return np.random.default_rng(seed).poisson(frame.clip(0)).astype(np.uint16)


def rms(a, b=0.0):
    return float(np.sqrt(np.mean((np.asarray(a, float) - b) ** 2)))


def coverage(result, truth):
    return float(np.mean((result.mean - truth) ** 2 <= 1.96**2 * result.variance))
