"""How well a kernel explains an image's power spectrum: the one score on which all kernels compete.

Each frequency of the periodogram is an independent draw (Whittle's approximation) with mean

    S (|H|² + ε) + N,

where S is a power law whose level varies with direction, ε is error in the kernel, and N is noise.
Those are fitted anew for each kernel H, under Gaussian priors on their logarithms.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal.windows import tukey

from vbdeblur.arrays import Array
from vbdeblur.blind.regions import Crop
from vbdeblur.linalg.grid import Grid, power

HARMONICS = 4  # of the scene's level against direction
LOWEST_LAPLACIAN = 0.004  # slower waves belong to the picture's composition, not to its texture


class Score(NamedTuple):
    nats: float  # log evidence, up to a constant that is the same for all kernels
    parameters: Array  # of S, ε and N, to start a similar kernel's fit from


class Periodogram:
    def __init__(self, crops: Sequence[Crop]) -> None:
        shape = tuple(n - 1 for n in crops[0].values.shape)
        self.grid = grid = Grid(shape, (1, 1))
        window = np.outer(*(tukey(n + 2, 0.3)[1:-1] for n in shape)).astype(np.float32)
        total, exposure = np.zeros(grid.laplacian.shape), 0.0
        for crop in crops:
            # Differences have a nearly flat spectrum, so little power leaks between frequencies.
            gradients, usable = crop.gradients()
            total += sum(power(grid.forward(grid.embed(part * window))) for part in gradients)
            exposure += float(((window * usable) ** 2).sum())
        self.shape = shape
        self.density = total / max(exposure, 1) / np.maximum(grid.laplacian, 1e-9)
        laplacian = _pool(grid.laplacian)
        self.used = laplacian > LOWEST_LAPLACIAN
        self.laplacian = laplacian[self.used]
        self.power = np.maximum(self._cells(self.density), 1e-12)
        self.draws = exposure / 2 / laplacian.size  # independent values averaged in each cell
        down, across = (self._cells(np.broadcast_to(f, total.shape)) for f in grid.frequencies)
        turns = 2 * np.arange(1, HARMONICS + 1)[:, None] * np.arctan2(down, across)
        radial = [np.ones_like(down), -np.log(self.laplacian / 0.1)]
        self.scene_basis = np.vstack([*radial, np.cos(turns), np.sin(turns)]).astype(np.float32)
        self.noise_basis = np.vstack([np.ones_like(down), 8 - self.laplacian]).astype(np.float32)
        level, floor = np.log(np.median(self.power[self.laplacian < 0.1])), np.log(np.quantile(self.power, 0.2))
        self.prior_mean = np.array([level, 1.2, *[0] * 2 * HARMONICS, floor, 0, -8])
        self.prior_precision = np.array([10, 0.05, *[0.1] * 2 * HARMONICS, 10, 0.01, 0.5]) ** -2.0

    def score(self, kernel: Array, start: Array | None = None, steps: int = 20) -> Score:
        """Fit everything but the kernel, by Fisher scoring."""
        response = self._cells(power(self.grid.transfer(kernel)))
        parameters = self.prior_mean if start is None else start
        nats, parts = self._evaluate(response, parameters)
        for _ in range(steps):
            step = self._ascent(parameters, parts)
            for _ in range(4):
                better, new_parts = self._evaluate(response, parameters + step)
                if better > nats:
                    break
                step /= 3
            else:
                break
            parameters, parts, gain, nats = parameters + step, new_parts, better - nats, better
            if gain < 0.3:
                break
        return Score(nats, parameters)

    def cepstrum(self) -> Array:
        """The spectrum of the log spectrum, with its origin at index 0. Evenly spaced zeros make a dip in it."""
        floor = np.quantile(self.power, 0.2)
        return self.grid.inverse(np.log(self.density * self.grid.laplacian + 2 * floor * self.grid.laplacian.max()))

    def _cells(self, spectrum: Array) -> Array:
        return _pool(spectrum)[self.used].astype(np.float32)

    def _evaluate(self, response: Array, parameters: Array) -> tuple[float, tuple[Array, Array, Array]]:
        single, split = parameters.astype(np.float32), len(self.scene_basis)
        scene, noise = np.exp(single[:split] @ self.scene_basis), np.exp(single[split:-1] @ self.noise_basis)
        error = scene * np.exp(single[-1])
        signal = scene * response + error
        ratio = self.power / (signal + noise)
        misfit = self.draws * float((ratio - np.log(ratio) - 1).sum(dtype=float))
        return -misfit - float(self.prior_precision @ (parameters - self.prior_mean) ** 2) / 2, (signal, noise, error)

    def _ascent(self, parameters: Array, parts: tuple[Array, Array, Array]) -> Array:
        signal, noise, error = parts
        mean = signal + noise
        slopes = np.vstack([self.scene_basis * (signal / mean), self.noise_basis * (noise / mean), error / mean])
        gradient = self.draws * (slopes @ (self.power / mean - 1)) - self.prior_precision * (
            parameters - self.prior_mean
        )
        step = np.linalg.solve(self.draws * (slopes @ slopes.T) + np.diag(self.prior_precision), gradient)
        return step / max(1, abs(step).max() / 2)


def _pool(spectrum: Array) -> Array:
    """Average blocks of 2×2 frequencies, which the window has mixed anyway."""
    rows, columns = (n // 2 * 2 for n in spectrum.shape)
    pairs = spectrum[0:rows:2, :columns] + spectrum[1:rows:2, :columns]
    return (pairs[:, ::2] + pairs[:, 1::2]) / 4
