"""How well a kernel explains an image: the one score on which all kernels compete, and its gradient.

Its first term is about the kernel's magnitude. Each frequency of the periodogram is an independent draw (Whittle's
approximation, with a heavier tail) with mean

    S (|H|² + ε) + N,

where S is a power law whose level varies with direction, ε is error in the kernel, and N is noise, part white and
part smeared by the camera. Those are fitted anew for each kernel H, and for each crop.

Its second term is about the phase, which a periodogram can't see. Undoing the right phase gathers the edges into fewer
pixels, and a wrong one gives each edge echoes: the term is the log of their energy's arithmetic over its geometric
mean.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from vbdeblur.blind.pyramid import Crop, smooth
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.spectrum import taper
from vbdeblur.optics import families

LOWEST = 0.003  # of the Laplacian's spectrum: coarser structure follows no law
FINE = 0.5  # finer waves count for less, as the camera's processing shapes them most
KNEES = (0.05, 0.5)  # below which a scene may lack detail, as a page does
HARMONICS = 4  # of the scene's level against direction
RIDGES = 2  # directions in which a scene may have long straight edges
TAILS = 3  # fewer degrees of freedom forgive more: stripes and lines of text make peaks that no blur explains
PHASE_WEIGHT = 0.7  # per draw
PHASE_KNEE = 0.02  # gains past this count ever less: a pattern can be gathered by a kernel that never blurred it
# Into how many parts a side is cut to even its contrast, and the knee for losses. Lamps stand far out from a night
# scene, and the camera bends their streaks' tones, so that even the true kernel scatters them.
BY_DAY, AT_NIGHT = (5, 1e3), (14, 0.005)
PHASELESS = 0.015  # of |H|: waves that are damped further have no phase to speak of
QUIET = 0.2  # of the edges' mean energy: fainter ones count as none
EVEN = 0.3  # of the edges' mean energy: plainer parts are not raised to it
SAMPLED = 500  # cells
NO_BLUR = np.ones((1, 1))

# Of the parameters of ln S, ln N and ln ε: the mean and standard deviation, then the least and the most allowed.
PRIORS = np.array(
    [
        (0, 10, -30, 30),  # level
        (1.3, 0.05, 0.8, 2),  # slope
        (0.1, 0.1, 0.1, 1.2),  # Gaussian softness on top of the kernel's, as a variance
        (0, 0.15, -8, 0.7),  # the lack of coarse detail
        (0, 0.15, -8, 0),
        *[(0, 0.15, -2, 2)] * 4,  # how that varies with direction
        *[(0, 0.5, -1, 5)] * 2,  # streaks along the axes
        *[(0, 0.5, 0, 5)] * 2 * RIDGES,
        *[(0, 0.1, -1, 1)] * 2 * HARMONICS,
        (-8, 10, -30, 10),  # white noise
        (-8, 10, -30, 10),  # smeared noise
        (0.6, 0.3, 0.2, 1.5),  # its smear
        (-8, 0.5, -12, -4.5),  # ε
    ],
    np.float32,
).T
LEVEL, SOFTNESS, LACKS, WHITE, SMEARED, SMEAR, ERROR = 0, 2, slice(3, 5), -4, -3, -2, -1
# Print has a spectrum that is flat up to the width of a stroke: between these bands, its log falls by little.
OCTAVES, PAGE_FALL = ((0.01, 0.1), (0.3, 1)), 1.9
PAGE_LACK = 1  # the standard deviation of the lacks, for print


class Nuisance(NamedTuple):
    """What is fitted beside a kernel. Each has a row per crop."""

    parameters: Array
    scene: Array  # S, by cell
    rest: Array  # S ε + N
    prior: Array  # the parameters' log density
    nats: Array  # the first term, up to a constant that is the same for all kernels

    @property
    def noise(self) -> float:
        """The variance at the middle frequencies, which edges are found from."""
        each = self.parameters.T
        return float(np.median(np.exp(each[WHITE]) + np.exp(each[SMEARED] - each[SMEAR])))


class KernelEvidence:
    """Of equal crops. `kernels` is one for them all, or has one for each along a first axis."""

    def __init__(self, crops: Sequence[Crop], page: bool = False, at_night: bool = False) -> None:
        self.crops, self.places = crops, np.array([crop.place for crop in crops])
        evening, self._loss_knee = AT_NIGHT if at_night else BY_DAY
        gradients = np.stack([crop.gradients() for crop in crops])
        gains = _evening(gradients, evening)
        gradients *= gains[:, None]
        self.sides = gradients.shape[2:]
        self.grid = grid = Grid(self.sides, (1, 1), multiple=2)
        window = taper(self.sides)
        self._lag_window = _lag_window(crops, gains * window)
        self._usable = np.stack([grid.embed(crop.usable[:-1, :-1]) for crop in crops]).astype(np.float32)
        exposure = ((window * self._usable[:, *grid.frame]) ** 2).sum((1, 2))[:, None] + 1
        self._usable[:, *grid.frame] *= window > 0.5  # a phase carries the far side of the frame into its rim
        # Differences have a nearly flat spectrum, so little power leaks between frequencies.
        self._gradient_power = power(fft.rfft2(gradients * window, grid.shape)).sum(1) / exposure[..., None] + 1e-10
        self.laplacian = _cells(grid.laplacian)
        used = (self.laplacian > LOWEST) & (np.arange(len(self.laplacian)) > 0)  # differences lack the mean
        image_power = self._gradient_power / np.maximum(grid.laplacian, 1e-4)
        self.power = _cells(image_power)
        envelope = ndimage.uniform_filter(np.log(image_power), 9, mode=("wrap", "mirror"), axes=(1, 2))
        floor = np.median(envelope[:, grid.laplacian > 6], 1)[:, None, None]
        above_noise = np.exp(-0.15 * grid.laplacian) / (1 + 3 * np.exp(floor - envelope))
        self._edges = fft.rfft2(gradients, grid.shape) * above_noise[:, None]
        coarse, middle = (np.log(self.power[:, (self.laplacian > a) & (self.laplacian < b)]) for a, b in OCTAVES)
        self.page = page or bool(coarse.mean() - middle.mean() < PAGE_FALL)
        self.draws = exposure / 2 / len(used) * used * np.minimum(1, FINE / self.laplacian)  # averaged in each cell
        self.total_draws = self.draws.sum(1)
        self.unit = float(self.total_draws.sum()) ** 0.5  # about the nats that a scene's quirks can give a kernel
        down, across = (_cells(np.broadcast_to(f, grid.laplacian.shape)) for f in grid.frequencies)
        radial = [np.ones_like(down), -np.log(np.maximum(self.laplacian, LOWEST) / 0.1), -self.laplacian]
        knees = [1 / (1 + self.laplacian / knee) for knee in KNEES]
        # Upright and level edges put power on the axes, which would otherwise pass for long straight motion.
        streaks = [1 / (1 + (f / (0.004 + 0.03 * np.hypot(down, across))) ** 2) for f in (down, across)]
        streaks += self._ridges(down, across)
        turns = 2 * np.arange(1, HARMONICS + 1)[:, None] * np.arctan2(down, across)
        coarse = knees[0] * np.vstack([np.cos(turns[:2]), np.sin(turns[:2])])
        self._basis = np.vstack([*radial, *knees, coarse, *streaks, np.cos(turns), np.sin(turns)]).astype(np.float32)
        self._plain_sparsity: Array | None = None
        self._gathering(self.transfer(NO_BLUR))

    def nats(self, kernels: Array, start: Nuisance | None = None, steps: int = 12) -> tuple[Array, Nuisance]:
        """Each crop's nats, and what was fitted on the way."""
        transfer = self.transfer(kernels)
        nuisance = self._fit(self._response(kernels)[0], start, steps, self._priors())
        return nuisance.nats + self._gathering(transfer)[0], nuisance

    def fit(self, kernels: Array, start: Nuisance | None = None, steps: int = 12, soft: bool = True) -> Nuisance:
        """The first term alone, which is quicker. A Gaussian's width can be told only if the scene is not `soft`."""
        return self._fit(self._response(kernels)[0], start, steps, self._priors(soft))

    def slope(self, kernels: Array, nuisance: Nuisance, phase: bool = True) -> tuple[float, Array]:
        """The nats with `nuisance` held, and their gradient in the kernels. The `phase`'s term is most of the work."""
        response, backward = self._response(kernels)
        mean = nuisance.scene * response + nuisance.rest
        ratio = self.power / mean
        by_cell = self.draws * nuisance.scene / mean * ((TAILS + 1) * ratio / (TAILS + ratio) - 1)
        nats, gradient = (
            nuisance.prior - self._misfit(ratio),
            backward(by_cell.sum(0) if kernels.ndim == 2 else by_cell),
        )
        if phase:
            gathered, uphill = self._gathering(self.transfer(kernels), with_gradient=True)
            down, across = _waves(self.grid.shape, kernels.shape[-2:])
            uphill = uphill.sum(0) if kernels.ndim == 2 else uphill
            nats, gradient = nats + gathered, gradient + (down.conj().T @ uphill @ across.conj().T).real
        return float(nats.sum()), gradient

    def transfer(self, kernels: Array) -> Array:
        """Two small matrix products are quicker than the FFT of a grid that is nearly empty."""
        down, across = _waves(self.grid.shape, kernels.shape[-2:])
        return down @ (kernels.astype(np.complex64) @ across)

    @cached_property
    def unblurred(self) -> tuple[Array, Nuisance]:
        """From two starts, since every gain is counted from this."""
        starts = (None, self.fit(families.gauss(0.6)))
        return max((self.nats(NO_BLUR, start, 20) for start in starts), key=lambda pair: pair[0].sum())

    def fine_detail(self, kernels: Array, nuisance: Nuisance) -> float:
        """The share of the finest waves in which the scene outweighs the noise."""
        seen = nuisance.scene * self._response(kernels)[0] > nuisance.rest
        return float(seen[:, self.laplacian > 2.5].mean())

    def cepstrum(self) -> Array:
        """The spectrum of the log spectrum, with its origin at index 0. Evenly spaced zeros make a dip in it."""
        total = self._gradient_power.sum(0)
        return self.grid.inverse(np.log(total + 3 * np.median(total)))

    @cached_property
    def _sample(self) -> tuple[Array, Array, Array]:
        """Cells, the coarse ones more often; the root of how many each stands for; and the basis there."""
        odds = np.minimum(1, SAMPLED * self.draws.mean(0) / self.draws.mean(0).sum())
        some = np.flatnonzero(np.random.default_rng(0).random(len(odds)) < odds)
        return some, odds[some].astype(np.float32) ** -0.5, np.ascontiguousarray(self._basis[:, some])

    def _response(self, kernels: Array) -> tuple[Array, Callable[[Array], Array]]:
        """|H|² in each cell as the periodogram shows it, and the way back from a gradient in that.

        Windows and masks spread each frequency's power to its neighbours, which fills the close zeros of a long kernel.
        That is a product, on the kernel's autocorrelation.
        """
        sides = kernels.shape[-2:]
        padded = [fft.next_fast_len(2 * n - 1, True) for n in sides]
        spectrum = fft.rfft2(kernels.astype(np.float32), padded)
        lags = [fft.fftfreq(n, 1 / n).round().astype(int) for n in padded]
        reach = np.array(self._lag_window.shape) // 2
        window = self._lag_window[np.ix_(*(lag.clip(-most, most) for lag, most in zip(lags, reach, strict=True)))]
        down, across = _cell_waves(self.grid.shape, tuple(padded))
        lagged = (fft.irfft2(power(spectrum), padded) * window).astype(np.complex64)
        response = (down @ (lagged @ across)).real

        def backward(slope: Array) -> Array:
            by_lag = (down.T @ slope.reshape(response.shape).astype(np.complex64) @ across.T).real * window
            return 2 * fft.irfft2(fft.rfft2(by_lag).real * spectrum, padded)[..., : sides[0], : sides[1]]

        return np.maximum(response, 0).reshape(*kernels.shape[:-2], -1), backward

    def _priors(self, soft: bool = True) -> Array:
        priors = PRIORS.copy()
        if self.page:
            priors[1, LACKS] = PAGE_LACK
        if not soft:
            priors[3, SOFTNESS] = priors[2, SOFTNESS]
        return priors

    def _ridges(self, down: Array, across: Array) -> list[Array]:
        """Through the directions with most power. A kernel would mimic long edges there by growing a faint tail."""
        radius, sectors = np.hypot(down, across), (np.arctan2(down, across) / np.pi % 1 * 60).astype(int) % 60
        rings, middle = (radius * 50).astype(int), abs(radius - 0.12) < 0.08
        logs = np.log(self.power.mean(0))
        excess = logs - (np.bincount(rings, logs) / np.bincount(rings).clip(1))[rings]
        profile = np.bincount(sectors, excess * middle, 60) / np.bincount(sectors, middle, 60).clip(1)
        profile = ndimage.gaussian_filter1d(profile, 0.8, mode="wrap") - ndimage.uniform_filter1d(
            profile, 15, mode="wrap"
        )
        peaks = np.where(profile == ndimage.maximum_filter1d(profile, 7, mode="wrap"), profile, -np.inf)
        angles = (np.argsort(-peaks)[:RIDGES, None] + 0.5) * np.pi / 60
        distances = down * np.cos(angles) - across * np.sin(angles)
        return [*(1 / (1 + (distances / (0.003 + 0.05 * radius)) ** 2)), *(1 / (1 + (distances / 0.02) ** 2))]

    def _gathering(self, transfer: Array, with_gradient: bool = False) -> tuple[Array, Array]:
        """The second term for each crop, and its gradient in the transfer function."""
        inverse = 1 / np.sqrt(power(transfer) + PHASELESS**2)
        phase, phaseless = transfer * inverse, (PHASELESS * inverse) ** 2
        # Waves with no phase pass as they are. Damping them would pay a kernel for its width alone.
        edges = fft.irfft2(self._edges * (phase.conj() + phaseless)[..., None, :, :], self.grid.shape, overwrite_x=True)
        energy = edges[:, 0] ** 2 + edges[:, 1] ** 2
        count = self._usable.sum((1, 2)) + 1

        def average(values: Array) -> Array:
            return (np.einsum("tij,tij->t", values, self._usable) / count)[:, None, None]

        mean, weight = average(energy) + 1e-12, PHASE_WEIGHT * self.total_draws[:, None, None]
        energy += QUIET * mean
        sparsity = np.log(mean) - average(np.log(energy))
        if self._plain_sparsity is None:
            self._plain_sparsity = sparsity
        gain = sparsity - self._plain_sparsity
        knee = np.where(gain > 0, PHASE_KNEE, -self._loss_knee).astype(np.float32)
        nats = (weight * knee * np.log1p(gain / knee)).ravel()
        if not with_gradient:
            return nats, np.zeros(0)
        weight = weight / (1 + gain / knee)
        rate = 1 / energy
        rate = (1 / mean - QUIET * average(rate) - rate) * self._usable
        edges *= rate[:, None]
        backward = (self._edges * fft.rfft2(edges).conj()).sum(1)
        backward[..., [0, -1]] /= 2  # the other columns stand for their mirror images too
        backward -= phase * ((backward * phase.conj()).real + 2 * phaseless * backward.real)
        return nats, backward * (inverse * (4 * weight / count[:, None, None] / self.grid.size))

    def _misfit(self, ratio: Array) -> Array:
        each = (TAILS + 1) * np.log((TAILS + ratio) / (TAILS + 1)) - np.log(ratio)
        return (self.draws * each).sum(1, dtype=float)

    def _fit(self, response: Array, start: Nuisance | None, steps: int, priors: Array) -> Nuisance:
        """Fisher scoring, with a step's length cut for each crop that it doesn't help."""
        parameters = (start.parameters if start else self._guess(response)).clip(*priors[2:])
        best, length = self._spectra(response, parameters, priors), np.ones((len(parameters), 1), np.float32)
        for _ in range(steps):
            step = length * self._ascent(response, best, priors)
            tried = self._spectra(response, (best.parameters + step).clip(*priors[2:]), priors)
            gain = tried.nats - best.nats
            worse = ~(gain > 0)
            for new, old in zip(tried, best, strict=True):
                new[worse] = old[worse]
            best, length = tried, np.where(worse[:, None], length / 4, np.minimum(2 * length, 1))
            if abs(gain).sum() < 0.01 * self.unit:
                break
        return best

    def _guess(self, response: Array) -> Array:
        guess = np.tile(PRIORS[0], (len(self.power), 1))
        shape = np.exp(PRIORS[0, :WHITE] @ self._basis) * response + 1e-20
        weights = np.minimum(shape, 1) ** 2 * self.draws + 1e-30
        guess[:, LEVEL] = np.average(np.log(self.power / shape), 1, weights)
        guess[:, [WHITE, SMEARED]] = np.log(self.power[:, self.laplacian > 6].mean(1, keepdims=True))
        return guess

    def _spectra(self, response: Array, parameters: Array, priors: Array) -> Nuisance:
        scene = np.exp(parameters[:, :WHITE] @ self._basis)
        white, smeared, smear, error = parameters[:, WHITE:].T[..., None]
        rest = scene * np.exp(error) + np.exp(smeared - smear * self.laplacian) + np.exp(white)
        prior = -(((parameters - priors[0]) / priors[1]) ** 2).sum(1) / 2
        return Nuisance(parameters, scene, rest, prior, prior - self._misfit(self.power / (scene * response + rest)))

    def _ascent(self, response: Array, nuisance: Nuisance, priors: Array) -> Array:
        parameters, mean = nuisance.parameters, nuisance.scene * response + nuisance.rest
        white, smeared, smear, error = parameters[:, WHITE:].T[..., None]
        root = np.sqrt(self.draws)
        scale = root / mean
        error, smeared = nuisance.scene * np.exp(error) * scale, np.exp(smeared - smear * self.laplacian) * scale
        of_scene = nuisance.scene * response * scale + error
        others = np.stack([np.exp(white) * scale, smeared, -smeared * self.laplacian, error], 1)
        excess = root * (self.power - mean) / (mean + self.power / TAILS)
        gradient = np.hstack([(of_scene * excess) @ self._basis.T, (others @ excess[..., None])[..., 0]])
        gradient -= (parameters - priors[0]) / priors[1] ** 2
        # The information only shapes the step, so a sample of the cells will do.
        some, weights, basis = self._sample
        slopes = np.concatenate([basis * of_scene[:, None, some], others[..., some]], 1) * weights
        free = np.where(gradient > 0, parameters < priors[3], parameters > priors[2])
        information = TAILS / (TAILS + 1) * (slopes @ slopes.mT) * (free[:, None] & free[..., None])
        # The added 1 keeps steps short for a part that has faded to nothing.
        information = information.astype(float) + np.diag(priors[1] ** -2 + 1)
        step = np.linalg.solve(information, (gradient * free)[..., None])[..., 0]
        return (step / np.maximum(1, abs(step).max(1, keepdims=True) / 2)).astype(np.float32)


