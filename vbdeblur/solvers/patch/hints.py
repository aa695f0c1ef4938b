"""What the network is told about the noise and the blur."""

from __future__ import annotations

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned
from vbdeblur.model.spectrum import Spectra
from vbdeblur.solvers.patch.cells import BLOCK
from vbdeblur.solvers.patch.stationary import Stationary

BOLDNESS = (16.0, 1.5, 0.15)  # variances of the priors behind the three changes, over the Wiener filter's error
SIZES, HINTS = 4, 6  # channels of the local hints that are in tones, and all of them
QUIETEST = 0.004  # of the mean noise: the unit must not vanish with it
TAPS = 3  # pixels: how far the context describes the filter that the data amount to
NUMBERS = 13  # of the context, before those taps
CONTEXT = NUMBERS + (2 * TAPS + 1) ** 2


def local_hints(
    model: Stationary, spread: Array, trust: Array, freed: Array, noisiness: Array | None, slope: Array, bend: float
) -> Array:
    """Per block: the sizes of the plain change's noise, of the Wiener filter's error, of its part from missing data,
    and of the tones over which the slope changes; then the shares of the data that are missing, and that are clipped.

    `spread` is how much the plain change draws on the data at each offset.
    """
    weights = binned(np.roll(spread, (BLOCK // 2,) * 2, (0, 1)), BLOCK)
    response = fft.rfft2(weights / weights.sum())

    def drawn_on(blocks: Array) -> Array:
        return fft.irfft2(fft.rfft2(blocks) * response, blocks.shape).clip(0)

    error, missing = model.mean_error, 1 - binned(trust, BLOCK)
    local = 1 if noisiness is None else drawn_on(binned(noisiness, BLOCK)) + QUIETEST
    noise = local * _noise_through(model, model.noise, 1)
    slope, freed = (binned(plane, BLOCK) if plane.ndim else plane for plane in (slope, freed))
    sizes = (np.sqrt(variance) / slope for variance in (noise, error, error * drawn_on(missing)))
    return np.stack(np.broadcast_arrays(*sizes, bend * slope / 8, missing, freed), 2, dtype=np.float32)


def context_of(model: Stationary, spectra: Spectra, ratio: float) -> Array:
    """Numbers of about 1 that hold for the whole region."""
    grid, error = model.grid, model.mean_error
    responses = [model.passed / (model.passed + model.noise / (boldness * error)) for boldness in BOLDNESS]
    noise = _noise_through(model, model.noise, 1)
    misfit = spectra.misfit(grid.laplacian) * model.scene
    ratios = [
        ratio**2,
        1e3 * error,
        spectra.least_error * 1e3,
        *(4 * grid.mean(response) for response in responses),
        *(10 * _noise_through(model, model.noise, boldness) / error / boldness for boldness in BOLDNESS[::2]),
        *spectra.scene(np.array([0.3, 1.5, 6])) / error / (30, 3, 1),
    ]
    shares = [_noise_through(model, part, 1) / noise for part in (misfit, spectra.quantisation)]
    taps = grid.inverse(responses[1])[np.ix_(*[np.arange(-TAPS, TAPS + 1)] * 2)]
    numbers = [np.log(np.clip(ratios, 1e-3, 1e3)) / 2, np.sqrt(shares), 1.5 * taps.ravel() / taps[TAPS, TAPS]]
    return np.concatenate(numbers, dtype=np.float32)


def _noise_through(model: Stationary, noise: Array | float, boldness: float) -> float:
    """The variance of a change that comes from noise with that spectrum."""
    gain = 1 / (model.passed + model.noise / (boldness * model.mean_error))
    return model.grid.mean(model.passed * gain**2 * noise)
