"""An image's planes as 8 × 8 blocks of cosines. Each block is a local measurement, so no odd pixel spoils the rest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array

SIDE = 8
MOST = 3000  # blocks
LINE_COSINES = fft.dct(np.eye(SIDE), norm="ortho")  # a column for each wave
COSINES = np.kron(LINE_COSINES, LINE_COSINES)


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


def cosines(blocks: Array, wanted: Sequence[int] | slice = slice(None)) -> Array:
    """Those coefficients of JPEG's own transform, which is orthonormal."""
    return blocks.astype(float) @ COSINES[:, wanted]
