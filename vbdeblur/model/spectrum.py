"""The power spectra of the scene, the noise and the PSF's error, fitted to the data's periodogram."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.least_squares import least_squares
from vbdeblur.model import jpeg
from vbdeblur.model.blocks import SIDE
from vbdeblur.model.missing import holes_in
from vbdeblur.model.noise import Noise
from vbdeblur.model.noise_fit import SMOOTHING, smoothing_spectrum
from vbdeblur.optics.measured import centre_and_spread

QUIETEST = 1e-7  # noise variance, for an image that spans 1: float32 solves can't use cleaner data
LEAST_PSF_ERROR = 1e-4  # no PSF is exact, and trusting one fully ruins a low-noise image
GRAIN = 3e-5  # every scene has this much white texture
# Values of L, the Laplacian's spectrum.
LOWEST = 0.003  # coarser structure follows no law
PIVOT, BANDS = 0.3, (1.3, 6.0)  # where the scene's power is a parameter; where the blocks measure the noise

SCENE_SCATTER, NOISE_SCATTER = 0.3, 0.03  # how far logarithms of power stray from the model, however many are averaged
SECTORS, LOPSIDED = 12, 4.0  # of direction; a dearth of less than this factor is put down to chance or the PSF
FADE = 13  # pixels over which the window falls beside a hole
FEW_PIXELS = 0.05  # of an image
DEEPEST = 0.02  # of smoothed noise: resamplers differ in what they leave below this
WORTHWHILE = 9.0  # in χ²: what a further term must explain, to be believed
# The mean and the deviation, over scenes, of the slope, the rolloff and the logarithm of the plateau.
USUAL, UNUSUAL = np.array([1.25, 0.1, -6.0]), np.array([0.3, 0.25, 2.5])
SOFTEST = 2.4  # of the slope and the rolloff together
OFF = -60.0  # the logarithm of a term that is absent


@dataclass(frozen=True)
class PsfError:
    """The power of the error in H. It acts as noise that grows with the scene's power."""

    expected: float = LEAST_PSF_ERROR  # from where the PSF came from, whatever the data show
    found: float = 0.0  # in the periodogram. It decays as exp(−decay · L).
    decay: float = 0.0
    knee: float = 0.5  # both fade below this L, since every PSF sums to 1

    def power(self, laplacian: Array) -> Array:
        return (self.expected + self.found * np.exp(-self.decay * laplacian)) * (
            laplacian / (laplacian + self.knee)
        ) ** 2

    @property
    def peak(self) -> float:
        """The error that the data show, at the frequency where it is largest."""
        return float(np.sqrt(self.power(np.geomspace(LOWEST, 8, 50)).max())) if self.found else 0.0


@dataclass(frozen=True)
class Spectra:
    """The data's power is S |H|² + `noise`.

    The scene's is S = amplitude · (L + plateau)^−slope · exp(−rolloff · L), where L is `Grid.laplacian`.
    """

    amplitude: float
    slope: float
    rolloff: float
    white: float
    smeared: float = 0.0  # further noise in the band that the data inform, from demosaicing, resampling or compression
    quantisation: float = 0.0  # the variance of JPEG's rounding, at the lowest frequencies
    psf_error: PsfError = PsfError()
    plateau: float = 1e-6
    noisiness: float = 1.0  # the mean pixel's noise over `variance`, which under Poisson noise is the median pixel's

    def scene(self, laplacian: Array) -> Array:
        log = np.log(laplacian + self.plateau)
        return np.clip(self.amplitude * np.exp(-self.slope * log - self.rolloff * laplacian), GRAIN, 10)

    @property
    def variance(self) -> float:
        """Of the noise proper, in a pixel of weight 1."""
        return self.white + self.smeared

    def random(self, laplacian: Array) -> Array:
        """The noise proper. What smeared it smeared the finest detail too, so that is trusted no more than the rest."""
        return self.variance + jpeg.rounding_spectrum(self.quantisation, laplacian)

    @property
    def soft(self) -> bool:
        """Whether the scene has much less fine detail than a sharp one, as it does under too narrow a PSF."""
        return self.slope + self.rolloff > SOFTEST

    def noise(self, laplacian: Array) -> Array:
        """All that is not signal."""
        return self.psf_error.power(laplacian) * self.scene(laplacian) + self.random(laplacian)

    def penalty(self, laplacian: Array) -> Array:
        """The Wiener filter's: the noise over the scene."""
        return self.psf_error.power(laplacian) + self.random(laplacian) / self.scene(laplacian)


