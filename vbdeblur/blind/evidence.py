"""How well a kernel explains an image's power spectrum: the one score on which all kernels compete.

Each frequency of the periodogram is an independent draw (Whittle's approximation, with a heavier tail) with mean

    S (|H|² + ε) + N,

where S is a power law whose level varies with direction, ε is error in the kernel, and N is noise, part white and
part smeared by the camera. Those are fitted anew for each kernel H.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vbdeblur.blind.regions import Crop
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.spectrum import LOWEST, taper

HARMONICS = 4  # of the scene's level against direction
FINE = 0.5  # of the Laplacian's spectrum: finer waves count for less, as the camera's processing shapes them most
TAILS = 3  # fewer degrees of freedom forgive more: stripes and lines of text make peaks that no blur explains
NO_BLUR = np.ones((1, 1))

Prior = tuple[float, float, float, float]  # mean and standard deviation, then the least and the most allowed
# Of Gaussian blur on top of the kernel's, as a variance.
NO_SOFTNESS, LENS, ANY_SOFTNESS = (0.1, 0.1, 0.1, 0.1), (0.1, 0.1, 0.1, 1.2), (0.1, 10, 0, 100)
WHITE_SCENE = (0, 0.05, 0, 0.3)  # of the slope, for scattered points
# Of the parameters of ln S, ln N and ln ε.
PRIORS = np.array(
    [
        (0, 10, -30, 30),  # level
        (1.3, 0.05, 0.8, 2),  # slope
        LENS,
        *[(0, 0.5, -1, 5)] * 2,  # streaks along the axes
        *[(0, 0.1, -1, 1)] * 2 * HARMONICS,
        (-8, 10, -30, 10),  # white noise
        (-8, 10, -30, 10),  # smeared noise
        (0.6, 0.3, 0.2, 1.5),  # its smear
        (-8, 0.5, -12, -4.5),  # ε
    ]
).T
LEVEL, SLOPE, SOFTNESS, WHITE, SMEARED, SMEAR, ERROR = 0, 1, 2, -4, -3, -2, -1
Parts = tuple[Array, Array, Array, Array]


class Score(NamedTuple):
    nats: float  # log evidence, up to a constant that is the same for all kernels
    parameters: Array
    noise: float  # variance, at the middle frequencies that edges are found from


class Candidate(NamedTuple):
    kernel: Array
    spec: str | None  # text for --psf that gives this kernel, where there is one
    nats: float


class Periodogram:
    def __init__(self, crops: Sequence[Crop], of_points: bool = False) -> None:
        self.priors = PRIORS.copy()
        if of_points:
            self.priors[:, SLOPE] = WHITE_SCENE
        shape = tuple(n - 1 for n in crops[0].values.shape)
        self.grid = grid = Grid(shape, (1, 1))
        window, total, exposure = taper(shape), np.zeros(grid.laplacian.shape), 1.0
        for crop in crops:
            # Differences have a nearly flat spectrum, so little power leaks between frequencies.
            total += sum(power(grid.forward(grid.embed(part * window))) for part in crop.gradients())
            exposure += float(((window * crop.weights[:-1, :-1]) ** 2).sum())
        self.gradient_power = total / exposure + 1e-10
        self.used = _pool(grid.laplacian) > LOWEST
        self.used[0, 0] = False  # differences say nothing of the mean
        self.laplacian = self._cells(grid.laplacian)
        self.power = self._cells(self.gradient_power / np.maximum(grid.laplacian, 1e-9))
        self.draws = exposure / 2 / self.used.size * np.minimum(1, FINE / self.laplacian)  # averaged in each cell
        self.chance = float(self.draws.sum()) ** 0.5  # about the nats that a kernel can gain from a scene's quirks
        down, across = (self._cells(np.broadcast_to(f, total.shape)) for f in grid.frequencies)
        radial = [np.ones_like(down), -np.log(self.laplacian / 0.1), -self.laplacian]
        # Upright and level edges put power on the axes, which would otherwise pass for long straight motion.
        streaks = [1 / (1 + (f / (0.004 + 0.03 * np.hypot(down, across))) ** 2) for f in (down, across)]
        turns = 2 * np.arange(1, HARMONICS + 1)[:, None] * np.arctan2(down, across)
        self.basis = np.vstack([*radial, *streaks, np.cos(turns), np.sin(turns)]).astype(np.float32)

    def score(
        self,
        kernel: Array,
        start: Score | None = None,
        steps: int = 30,
        softness: Prior = LENS,
        most_smeared: float = 10,
    ) -> Score:
        """Fit everything but the kernel, by Fisher scoring.

        `softness` is the prior on further, Gaussian blur; `most_smeared` caps the log of the smeared noise.
        """
        response = self._cells(power(self.grid.transfer(kernel)))
        priors = self.priors.copy()
        priors[:, SOFTNESS], priors[3, SMEARED] = softness, most_smeared
        low, high = priors[2:]
        parameters = (start.parameters if start else self._guess(response)).clip(low, high)
        nats, parts = self._evaluate(response, parameters, priors)
        for _ in range(steps):
            step = self._ascent(parameters, parts, priors)
            for length in (1, 0.3, 0.1, 0.03):
                tried = (parameters + length * step).clip(low, high)
                better, new_parts = self._evaluate(response, tried, priors)
                if better > nats:
                    break
            else:
                break
            parameters, parts, gain, nats = tried, new_parts, better - nats, better
            if gain < 0.1:
                break
        return Score(
            nats, parameters, float(np.exp(parameters[WHITE]) + np.exp(parameters[SMEARED] - parameters[SMEAR]))
        )

    @cached_property
    def unblurred(self) -> Score:
        return self.score(NO_BLUR)

    def is_flat(self) -> bool:
        """Whether there is only white noise, and perhaps smooth shading."""
        coarse, fine = abs(self.laplacian - 0.2) < 0.15, self.laplacian > 4
        return bool(np.median(self.power[coarse]) < 1.5 * np.median(self.power[fine]))

    def cepstrum(self) -> Array:
        """The spectrum of the log spectrum, with its origin at index 0. Evenly spaced zeros make a dip in it."""
        return self.grid.inverse(np.log(self.gradient_power + 3 * np.median(self.gradient_power)))

    def _cells(self, spectrum: Array) -> Array:
        return _pool(spectrum)[self.used].astype(np.float32)

    def _guess(self, response: Array) -> Array:
        guess = self.priors[0].copy()
        shape = np.exp(guess[:WHITE].astype(np.float32) @ self.basis) * response + 1e-20
        guess[LEVEL] = np.log(np.average(self.power / shape, weights=np.minimum(shape, 1) ** 2))
        guess[[WHITE, SMEARED]] = np.log(self.power[self.laplacian > 6].mean())
        return guess

    def _evaluate(self, response: Array, parameters: Array, priors: Array) -> tuple[float, Parts]:
        single = parameters.astype(np.float32)
        scene = np.exp(single[:WHITE] @ self.basis)
        error, smeared = scene * np.exp(single[ERROR]), np.exp(single[SMEARED] - single[SMEAR] * self.laplacian)
        signal = scene * response + error
        mean = signal + smeared + np.exp(single[WHITE])
        ratio = self.power / mean
        misfit = (self.draws * ((TAILS + 1) * np.log((TAILS + ratio) / (TAILS + 1)) - np.log(ratio))).sum(dtype=float)
        return float(-misfit - (((parameters - priors[0]) / priors[1]) ** 2).sum() / 2), (mean, signal, smeared, error)

    def _ascent(self, parameters: Array, parts: Parts, priors: Array) -> Array:
        mean, signal, smeared, error = parts
        white = np.full_like(mean, np.exp(parameters[WHITE]))
        root = np.sqrt(self.draws)
        slopes = np.vstack([self.basis * signal, white, smeared, -smeared * self.laplacian, error])
        slopes *= root / mean
        excess = (self.power - mean) / (mean + self.power / TAILS)
        gradient = slopes @ (root * excess) - (parameters - priors[0]) / priors[1] ** 2
        free = np.where(gradient > 0, parameters < priors[3], parameters > priors[2])
        # The added 1 keeps steps short for a part that has faded to nothing.
        information = TAILS / (TAILS + 1) * slopes @ slopes.T + np.diag(priors[1] ** -2 + 1)
        step = np.zeros_like(parameters)
        step[free] = np.linalg.solve(information[np.ix_(free, free)], gradient[free])
        return step / max(1, abs(step).max() / 2)


def _pool(spectrum: Array) -> Array:
    """Average blocks of 2×2 frequencies, which the window has mixed anyway."""
    rows, columns = (n // 2 * 2 for n in spectrum.shape)
    pairs = spectrum[0:rows:2, :columns] + spectrum[1:rows:2, :columns]
    return (pairs[:, ::2] + pairs[:, 1::2]) / 4
