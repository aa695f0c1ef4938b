"""A field's operator on the periodic grid where a stationary prior acts, and its preconditioner."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.optics.blur import Blur
from vbdeblur.optics.windows import Window, windows

SMALLEST_WINDOW = 128  # pixels a side


class GriddedBlur:
    """Takes and returns float32 images of the grid's shape."""

    def __init__(self, blur: Blur, grid: Grid) -> None:
        kernels, self.grid = blur.kernels.astype(np.float32), grid
        self.blur = Blur(kernels, blur.frame_shape, blur.nodes)
        nodes = [places + part.start for places, part in zip(blur.nodes, grid.frame, strict=True)]
        self.everywhere = Blur(kernels, grid.shape, nodes)  # with the grid for its frame, margins and all

    def apply(self, image: Array) -> Array:
        return self.grid.embed(self.blur.apply(image[self.grid.scene]))

    def apply_adjoint(self, image: Array) -> Array:
        scene = np.zeros_like(image)
        scene[self.grid.scene] = self.blur.apply_adjoint(image[self.grid.frame])
        return scene

    def preconditioner(self, precision: float, prior: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """Approximates (`precision` AᵀA + P)⁻¹, where `prior` gives the spectrum of P from the Laplacian's.

        It is a sum of stationary inverses, one for each window, weighted on both sides so that it stays symmetric.
        """
        inverses = [1 / (precision * passed + prior(grid.laplacian)) for _, _, grid, passed in self._windows]

        def apply(image: Array) -> Array:
            def local(index: int) -> Array:
                window, root, grid, _ = self._windows[index]
                return root * grid.filter(grid.embed(root * image[window.region]), inverses[index])[grid.frame]

            result = np.zeros_like(image)
            for (window, *_), part in zip(self._windows, thread_map(local, range(len(inverses))), strict=True):
                result[window.region] += part
            return result

        return apply

    @cached_property
    def _windows(self) -> list[tuple[Window, Array, Grid, Array]]:
        """Each takes the mean |H|² of its kernels: the middle one's zeros would be amplified where others have none."""
        found = []
        for window in windows(self.everywhere, SMALLEST_WINDOW):
            grid, kernel = Grid(window.share.shape, (1, 1)), self.everywhere.crop(window.region).rms_kernel()
            found.append((window, np.sqrt(window.share), grid, power(grid.transfer(kernel))))
        return found