def taper(shape: Shape) -> Array:
    """A Tukey window, which stops the frame's edges from looking like fine detail."""
    edges = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / (0.15 * (n + 1)) for n in shape)
    return reduce(np.multiply.outer, [np.sin(np.pi / 2 * edge.clip(0, 1)).astype(np.float32) ** 2 for edge in edges])


@dataclass(frozen=True)
class Periodogram:
    """The data's power, averaged over cells of frequencies with about the same L and |H|²."""

    power: Array
    laplacian: Array
    mtf2: Array  # |H|², smeared as the window smears the data
    anisotropy: Array  # the scene's power in those directions, over that in the others, if far less
    smoothed: Array  # the spectrum of the smoothing that the noise went through
    count: Array
    noisiness: float  # the mean pixel's noise, over that of weight 1

    @classmethod
    def of(
        cls, crops: Sequence[Array], weights: Sequence[Array] | None, kernel: Array, white: float, smoothing: float
    ) -> Periodogram:
        """It is taken of the gradients, whose spectrum is flat enough not to leak into the blur's zeros."""
        grid, frame = Grid(crops[0].shape, (1,) * kernel.ndim), taper(crops[0].shape)
        windows = thread_map(partial(_clear_of_holes, frame), weights) if weights else [frame] * len(crops)
        distinct = [frame] if all(window is frame for window in windows) else windows

        def of_slopes(axis: int) -> Array:
            slopes = (np.diff(crop, axis=axis, append=crop.take([-1], axis)) for crop in crops)
            return np.asarray(sum(map(spectrum_of, map(np.multiply, slopes, windows))))

        def spectrum_of(image: Array) -> Array:
            return power(grid.forward(grid.embed(image)))

        total = np.sum(thread_map(of_slopes, range(kernel.ndim)), 0)
        overlap = grid.inverse(np.mean(thread_map(spectrum_of, distinct), 0))
        noisiness = 1.0
        if weights:
            noisiness = max(
                float(np.average(np.greater(weights, 0) / np.clip(weights, 1e-3, None), None, np.square(windows))),
                FEW_PIXELS,
            )
        passed = grid.forward(grid.inverse(power(grid.transfer(kernel))) * overlap).real / overlap.flat[0]
        use = grid.laplacian > LOWEST
        laplacian, passed = grid.laplacian[use], passed[use].clip(1e-8, 1)
        data = total[use] / laplacian / (len(crops) * overlap.flat[0])
        favour = _anisotropy(grid, use, data - 0.9 * noisiness * white, passed)
        ring, seen = 4 * np.log(laplacian / LOWEST), -1.5 * np.log((passed * favour).clip(1e-10))
        cell = (40 * ring.astype(np.int32) + seen.astype(np.int32)).astype(np.intp)
        count = np.bincount(cell)
        full = count > 2
        smoothed = np.ones(use.shape)
        for frequencies in grid.frequencies[-2:]:
            smoothed = smoothed * smoothing_spectrum(smoothing, frequencies)
        planes = data, laplacian, passed * favour, favour, smoothed[use]
        data, laplacian, passed, favour, smoothed = (np.bincount(cell, plane)[full] / count[full] for plane in planes)
        # The window ties neighbouring frequencies together, so each counts half.
        return cls(data, laplacian, passed / favour, favour, smoothed, len(crops) * count[full] / 2, noisiness)


