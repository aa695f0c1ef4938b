"""What the network sees of a draft: cells of 2 × 2 pixels, channels last.

Values are in units of the draft's local deviation, so the image's own units don't matter.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array
from vbdeblur.solvers.patch.draft import Draft

NEIGHBOURHOOD = 5  # cells over which the unit is averaged
MOVING, FIXED = 16, 16  # channels that follow the mean as it is refined, and channels that don't
SIZES = (0.4, 2.0, 2.0, 8.0)  # bring the detail, the trend and the two residuals to similar sizes


@dataclass(frozen=True)
class Cells:
    unit: Array  # (rows, columns, 1)
    moving: Array  # the four images of SIZES
    fixed: Array

    @classmethod
    def of(cls, draft: Draft, ratio: float) -> Cells:
        """`ratio` is how much coarser the grid is than the image."""
        deviation = np.sqrt(draft.variance[::2, ::2])
        unit = ndimage.uniform_filter(deviation, NEIGHBOURHOOD, mode="wrap").clip(deviation.min())[..., None]
        images = draft.detail, draft.mean - draft.wiener, *draft.residuals
        moving = to_cells([np.float32(size) * image for size, image in zip(SIZES, images, strict=True)])
        moving /= unit
        fixed = np.zeros((*deviation.shape, FIXED), np.float32)
        if draft.borrowed is not None:
            fixed[..., :8] = to_cells(list(draft.borrowed))
            fixed[..., :4] *= 2 / unit
        fixed[..., 8:12] = np.log(np.stack([deviation, *draft.hints]) / unit[..., 0] + 0.1).transpose(1, 2, 0)
        fixed[..., 12:] = np.log(ratio), *_passband(draft)
        return cls(unit, moving, fixed)


def _passband(draft: Draft) -> tuple[float, float, float]:
    """How much of the spectrum the data inform, and along which direction."""
    grid, response = draft.grid, draft.responses[0]
    down, right = (np.sin(np.pi * f) for f in grid.frequencies)
    share = grid.mean(response) + 1e-3
    axial, diagonal = (grid.mean(response * wave) / share for wave in (down**2 - right**2, 2 * down * right))
    return np.log(4 * share), 4 * axial, 4 * diagonal


def to_cells(images: list[Array]) -> Array:
    """Four channels for each image."""
    rows, columns = images[0].shape
    pairs = np.empty((rows // 2, columns // 2, 2 * len(images)), np.complex64)  # two pixels move as one
    for index, image in enumerate(images):
        paired = np.ascontiguousarray(image, np.float32).view(np.complex64)
        pairs[..., 2 * index], pairs[..., 2 * index + 1] = paired[::2], paired[1::2]
    return pairs.view(np.float32)


def to_image(cells: Array) -> Array:
    """The reverse, for one image."""
    pairs = np.ascontiguousarray(cells).view(np.complex64)
    return np.ascontiguousarray(pairs.transpose(0, 2, 1)).view(np.float32).reshape(2 * len(cells), -1)
