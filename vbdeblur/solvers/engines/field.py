"""The matrix-free engine under a field of kernels. The mean is exact, and the variance follows the local kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.local_variance import LocalSpread, Medium
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.optics.blur import Blur
from vbdeblur.optics.windows import Window, blend, windows
from vbdeblur.solvers.engines.base import Weights
from vbdeblur.solvers.engines.fft import FftEngine

SMALLEST_WINDOW = 24  # pixels a side


class FieldEngine(FftEngine):
    """It is preconditioned for the kernel that passes what the field passes on average."""

    def __init__(self, data: Likelihood, order: int, centre: float) -> None:
        self.blur = Blur(data.blur.kernels.astype(np.float32), data.values.shape, data.blur.nodes)
        super().__init__(data, order, centre, self.blur.rms_kernel())

    def blurred(self, spectrum: Array) -> Array:
        return self.grid.embed(self.blur.apply(self.grid.inverse(spectrum)[self.grid.scene]))

    def pulled_back(self, image: Array) -> Array:
        scene = np.zeros_like(image)
        scene[self.grid.scene] = self.blur.apply_adjoint(image[self.frame])
        return self.grid.forward(scene)

    def spread(self, precision: float, weights: Weights) -> BlendedSpread:
        def local(window: Window, medium: Medium) -> LocalSpread:
            def near(values: Array) -> Array:
                return np.pad(values[window.region], medium.grid.margins, "symmetric")

            prior = near(weights) if isinstance(weights, np.ndarray) else weights
            return LocalSpread(medium, near(self.seen) * precision, precision * self.typical_weight, prior)

        return BlendedSpread(self.grid, [(window, local(window, medium)) for window, medium in self._media])

    @cached_property
    def _media(self) -> list[tuple[Window, Medium]]:
        """The windows cover the whole grid, margins and all."""
        nodes = [places + part.start for places, part in zip(self.blur.nodes, self.frame, strict=True)]
        parts = windows(Blur(self.blur.kernels, self.grid.shape, nodes), SMALLEST_WINDOW)
        return [(part, Medium(Grid(part.share.shape, part.kernel.shape), part.kernel, self.order)) for part in parts]


class BlendedSpread:
    def __init__(self, grid: Grid, parts: list[tuple[Window, LocalSpread]]) -> None:
        self.grid, self.parts = grid, parts

    @cached_property
    def variance(self) -> Array:
        return self._blend(lambda spread: spread.variance)

    @cached_property
    def penalty_variance(self) -> Array:
        return self._blend(lambda spread: spread.penalty_variance)

    @cached_property
    def fitted(self) -> float:
        return float(self._blend(lambda spread: spread.leverages).sum(dtype=float))

    @cached_property
    def log_determinant(self) -> float:
        return float(self._blend(lambda spread: spread.log_pivots).sum(dtype=float))

    def _blend(self, read: Callable[[LocalSpread], Array]) -> Array:
        maps = (read(spread)[spread.medium.grid.frame] for _, spread in self.parts)
        return blend(self.grid.shape, [window for window, _ in self.parts], maps)
