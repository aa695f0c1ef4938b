"""Small problems for the solver tests, and their answers by dense algebra that shares no code with the solvers."""

import functools

import numpy as np
from scipy import signal

from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import PsfError, Spectra
from vbdeblur.operators.base import Operator
from vbdeblur.operators.field import blur_operator

SKEW = np.array([[1, 3, 2, 0], [2, 8, 5, 1], [0, 3, 4, 1]]) / 30  # asymmetric, and even along one axis


def blocks(shape, side=8, seed=0):
    levels = np.random.default_rng(seed).uniform(-0.5, 0.5, [n // side + 1 for n in shape])
    return np.kron(levels, np.ones([side] * len(shape)))[*map(slice, shape)]


def points(shape, seed=0):
    return 1.0 * (np.random.default_rng(seed).random(shape) < 0.015)


def observe(scene, kernel, noise, seed=1):
    """The noisy frame, and the part of the scene under it."""
    frame = signal.convolve(scene, kernel, "valid")
    return frame + np.random.default_rng(seed).normal(0, noise, frame.shape), scene[under(frame.shape, kernel)]


def under(frame_shape, kernel):
    return tuple(slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in zip(frame_shape, kernel.shape, strict=True))


def likelihood(frame, kernel, noise, weights=None, known=True, psf_error=0.0):
    weights = np.ones(frame.shape) if weights is None else weights
    operator = kernel if isinstance(kernel, Operator) else blur_operator(np.asarray(kernel, np.float32), frame.shape)
    spectra, origin = (
        Spectra(1e-2, 1.2, 0, noise**2, psf_error=PsfError(found=psf_error)),
        (0,) * len(operator.output_shape),
    )
    return Likelihood(np.asarray(frame, np.float32), np.asarray(weights, np.float32), operator, spectra, known, origin)


def rms(a, b=0.0):
    return float(np.sqrt(np.mean((np.asarray(a, float) - b) ** 2)))


class Dense:
    """A, L and W as plain matrices. `penalty` has one block of rows for each component of L x."""

    def __init__(self, data, order):
        self.shape = tuple(n + k - 1 for n, k in zip(data.values.shape, data.kernel.shape, strict=True))
        self.frame, self.size = under(data.values.shape, data.kernel), int(np.prod(self.shape))
        pixels = np.eye(self.size).reshape(-1, *self.shape)
        self.blur = np.stack(
            [signal.convolve(e, data.kernel.astype(float), "valid", "direct").ravel() for e in pixels], 1
        )
        self.values, self.weights = data.values.ravel().astype(float), data.weights.ravel().astype(float)
        steps = [np.diff(pixels, axis=axis, append=pixels.take([-1], axis)) for axis in range(1, pixels.ndim)]
        gradient = np.vstack([step.reshape(self.size, -1).T for step in steps])
        self.penalty = np.eye(self.size) if order == 0 else gradient if order == 1 else gradient.T @ gradient

    @functools.cached_property
    def gram(self):
        return self.blur.T * self.weights @ self.blur

    def precision(self, noise_precision, prior_weights):
        rows = np.tile(np.broadcast_to(prior_weights, self.shape).ravel(), len(self.penalty) // self.size)
        return noise_precision * self.gram + self.penalty.T * rows @ self.penalty

    def posterior(self, noise_precision, prior_weights, centre=0.0):
        """The scene's mean and covariance."""
        covariance = np.linalg.inv(self.precision(noise_precision, prior_weights))
        pull = noise_precision * self.blur.T @ (self.weights * (self.values - centre))
        return (covariance @ pull).reshape(self.shape) + centre, covariance

    def framed(self, values):
        return values.reshape(self.shape)[self.frame]
