"""The power spectra of the scene, the noise and the PSF's error, fitted to the data's periodogram."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.linalg.least_squares import least_squares
from vbdeblur.model.blocks import FEWEST, Bands, as_blocks, noise_in
from vbdeblur.model.missing import holes_in
from vbdeblur.optics.measured import centre_and_spread

QUIETEST = 1e-7  # noise variance, for an image that spans 1: float32 solves can't use cleaner data
LEAST_PSF_ERROR = 1e-4  # no PSF is exact, and trusting one fully ruins a low-noise image
GRAIN = 3e-5  # every scene has this much white texture
# Values of L, the Laplacian's spectrum.
LOWEST = 0.003  # coarser structure follows no law
PIVOT, BANDS = 0.3, np.array([1.3, 6.0])  # where the scene's power is a parameter; the bands of `model.blocks`
COARSENING, COARSEST = 0.84, 5.0  # the variance of JPEG's rounding grows as exp(COARSENING × L), up to L = COARSEST

# How far logarithms of power stray from the model, however many frequencies are averaged.
SCENE_SCATTER, NOISE_SCATTER, BAND_SCATTER = 0.3, 0.03, 0.04
SECTORS, LOPSIDED = 12, 4.0  # of direction; a dearth of less than this factor is put down to chance or the PSF
FADE = 13  # pixels over which the window falls beside a hole
SLIGHT = 0.09  # of Σh²: from about gauss:0.9 down, a PSF erases too little for smeared noise to show
MILD = 0.03  # likewise, from about gauss:1.6
OVER_PLAINEST = 3.0  # the mean power of noise in a band, over its first decile, with a margin
ROUNDED_AWAY = 8.0  # times the variance of JPEG's rounding: the most noise that it can erase from the middle band
MOST_SMEARED = 12  # times the noise in the middle band; only chroma is smeared further
FEW_PIXELS = 0.05  # of an image
COLOURED = 1.3  # noise with less than this in the middle band, over the fine one, is white
SMEARED_COST, MISFIT_COST = 16.0, 9.0  # in χ²: what each of those two terms must explain, to be believed
# The mean and the deviation, over scenes, of the slope, the rolloff and the logarithm of the plateau.
USUAL, UNUSUAL = np.array([1.25, 0.1, -6.0]), np.array([0.3, 0.25, 2.5])
SOFTEST = 2.4  # of the slope and the rolloff together


@dataclass(frozen=True)
class Spectra:
    """The data's power is S |H|² + `noise`.

    The scene's is S = amplitude · (L + plateau)^−slope · exp(−rolloff · L), where L is `Grid.laplacian`.
    """

    amplitude: float
    slope: float
    rolloff: float
    psf_error: float  # the power of the error in H, which fades below L = `psf_knee` and decays as exp(−psf_decay · L)
    white: float
    smeared: float = 0.0  # further noise in the band that the data inform, from demosaicing, resampling or compression
    quantisation: float = 0.0  # the variance of JPEG's rounding, at the lowest frequencies
    plateau: float = 1e-6
    psf_knee: float = 0.5
    psf_decay: float = 0.0
    noisiness: float = 1.0  # the mean pixel's noise over `variance`, which under shot noise is the median pixel's
    least_error: float = LEAST_PSF_ERROR  # the power of the error in H that is expected, whatever the data show

    def scene(self, laplacian: Array) -> Array:
        log = np.log(laplacian + self.plateau)
        return np.clip(self.amplitude * np.exp(-self.slope * log - self.rolloff * laplacian), GRAIN, 10)

    @property
    def variance(self) -> float:
        """Of the noise proper, in a pixel of weight 1."""
        return self.white + self.smeared

    def random(self, laplacian: Array) -> Array:
        """The noise proper. What smeared it smeared the finest detail too, so that is trusted no more than the rest."""
        return self.variance + self.quantisation * np.exp(COARSENING * np.minimum(laplacian, COARSEST))

    def misfit(self, laplacian: Array) -> Array:
        """The power of the error in H."""
        size = self.least_error + self.psf_error * np.exp(-self.psf_decay * laplacian)
        return size * (laplacian / (laplacian + self.psf_knee)) ** 2

    @property
    def peak_error(self) -> float:
        """The error in H that the data show, at the frequency where it is largest."""
        return float(np.sqrt(self.misfit(np.geomspace(LOWEST, 8, 50)).max())) if self.psf_error else 0.0

    @property
    def soft(self) -> bool:
        """Whether the scene has much less fine detail than a sharp one, as it does under too narrow a PSF."""
        return self.slope + self.rolloff > SOFTEST

    def noise(self, laplacian: Array) -> Array:
        """All that is not signal. The PSF's error acts as noise that grows with the scene."""
        return self.misfit(laplacian) * self.scene(laplacian) + self.random(laplacian)

    def penalty(self, laplacian: Array) -> Array:
        """The Wiener filter's: the noise over the scene."""
        return self.misfit(laplacian) + self.random(laplacian) / self.scene(laplacian)