def _evening(gradients: Array, parts: int) -> Array:
    """Gains that lessen the contrast between busy and plain parts, so a few strong edges don't speak for the whole."""
    energy = np.stack([smooth((each**2).sum(0), max(5, min(each.shape[1:]) // parts)) for each in gradients])
    return 1 / np.sqrt((energy / (energy.mean((1, 2), keepdims=True) + 1e-20) + EVEN) / (1 + EVEN))


def _lag_window(crops: Sequence[Crop], gains: Array) -> Array:
    """The autocorrelation of all that the crops' edges are multiplied by, where they are. Its origin is index 0."""
    weights = gains * [crop.weights[:-1, :-1] for crop in crops]
    energy = np.stack([smooth(np.square(np.gradient(crop.values)).sum(0)[:-1, :-1], 9) for crop in crops])
    shape = [fft.next_fast_len(3 * n // 2, True) for n in weights.shape[1:]]
    plain, own = fft.rfft2(energy * weights, shape), fft.rfft2(weights, shape)
    shared = fft.irfft2((plain * own.conj()).real.sum(0), shape)
    squares = fft.irfft2((fft.rfft2(energy, shape) * fft.rfft2(weights**2, shape).conj()).real.sum(0), shape)
    return (2 * shared / (shared[0, 0] + squares.clip(0) + 1e-20)).clip(0, 1).astype(np.float32)


def _cells(spectrum: Array) -> Array:
    """The means of blocks of 2×2 frequencies, which the window has mixed anyway, along one axis."""
    columns = spectrum.shape[-1] // 2 * 2
    pairs = spectrum[..., 0::2, :columns] + spectrum[..., 1::2, :columns]
    return ((pairs[..., ::2] + pairs[..., 1::2]) / 4).reshape(*spectrum.shape[:-2], -1)


@lru_cache(64)
def _waves(grid: tuple[int, int], kernel: tuple[int, int]) -> tuple[Array, Array]:
    """The DFT's matrices from a kernel's rows and columns to a grid's half spectrum."""
    lines = zip((fft.fftfreq(grid[0]), fft.rfftfreq(grid[1])), kernel, strict=True)
    down, across = (np.exp(-2j * np.pi * np.outer(f, np.arange(n) - n // 2)).astype(np.complex64) for f, n in lines)
    return down, np.ascontiguousarray(across.T)


@lru_cache(64)
def _cell_waves(grid: tuple[int, int], lags: tuple[int, int]) -> tuple[Array, Array]:
    """Likewise from an autocorrelation, whose origin is index 0, to the means that `_cells` takes."""
    lines = zip((fft.fftfreq(grid[0]), fft.rfftfreq(grid[1])[: (grid[1] + 2) // 4 * 2]), lags, strict=True)
    waves = (np.exp(-2j * np.pi * np.outer(f, fft.fftfreq(n, 1 / n))) for f, n in lines)
    down, across = (((each[::2] + each[1::2]) / 2).astype(np.complex64) for each in waves)
    return down, np.ascontiguousarray(across.T)
