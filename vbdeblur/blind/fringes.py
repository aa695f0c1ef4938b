"""Colour fringes, from how red's and blue's edges lie against green's.

Within a small cell the colours' detail is nearly in proportion, whatever blur they share. The fringe that makes it most
so is found by Gauss-Newton, with a Cauchy loss for the cells where the scene has colours of its own.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import fft

from vbdeblur.blind.pyramid import spaced
from vbdeblur.core.arrays import Array
from vbdeblur.model.source import Source
from vbdeblur.optics.fringes import Fringe, Fringes

TILE, RIM, CELL = 80, 8, 16  # pixels
TILES = 8  # along each side, at most
FEWEST = 9  # tiles, for their scatter to say how far the fit can be trusted
BAND = 2.0  # the standard deviation of a Laplacian of Gaussian: a camera's chroma holds little that is finer
UNLIKE, FAINT = 0.01, 0.01  # the misfit of any cell, and of a faint one against the mean cell's energy
UNRELATED = 1.0  # the mean misfit that is left between colours whose correlation is a half
STEPS = 5
WIDEST = 6.0  # of a fringe's softness, which must stay within the band's
SIGNIFICANT = 4.0  # standard errors
VISIBLE = np.array([0.3, 0.3, 0.4, 0.7])  # of each of a fringe's numbers: a scene's own colours can mimic less


def find_fringes(source: Source) -> Fringes | None:
    """None unless the tiles agree on fringes that could be seen."""
    counts = [min(TILES, (n - 2 * RIM) // (TILE - 2 * RIM)) for n in source.shape]
    if source.channels != 3 or min(counts) < 1:
        return None
    blocks = (source.read(region) for region in spaced(source.shape, (TILE, TILE), counts))
    whole = [block for block in blocks if np.isfinite(block.values).all() and np.ptp(block.values[1])]
    if len(whole) < FEWEST:
        return None
    tiles = np.stack([block.values for block in whole], 1).astype(float)
    tiles -= tiles.mean((2, 3), keepdims=True)
    red, green, blue = fft.rfft2((tiles / np.median(tiles[1].std((1, 2)))).clip(-1e6, 1e6).astype(np.float32))
    middles = np.array([block.origin for block in whole]) + (TILE - np.array(source.shape)) / 2
    places = middles / (math.hypot(*source.shape) / 2)
    found = Fringes(_fit(red, green, places), _fit(blue, green, places))
    return found if (np.abs(found) > VISIBLE).any() else None


def _fit(colour: Array, green: Array, places: Array) -> Fringe:
    """From the tiles' spectra, and their offsets from the frame's middle over a corner's."""
    down, across = (2 * np.pi * f.astype(np.float32) for f in (fft.fftfreq(TILE)[:, None], fft.rfftfreq(TILE)))
    squares = down**2 + across**2
    band = squares * np.exp(-(BAND**2) / 2 * squares)
    # From a fringe's numbers to each tile's shift and softness.
    design = np.zeros((len(places), 3, 4))
    design[:, [0, 1, 2], [0, 1, 3]], design[:, :2, 2] = 1, places
    numbers = np.zeros(4)
    for _ in range(STEPS):
        # The colours meet halfway, so that neither's noise is favoured.
        dy, dx, softness = (design @ numbers).T.astype(np.float32)[..., None, None] / 2
        phase, spread = np.exp(1j * down * dy) * np.exp(1j * across * dx), np.exp(softness[0] / 2 * squares)
        pair = np.stack([colour * phase * (band * spread), green * phase.conj() * (band / spread)])
        both, sum_ = _cells(pair), pair.sum(0)
        slopes = _cells(np.stack([1j * down * sum_, 1j * across * sum_, squares / 2 * sum_]))
        energy = np.sqrt((both**2).sum(-1, keepdims=True)) + 1e-10
        common = both.sum(0)
        size = np.linalg.norm(common, axis=-1, keepdims=True) + 1e-10
        slopes = (slopes - common * (slopes * common).sum(-1, keepdims=True) / size**2) / size
        misfit, strength = both[0] / energy[0] - both[1] / energy[1], energy.prod(0)
        weights = 1 / ((misfit**2).sum(-1, keepdims=True) + UNLIKE + FAINT * strength.mean() / strength)
        slopes, weighted = (a.reshape(3, len(places), -1).swapaxes(0, 1) for a in (slopes, slopes * weights))
        pulls = (design.mT @ (weighted @ misfit.reshape(len(places), -1, 1)))[..., 0]
        inverse = np.linalg.pinv((design.mT @ (weighted @ slopes.mT) @ design).sum(0))
        step = -inverse @ pulls.sum(0)
        numbers = numbers + step
        numbers[3] = np.clip(numbers[3], -WIDEST, WIDEST)
        if (abs(step) < VISIBLE / 8).all():
            break
    if np.average((misfit**2).sum(-1), weights=np.sqrt(strength[..., 0])) > UNRELATED:
        return Fringe()
    errors = np.linalg.norm((pulls - pulls.mean(0)) @ inverse, axis=0)  # the sandwich estimate, by tiles
    return Fringe(*np.where(abs(numbers) > SIGNIFICANT * errors, numbers, 0).round(3).tolist())


def _cells(spectra: Array) -> Array:
    """Every second pixel inside the tiles' rims, with the axes (..., tile, cell, pixel)."""
    inner = fft.irfft2(spectra)[..., RIM:-RIM:2, RIM:-RIM:2]
    count = (TILE - 2 * RIM) // CELL
    cells = inner.reshape(*inner.shape[:-2], count, CELL // 2, count, CELL // 2).swapaxes(-2, -3)
    return cells.reshape(*inner.shape[:-2], count**2, -1)