def taper(shape: Shape) -> Array:
    """A Tukey window, which stops the frame's edges from looking like fine detail."""
    edges = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) / (0.15 * (n + 1)) for n in shape)
    return reduce(np.multiply.outer, [np.sin(np.pi / 2 * edge.clip(0, 1)).astype(np.float32) ** 2 for edge in edges])


@dataclass(frozen=True)
class Periodogram:
    """The data's power, averaged over cells of frequencies with about the same L and |H|²."""

    power: Array
    laplacian: Array
    passed: Array  # |H|², smeared as the window smears the data
    favour: Array  # the scene's power in those directions, over that in the others, if far less
    count: Array
    noisiness: float  # the mean pixel's noise, over that of weight 1

    @classmethod
    def of(cls, crops: Sequence[Array], weights: Sequence[Array] | None, kernel: Array, white: float) -> Periodogram:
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
        favour = _favour(grid, use, data - 0.9 * noisiness * white, passed)
        ring, seen = 4 * np.log(laplacian / LOWEST), -1.5 * np.log((passed * favour).clip(1e-10))
        cell = (40 * ring.astype(np.int32) + seen.astype(np.int32)).astype(np.intp)
        count = np.bincount(cell)
        full = count > 2
        means = (np.bincount(cell, a)[full] / count[full] for a in (data, laplacian, passed * favour, favour))
        data, laplacian, passed, favour = means
        return cls(
            data, laplacian, passed / favour, favour, len(crops) * count[full] / 2, noisiness
        )  # the window ties neighbours


def _clear_of_holes(window: Array, weights: Array) -> Array:
    """The guesses that fill a hole have not been through the blur. A lone one is near enough."""
    if not (holes := holes_in(weights)).any():
        return window
    clear = (~ndimage.maximum_filter(holes, FADE + 4)).astype(np.float32)
    for _ in range(2):
        clear = ndimage.uniform_filter(clear, FADE // 2 + 1)
    return window * clear if np.average(clear, weights=window) > 3 * FEW_PIXELS else window


def _favour(grid: Grid, use: Array, data: Array, passed: Array) -> Array:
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
    known: float | None,
    weights: Sequence[Array] | None = None,
    counted: float | None = None,
    least: float = 0.0,
    quantisation: float = 0.0,
    luma: Spectra | None = None,
    exact_psf: bool = False,
) -> Spectra:
    """`known` is the noise's variance, if the user gave it. Otherwise the plain areas say what it is, unless a law of
    shot noise has `counted` it, and the periodogram adds only its colour. It is at `least` the file's rounding.
    A chroma is given its `luma`, whose PSF it shares, and which it is about as smooth as, or smoother.
    """
    least, spread = max(least, QUIETEST), float(np.mean(np.square(centre_and_spread(kernel)[1][-2:])))
    if weights and np.mean(np.greater(weights, 0)) < FEW_PIXELS:  # as in a drawing of black and white
        known = known or least
    bands = None if known else _plain_noise(crops, weights, quantisation)
    if counted:
        bands = (counted * bands[0] / max(bands[1], least) if bands else counted), counted
    white = known or max(bands[1] if bands else 1e-4, least)
    plain = Spectra(1e-3, 1.2, 0, 0, white, 0, quantisation, psf_knee=2 / max(spread, 1))
    cells = Periodogram.of(crops, weights, kernel, white)
    if len(cells.count) < 6 or not cells.power.any():
        return plain
    model = _Model(cells, plain, bands, least)
    # A volume's haze leaks into the frequencies that its PSF misses, and would pass for either fault.
    faultless, slight = bool(known) or kernel.ndim > 2, (kernel**2).sum() > SLIGHT
    smeared = not faultless and bool(luma or quantisation or (bands and bands[0] > COLOURED * bands[1] and not slight))
    misfit = not (faultless or exact_psf or luma)
    found = replace(plain, **model.best(spread, bool(known or counted), smeared, misfit, luma))
    if (
        quantisation and bands and (kernel**2).sum() > MILD
    ):  # coarser noise is hidden under the scene, and JPEG's is flat
        return replace(found, smeared=min(found.smeared, bands[0]))
    return found


