"""What the network is told about the noise and the blur. Its weights were trained on these numbers as they are."""

from __future__ import annotations

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned
from vbdeblur.model.spectrum import Spectra
from vbdeblur.model.wiener import Wiener

BLOCK = 4  # pixels a side that share their local conditioning
STEP_VARIANCES = (16.0, 1.5, 0.15)  # of the white priors behind the three steps, over the Wiener variance
SIZES, CHANNELS = 4, 6  # of the local conditioning: those in the image's units, and all of them
QUIETEST = 0.004  # of the mean noise: the unit must not vanish with it
TAPS = 3  # pixels: how far the context describes the filter that the data amount to
NUMBERS = 13  # of the context, before those taps
CONTEXT = NUMBERS + (2 * TAPS + 1) ** 2


def local_conditioning(
    model: Wiener, spread: Array, weights: Array, saturated: Array, noisiness: Array | None, slope: Array, gamma: float
) -> Array:
    """Per block: the deviations of the middle step's noise, of the Wiener error, and of its part from missing data;
    the range over which the encoding's slope changes; and the shares of the data that are missing and saturated.

    `spread` is how much the middle step draws on the data at each offset.
    """
    shares = binned(np.roll(spread, (BLOCK // 2,) * 2, (0, 1)), BLOCK)
    response = fft.rfft2(shares / shares.sum())

    def drawn_on(blocks: Array) -> Array:
        return fft.irfft2(fft.rfft2(blocks) * response, blocks.shape).clip(0)

    error, missing = model.variance, 1 - binned(weights, BLOCK)
    local = 1 if noisiness is None else drawn_on(binned(noisiness, BLOCK)) + QUIETEST
    noise = local * _noise_through(model, model.noise, 1)
    slope, saturated = (binned(plane, BLOCK) if plane.ndim else plane for plane in (slope, saturated))
    sizes = (np.sqrt(variance) / slope for variance in (noise, error, error * drawn_on(missing)))
    return np.stack(np.broadcast_arrays(*sizes, gamma * slope / 8, missing, saturated), 2, dtype=np.float32)


def context_of(model: Wiener, spectra: Spectra, ratio: float) -> Array:
    """Numbers of about 1 that hold for the whole region. `ratio` is how much coarser the grid is than the image."""
    grid, error = model.grid, model.variance
    responses = [model.mtf2 / (model.mtf2 + model.noise / (prior * error)) for prior in STEP_VARIANCES]
    noise = _noise_through(model, model.noise, 1)
    misfit = spectra.psf_error.power(grid.laplacian) * model.scene
    ratios = [
        ratio**2,
        1e3 * error,
        spectra.psf_error.expected * 1e3,
        *(4 * grid.mean(response) for response in responses),
        *(10 * _noise_through(model, model.noise, prior) / error / prior for prior in STEP_VARIANCES[::2]),
        *spectra.scene(np.array([0.3, 1.5, 6])) / error / (30, 3, 1),
    ]
    shares = [_noise_through(model, part, 1) / noise for part in (misfit, spectra.quantisation)]
    taps = grid.lags(responses[1], (2 * TAPS + 1,) * 2)
    numbers = [np.log(np.clip(ratios, 1e-3, 1e3)) / 2, np.sqrt(shares), 1.5 * taps.ravel() / taps[TAPS, TAPS]]
    return np.concatenate(numbers, dtype=np.float32)


def _noise_through(model: Wiener, noise: Array | float, prior: float) -> float:
    """The variance of a step that comes from noise with that spectrum."""
    gain = 1 / (model.mtf2 + model.noise / (prior * model.variance))
    return model.grid.mean(model.mtf2 * gain**2 * noise)
