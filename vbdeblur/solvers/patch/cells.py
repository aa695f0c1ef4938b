"""The network works on cells of 2 × 2 pixels, with channels last, and is given its hints on blocks of 2 × 2 cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vbdeblur.core.arrays import Array

CELL, BLOCK, TILE = 2, 4, 8  # pixels. A tile is a cell of the network's coarsest grid.


def to_cells(images: Sequence[Array]) -> Array:
    """Four channels for each image."""
    rows, columns = images[0].shape
    pairs = np.empty((rows // 2, columns // 2, 2 * len(images)), np.complex64)  # two pixels move as one
    for index, image in enumerate(images):
        paired = image.astype(np.float32, copy=False).view(np.complex64)
        pairs[..., 2 * index], pairs[..., 2 * index + 1] = paired[::2], paired[1::2]
    return pairs.view(np.float32)


def to_image(cells: Array) -> Array:
    """The reverse, for one image."""
    pairs = np.ascontiguousarray(cells).view(np.complex64)
    return np.stack([pairs[..., 0], pairs[..., 1]], 1).view(np.float32).reshape(2 * len(cells), -1)