def _plain_noise(
    crops: Sequence[Array], weights: Sequence[Array] | None, quantisation: float
) -> tuple[float, float] | None:
    """The noise of a pixel of weight 1, in the middle band and in the fine one."""
    blocks = as_blocks(crops)
    if weights:
        local = as_blocks(weights)
        trusted = (local > 0).mean(1) > 0.75
        noisiness = ((local > 0) / local.clip(1e-9)).mean(1, keepdims=True)
        blocks = blocks[trusted] / np.sqrt(noisiness[trusted])
    bands = Bands.of(blocks)
    if len(bands.level) < FEWEST:
        return None
    pairs = (bands.middle, bands.coarse), (bands.fine, bands.middle)
    middle, fine = (float(noise_in(*pair, np.ones((1, len(bands.level))))[0][0]) for pair in pairs)
    # Noise is in every block, the plainest too, unless JPEG rounded it to zero there.
    middle = min(middle, OVER_PLAINEST * float(np.quantile(bands.middle, 0.1)) + ROUNDED_AWAY * quantisation)
    return max(middle, fine), fine


def _with(parameters: Array, part: slice, values: Sequence[float]) -> Array:
    changed = parameters.copy()
    changed[part] = values
    return changed


@dataclass(frozen=True)
class _Model:
    """Parameters, in columns: ln S at PIVOT, slope, rolloff, ln plateau; ln white; ln smeared and its decay; ln
    psf_error and its decay."""

    cells: Periodogram
    plain: Spectra  # with what is known beforehand
    bands: tuple[float, float] | None
    least: float

    def best(
        self, spread: float, white_known: bool, may_smear: bool, may_misfit: bool, luma: Spectra | None
    ) -> dict[str, float]:
        """`spread` is the PSF's variance."""
        cells, log, quantisation = self.cells, np.log(self.plain.white), self.plain.quantisation
        off, noise = -60.0, (log, log) if white_known else (np.log(self.least), 0)
        low = np.array([-25, 0, 0, -9, noise[0], off, 0.5, off, 0])
        # A scene that stayed flat far past the blur's main lobe would pass for noise.
        high = np.array([5, 2.5, 1, np.log(min(5 * self.plain.psf_knee, 4)), noise[1], off, 0.5, off, 0])
        if luma:
            low[1], high[3] = max(luma.slope - UNUSUAL[0], low[1]), np.log(luma.plateau)
            low[7:], high[7:] = [(np.log(luma.psf_error) if luma.psf_error else off, luma.psf_decay)] * 2
        coarse = np.argsort(cells.laplacian)[:12]
        level = np.median(
            np.log(cells.power / cells.passed / cells.favour * (cells.laplacian / PIVOT) ** USUAL[0] + 1e-30)[coarse]
        )
        found, cost = self._fit(np.array([level, *USUAL, log, off, 0.5, off, 0]), low, high)
        middle, fine = self.bands or (self.least, self.least)
        # Each fault's parameters: their places, first values and bounds; then its cost.
        level, widest = (
            np.log(2 * middle + self.least),
            max(spread / 4 * bool(luma or quantisation or middle > 2 * fine), 6 if luma else 1.5),
        )
        loudest = 0 if luma else np.log(MOST_SMEARED * (middle + quantisation + self.least))
        starts = [(level, 0.7), (level + 3, min(widest, 5))][: 1 + (widest > 3)]
        # Texture can double the middle band. The further past that it is, the less proof the periodogram need give.
        doubt = 1 if luma or quantisation else min(2 * fine / (middle + 1e-30), 1) ** 2
        smeared = np.s_[5:7], starts, (-25, 0.15), (loudest, widest), doubt * SMEARED_COST
        misfit = np.s_[7:9], [(-5, spread / 10)], (-14, 0), (6, spread), MISFIT_COST
        for part, firsts, lowest, highest, price in [smeared] * may_smear + [misfit] * may_misfit:
            bounds = _with(low, part, lowest), _with(high, part, highest)
            other, other_cost = min(
                (self._fit(_with(found, part, first), *bounds) for first in firsts), key=lambda f: f[1]
            )
            if other_cost < cost - price:
                found, cost, (low, high) = other, other_cost, bounds
        signal, _, random = (p[0] for p in self._powers(found[None], cells.laplacian, cells.passed * cells.favour))
        informed = cells.count * signal / (signal + random) + 1e-30
        white, measured = float(np.exp(found[4])), float(informed @ random / informed.sum())
        return {
            "amplitude": float(np.exp(found[0] + found[2] * PIVOT) * (PIVOT + np.exp(found[3])) ** found[1]),
            "slope": float(found[1]),
            "rolloff": float(found[2]),
            "plateau": float(np.exp(found[3])),
            "white": white,
            "smeared": max(max(measured - quantisation, measured / 4) - white, 0),
            "psf_error": float(np.exp(found[7]) * (found[7] > off)),
            "psf_decay": float(found[8]),
        }

    def _powers(self, t: Array, laplacian: Array, passed: Array | float) -> tuple[Array, Array, Array]:
        """The signal, what the PSF's error adds, and the noise."""
        level, slope, rolloff, plateau, white, smeared, smear, error, decay = t.T[..., None]
        plateau = np.exp(plateau)
        log = level - slope * np.log((laplacian + plateau) / (PIVOT + plateau)) - rolloff * (laplacian - PIVOT)
        misfit = np.exp(log + error - decay * laplacian) * (laplacian / (laplacian + self.plain.psf_knee)) ** 2
        return np.exp(log) * passed, misfit, np.exp(white) + np.exp(smeared - smear * laplacian)

    def _fit(self, start: Array, low: Array, high: Array) -> tuple[Array, float]:
        cells = self.cells
        # What lies under JPEG's rounding is beyond any model, and is drowned on both sides.
        hidden, hidden_in_bands = (self.plain.random(at) - self.plain.variance for at in (cells.laplacian, BANDS))
        observed = np.log(cells.power + hidden + 1e-30) + 1 / (2 * cells.count)  # a logarithm of a mean is biased
        floor = np.min(cells.power[cells.count >= np.median(cells.count)])
        scatter = NOISE_SCATTER + SCENE_SCATTER * (1 - floor / (cells.power + 1e-30)).clip(0)
        trust = 1 / np.sqrt(1 / cells.count + scatter**2)

        def residuals(t: Array) -> Array:
            signal, misfit, random = self._powers(t, cells.laplacian, cells.passed)
            errors = trust * (np.log((signal + misfit) * cells.favour + cells.noisiness * random + hidden) - observed)
            # Both have long tails: a grating is one wild cell, and print is as flat as no photograph.
            parts = [2 * np.arcsinh(errors / 2), np.arcsinh((t[:, 1:4] - USUAL) / UNUSUAL)]
            if self.bands:
                model = self._powers(t, BANDS, 0)[2] + hidden_in_bands
                excess = np.log(model / (np.maximum(self.bands, self.least) + hidden_in_bands)) / BAND_SCATTER
                # Texture can raise a band's estimate, but nothing lowers it.
                parts.append(
                    np.where(excess > 0, excess * [0.3, 1], excess * [0.3 * bool(self.plain.quantisation), 0.3])
                )
            return np.hstack(parts)

        return least_squares(residuals, start, low, high, 0.1)
