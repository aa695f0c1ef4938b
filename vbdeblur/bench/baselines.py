"""scikit-image's deconvolutions, on their default settings, with the borders and units that they need."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from skimage import restoration

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid
from vbdeblur.optics.blur import Blur

SPARE = 24  # more room between opposite edges, so that the fade from one to the other is gentle


def _unsupervised_wiener(image: Array, kernel: Array, seed: int) -> Array:
    return restoration.unsupervised_wiener(image, kernel, clip=False, rng=seed)[0]


def _richardson_lucy(image: Array, kernel: Array, seed: int) -> Array:
    return restoration.richardson_lucy(image, kernel, clip=False)


BASELINES: dict[str, Callable[[Array, Array, int], Array]] = {
    "unsupervised_wiener": _unsupervised_wiener,
    "richardson_lucy": _richardson_lucy,
}


def run_baseline(name: str, image: Array, kernel: Array, seed: int) -> Array:
    """Restore a grey or channels-last image.

    The Wiener filter takes the image to be periodic, and Richardson-Lucy takes it to be black outside. Either
    would ring, and end worse than its input, if the frame were not first extended smoothly.
    Of a field, they get the kernel at the middle.
    """
    kernel = Blur(kernel, image.shape[:2]).kernel
    kernel = np.pad(kernel, [(0, 1 - k % 2) for k in kernel.shape]).astype(np.float32)  # odd, with the same origin
    grid = Grid(image.shape[:2], kernel.shape, SPARE + 3 * max(kernel.shape))
    black = min(image.min(), 0)
    white = image.max() - black
    planes = np.moveaxis(np.atleast_3d((image - black) / white), -1, 0)
    restored = [BASELINES[name](grid.extend(plane), kernel, seed)[grid.frame] for plane in planes]
    return np.dstack(restored).reshape(image.shape) * white + black
