"""An image's planes as 8 × 8 blocks of cosines. Each block is a local measurement, so no odd pixel spoils the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array

SIDE = 8
MOST, FEWEST = 3000, 6  # blocks
OUTLIER = 3.5  # times its expected power: a block counts for no more
LEAST_LEAK, MOST_LEAK = 0.02, 0.5
_DOWN, _RIGHT = np.divmod(np.arange(SIDE**2), SIDE)
_COSINES = np.kron(*[fft.dct(np.eye(SIDE), norm="ortho")] * 2)
# The finer two bands vary along both axes, so neither a slope nor an upright edge shows in them.
COARSE = (_DOWN + _RIGHT > 0) & (_DOWN + _RIGHT <= 2)
MIDDLE = (np.minimum(_DOWN, _RIGHT) >= 1) & (np.maximum(_DOWN, _RIGHT) <= 3) & ~COARSE
FINE = np.minimum(_DOWN, _RIGHT) >= 4
_USED = np.append(0, np.flatnonzero(COARSE | MIDDLE | FINE))
_AVERAGES = np.array([band[_USED] / band.sum() for band in (COARSE, MIDDLE, FINE)])


def as_blocks(crops: Sequence[Array], origins: Sequence[Sequence[int]] | None = None) -> Array:
    """In rows, evenly thinned. They lie on the image's own grid of blocks, if the crops' `origins` are given."""
    parts = []
    for crop, origin in zip(crops, origins or [(0, 0)] * len(crops), strict=True):
        crop = crop[..., -origin[-2] % SIDE :, -origin[-1] % SIDE :]
        rows, columns = (n // SIDE for n in crop.shape[-2:])
        planes = crop[..., : rows * SIDE, : columns * SIDE]
        cut = planes.reshape(int(np.prod(crop.shape[:-2])), rows, SIDE, columns, SIDE).swapaxes(2, 3)
        count = int(np.prod(cut.shape[:3]))
        chosen = np.linspace(0, count - 1, min(count, MOST // len(crops))).round().astype(int)
        parts.append(cut[np.unravel_index(chosen, cut.shape[:3])].reshape(-1, SIDE**2) if count else cut.reshape(0, 64))
    return np.concatenate(parts)


def cosines(blocks: Array, wanted: Sequence[int] | Array) -> Array:
    """Those coefficients of JPEG's own transform, which is orthonormal."""
    return blocks.astype(float) @ _COSINES[:, wanted]


@dataclass(frozen=True)
class Bands:
    """Per block: the mean value, and the power in three bands of frequency."""

    level: Array
    coarse: Array
    middle: Array
    fine: Array

    @classmethod
    def of(cls, blocks: Array) -> Bands:
        """Leaving out those with a missing pixel, and the constant ones, which show no noise."""
        blocks = blocks[np.isfinite(blocks).all(1)]
        waves = cosines(blocks[(blocks != blocks[:, :1]).any(1)], _USED)
        return cls(waves[:, 0] / SIDE, *(_AVERAGES @ np.square(waves).T))


def leak_under(kernel: Array) -> float:
    """The most that a scene can put in the fine band, over what it puts in the middle one."""
    plane = kernel.reshape(-1, *kernel.shape[-2:]).sum(0)
    down, across = (np.exp(1j * np.pi / SIDE * np.outer(np.arange(SIDE), np.arange(n))) for n in plane.shape)
    passed = (abs(down @ plane @ across.T) ** 2 + abs(down.conj() @ plane @ across.T) ** 2).ravel()
    return float(np.clip(2 * passed[FINE].mean() / (passed[MIDDLE].mean() + 1e-4), LEAST_LEAK, MOST_LEAK))


def noise_in(band: Array, coarser: Array, terms: Array, most_leak: float = MOST_LEAK) -> tuple[Array, float]:
    """The noise's power in a band, as positive multiples of the rows of `terms`, with the fit's cost per block.

    The scene leaks into a band in proportion to its excess in the `coarser` one, and that is regressed out:
    band = noise + leak × (coarser − noise). Powers are Gamma distributed, so plain blocks count for most.
    """
    design = np.vstack([terms, coarser])
    least = 1e-4 * float(np.median(band)) + 1e-30
    expected = np.full_like(band, np.median(band) + least)
    for _ in range(8):
        weighted = design / expected**2
        gram, right = weighted @ design.T, weighted @ np.minimum(band, OUTLIER * expected)
        sizes = _positive_solution(gram, right)
        if sizes[-1] > most_leak:
            sizes = np.append(_positive_solution(gram[:-1, :-1], right[:-1] - most_leak * gram[:-1, -1]), most_leak)
        expected = np.maximum(sizes @ design, least)
    ratio = band / expected
    cost = np.log(expected) + np.where(ratio < OUTLIER, ratio, OUTLIER * (1 + np.log(ratio.clip(1) / OUTLIER)))
    return sizes[:-1] / (1 - sizes[-1]), float(cost.mean())


def _positive_solution(gram: Array, right: Array) -> Array:
    """Non-negative least squares for two or three unknowns, by trying each set of them."""
    scale, identity = np.sqrt(gram.diagonal()) + 1e-150, np.eye(len(right))
    gram, right = gram / np.outer(scale, scale) + 1e-9 * identity, right / scale
    kept = np.arange(2 ** len(right))[:, None] >> np.arange(len(right)) & 1
    trials = np.linalg.solve(np.where(kept[:, None] & kept[..., None], gram, identity), (kept * right)[..., None])[
        ..., 0
    ]
    return trials[np.argmax(np.where(trials.min(1) >= 0, trials @ right, -1))] / scale