def _clear_of_holes(window: Array, weights: Array) -> Array:
    """The guesses that fill a hole have not been through the blur. A lone one is near enough."""
    if not (holes := holes_in(weights)).any():
        return window
    clear = (~ndimage.maximum_filter(holes, FADE + 4)).astype(np.float32)
    for _ in range(2):
        clear = ndimage.uniform_filter(clear, FADE // 2 + 1)
    return window * clear if np.average(clear, weights=window) > 3 * FEW_PIXELS else window


def _anisotropy(grid: Grid, use: Array, data: Array, passed: Array) -> Array:
    """A barcode or a fence has its detail in few directions, through no fault of the PSF. Coarse detail shows which."""
    angles = np.broadcast_to(np.arctan2(*grid.frequencies[-2:]), use.shape)[use]
    sector, laplacian = (angles * (SECTORS / np.pi) + SECTORS + 0.5).astype(np.int32) % SECTORS, grid.laplacian[use]
    coarse = laplacian < PIVOT
    found, expected = (np.bincount(sector[coarse], a, SECTORS) for a in ((data * laplacian)[coarse], passed[coarse]))
    if len(grid.shape) > 2 or not (found > 0).any():
        return np.ones_like(data)
    ratios = found.clip(0) / (expected + 1e-9)
    return (LOPSIDED * ratios / ratios.mean()).clip(1e-6, 1).astype(np.float32)[sector]


def fit_spectra(
    crops: Sequence[Array],
    kernel: Array,
    noise: Noise | None = None,
    weights: Sequence[Array] | None = None,
    least: float = 0.0,
    quantisation: float = 0.0,
    luma: Spectra | None = None,
    exact_psf: bool = False,
) -> Spectra:
    """`noise` is that of a pixel of weight 1. The periodogram may change it within its doubt, but not to under `least`.

    A chroma is given its `luma`, whose PSF it shares, and which it is about as smooth as, or smoother.
    """
    least, spread = max(least, QUIETEST), float(np.mean(np.square(centre_and_spread(kernel)[1][-2:])))
    noise = noise or Noise.of(
        _evenly_noisy(crops, weights), kernel, least, quantisation, poisson=False, smoothed=bool(luma)
    )
    typical, share = max(noise.typical, least), noise.correlation.white
    white = max(share * typical, least)
    plain = Spectra(1e-3, 1.2, 0, white, typical - white, quantisation, PsfError(knee=2 / max(spread, 1)))
    cells = Periodogram.of(crops, weights, kernel, white, noise.correlation.smoothing or SMOOTHING)
    if len(cells.count) < 6 or not cells.power.any():
        return plain
    # A volume's haze leaks into the frequencies that its PSF misses, and would pass for the PSF's error.
    may_misfit = bool(noise.doubt) and kernel.ndim == 2 and not (exact_psf or luma)
    return _Fit(cells, plain, noise.doubt * (kernel.ndim == 2), least).best(spread, may_misfit, luma)


def _evenly_noisy(crops: Sequence[Array], weights: Sequence[Array] | None) -> list[Array]:
    """Their detail, as it would be with weights of 1. The weights change too slowly to add any."""
    if not weights:
        return list(crops)
    found = []
    for crop, own in zip(crops, weights, strict=True):
        if own.min() < 1 or own.max() > 1:
            level, noisiness = (enlarged(binned(a, SIDE), SIDE, crop.shape) for a in (crop, (own > 0) / own.clip(1e-9)))
            mostly = enlarged(binned(own > 0, SIDE), SIDE, crop.shape) > 0.75
            crop = np.where(mostly | (own > 0), level + (crop - level) / np.sqrt(noisiness.clip(1e-9)), np.nan)
        found.append(crop)
    return found


@dataclass(frozen=True)
class _Fit:
    """Parameters, in columns: ln S at PIVOT, slope, rolloff, ln plateau; ln white, ln smeared and its steepness, which
    multiplies the blocks' own; the logarithm of the PSF's error, and its decay.
    """

    cells: Periodogram
    plain: Spectra  # with the noise that the blocks showed
    doubt: float  # of its logarithm
    least: float

    def best(self, spread: float, may_misfit: bool, luma: Spectra | None) -> Spectra:
        """`spread` is the PSF's variance."""
        cells, plain = self.cells, self.plain
        noise = np.log([plain.white, max(plain.smeared, np.exp(OFF))])
        leeway = np.array([1, plain.smeared > 0]) * 20.0 * (self.doubt > 0)
        low = np.array([-25, 0, 0, -9, max(noise[0] - leeway[0], np.log(self.least)), noise[1] - leeway[1], 1, OFF, 0])
        # A scene that stayed flat far past the blur's main lobe would pass for noise.
        high = np.array([5, 2.5, 1, np.log(min(5 * plain.psf_error.knee, 4)), *(noise + leeway), 1, OFF, 0])
        if luma:
            low[1], high[3] = max(luma.slope - UNUSUAL[0], 0), np.log(luma.plateau)
            low[7:] = high[7:] = np.log(max(luma.psf_error.found, np.exp(OFF))), luma.psf_error.decay
        if plain.smeared:
            low[6], high[6] = (0.3, 8) if luma or plain.quantisation else (0.7, 2)
        coarse = np.argsort(cells.laplacian)[:12]
        ratios = cells.power / cells.mtf2 / cells.anisotropy * (cells.laplacian / PIVOT) ** USUAL[0]
        found, cost = self._fit(
            np.array([np.median(np.log(ratios[coarse] + 1e-30)), *USUAL, *noise, 1, OFF, 0]), low, high
        )
        if luma and self.doubt:  # a camera may smooth a chroma over more than a block
            bounds = low.copy(), high.copy()
            bounds[0][5:7], bounds[1][5:7] = (OFF, 1), (0, 16)
            other, other_cost = self._fit(
                np.array([*found[:5], math.log(100 * plain.variance), 6, *found[7:]]), *bounds
            )
            found = other if other_cost < cost - WORTHWHILE else found
        if may_misfit:
            start, low[7:], high[7:] = np.append(found[:7], (-5, spread / 10)), (-14, 0), (6, spread)
            other, other_cost = self._fit(start, low, high)
            found = other if other_cost < cost - WORTHWHILE else found
        signal, _, random = (part[0] for part in self._powers(found[None]))
        informed = cells.count * signal / (signal + random / cells.anisotropy) + 1e-30
        level, slope, rolloff, plateau, white, _, _, error, decay = found.tolist()
        white, measured = math.exp(white), float(informed @ random / informed.sum())
        if not (luma or plain.quantisation):  # a sum feels the lowest frequencies
            measured = float(random.max())
        return Spectra(
            math.exp(level + rolloff * PIVOT) * (PIVOT + math.exp(plateau)) ** slope,
            slope,
            rolloff,
            white,
            max(max(measured - plain.quantisation, measured / 4) - white, 0),
            plain.quantisation,
            replace(plain.psf_error, found=math.exp(error) * (error > OFF), decay=decay),
            math.exp(plateau),
        )

    def _powers(self, t: Array) -> tuple[Array, Array, Array]:
        """The signal, what the PSF's error adds, and the noise."""
        level, slope, rolloff, plateau, white, smeared, steepness, error, decay = t.T[..., None]
        plateau, laplacian = np.exp(plateau), self.cells.laplacian
        log = level - slope * np.log((laplacian + plateau) / (PIVOT + plateau)) - rolloff * (laplacian - PIVOT)
        misfit = np.exp(log + error - decay * laplacian) * (laplacian / (laplacian + self.plain.psf_error.knee)) ** 2
        return np.exp(log) * self.cells.mtf2, misfit, np.exp(white) + np.exp(smeared) * self.cells.smoothed**steepness

    def _fit(self, start: Array, low: Array, high: Array) -> tuple[Array, float]:
        cells, plain = self.cells, self.plain
        # What lies under JPEG's rounding, or far under smoothed noise, is beyond any model: drown it on both sides.
        hidden = plain.random(cells.laplacian) - plain.variance + DEEPEST * plain.smeared
        observed = np.log(cells.power + hidden + 1e-30) + 1 / (2 * cells.count)  # a logarithm of a mean is biased
        floor = np.min(cells.power[cells.count >= np.median(cells.count)])
        scatter = NOISE_SCATTER + SCENE_SCATTER * (1 - floor / (cells.power + 1e-30)).clip(0)
        trust = 1 / np.sqrt(1 / cells.count + scatter**2)
        bands = cells.smoothed[[abs(cells.laplacian - at).argmin() for at in BANDS]]

        def in_bands(t: Array) -> Array:
            return np.log(np.exp(t[:, 4:5]) + np.exp(t[:, 5:6]) * bands ** t[:, 6:7] + hidden.min())

        measured = in_bands(np.array([[0, 0, 0, 0, math.log(plain.white), math.log(plain.smeared + 1e-30), 1]]))

        # A chroma's coarse noise passes for its scene in the blocks, so only their finest band counts.
        doubts = (self.doubt / 2 + 1e-3) * np.array([1e3 if high[6] > 8 else 4 if plain.smeared else 1, 1])

        def residuals(t: Array) -> Array:
            signal, misfit, random = self._powers(t)
            errors = trust * (
                np.log((signal + misfit) * cells.anisotropy + cells.noisiness * random + hidden) - observed
            )
            # Both have long tails: a grating is one wild cell, and print is as flat as no photograph.
            priors = np.arcsinh((t[:, 1:4] - USUAL) / UNUSUAL), (in_bands(t) - measured) / doubts
            return np.hstack([2 * np.arcsinh(errors / 2), *priors])

        return least_squares(residuals, start, low, high, 0.1)
