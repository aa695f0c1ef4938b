"""frame = A scene. Solvers, the check and the draws reach the data only through this class."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.errors import UsageError
from vbdeblur.linalg.cg import LinearMap, conjugate_gradients
from vbdeblur.linalg.grid import Grid, Reach, power, reach_of
from vbdeblur.operators.kernels import LOBES

if TYPE_CHECKING:
    from scipy import sparse

    from vbdeblur.operators.field import Field

# A stationary quadratic penalty P: from the Laplacian's spectrum on any grid to P's own.
Penalty = Callable[[Array], Array]
INNER_STEPS = 3  # of conjugate gradients in `solve`. The network gains nothing from more.
MAX_MATRIX_ENTRIES = 200_000_000  # 2.4 GB as a CSR array


class Operator(ABC):
    """A form gives the product, the adjoint, a crop and its matrix. It may override the rest with something faster.

    The data have `frame_shape`. The result has `output_shape`, and is the part `frame` of a scene that goes on past it.
    Solvers hold the scene as its spectrum on the periodic `grid`.
    """

    kernel: Array  # the picture of a point at the middle of the scene, in the scene's pixels
    field: Field | None = None  # such pictures all over the scene, where they differ
    scale = 1  # pixels of the scene to each of the data's, along a side
    gain = 1.0  # the data are this times A x: the result is divided by it
    density = 1.0  # values of the data to each pixel of the scene
    coarsens = False  # whether `coarsened` works
    _padding = (0, 1)

    def __init__(self, frame_shape: Shape, output_shape: Shape, kernel_shape: Shape, reach: Reach | None = None):
        self.frame_shape, self.output_shape, self.kernel_shape = frame_shape, output_shape, kernel_shape
        self.reach = reach_of(kernel_shape) if reach is None else list(reach)
        sides = list(zip(output_shape, self.reach, strict=True))
        self.scene_shape = tuple(before + n + after for n, (before, after) in sides)
        self.frame = tuple(slice(before, before + n) for n, (before, _) in sides)
        self._cache: dict[Any, Any] = {}

    @abstractmethod
    def apply(self, scene: Array) -> Array:
        """A x, in the precision of x."""

    @abstractmethod
    def apply_adjoint(self, frame: Array) -> Array:
        """Aᵀ y."""

    @abstractmethod
    def crop(self, region: Region) -> Operator:
        """The operator for those rows and columns of the data."""

    @abstractmethod
    def tosparse(self) -> sparse.csr_array:
        """The matrix, for images that are flattened in row-major order."""

    def coarsened(self, ratio: float, shape: Shape) -> Operator:
        """The same blur, for a scene and a frame of that `shape`, whose pixels are `ratio` times as wide."""
        raise NotImplementedError

    def confined(self, margins: Sequence[int]) -> Operator:
        """For a scene that need go on only this far past the frame, where that makes the product cheaper."""
        return self

    def lift(self, values: Array) -> Array:
        """A map over the data, such as their weights, as a map over the output."""
        return values

    def kernel_at(self, position: Sequence[float]) -> Array:
        """The picture of a point at that row and column of the output."""
        return self.field.kernel_at(position) if self.field else self.kernel

    @property
    def rms_kernel(self) -> Array:
        """A kernel whose power spectrum is the mean over the frame."""
        return self.field.rms_kernel if self.field else self.kernel

    @cached_property
    def flat_field(self) -> Array | float:
        """A·1, the picture of an even scene."""
        return self.apply(np.ones(self.scene_shape, np.float32))

    @property
    def empty_rows(self) -> Array | None:
        """The values that see nothing of the scene, if there are any."""
        return None

    def mtf2(self, grid: Grid) -> Array:
        """The squared modulation transfer function: the spectrum of AᵀA, on average over the frame."""
        return self.density * power(grid.transfer(self.rms_kernel))

    def unaliased(self, grid: Grid, penalty: Penalty) -> Array | float:
        """The share of `mtf2` that informs each frequency. Under sampling, the rest is lost among its aliases."""
        return 1.0

    def unaliased_kernel(self, penalty: Penalty) -> Array:
        """A kernel that would tell as much without aliasing, given the same `density` of data."""
        if self.scale == 1:
            return self.kernel
        shape = (*self.kernel_shape[:-2], *(n + 2 * LOBES * self.scale for n in self.kernel_shape[-2:]))
        grid = Grid(shape, (1,) * len(shape))
        return grid.lags(np.sqrt(self.mtf2(grid) * self.unaliased(grid, penalty) / self.density), shape)

    def padded(self, spare: int, multiple: int = 1) -> Self:
        """On a `Grid` with that much room. Transforms are kept by the copy, and so are freed with it."""
        other = copy.copy(self)
        other._padding, other._cache = (spare, multiple), {}
        return other

    @property
    def grid(self) -> Grid:
        return self._kept("grid", lambda: Grid(self.output_shape, self.kernel_shape, *self._padding, self.reach))

    def predict(self, spectrum: Array) -> Array:
        """A x, from the spectrum of x."""
        return self.apply(self.grid.inverse(spectrum, 1, self.grid.scene))

    def gather(self, frame: Array) -> Array:
        """The spectrum of Aᵀ y."""
        return self.grid.forward(self.apply_adjoint(frame), self.grid.scene)

    def preconditioner(self, penalty: Penalty) -> LinearMap:
        """Approximates (AᵀA + P)⁻¹, on spectra."""
        return (1 / (self._kept("mtf2", lambda: self.mtf2(self.grid)) + penalty(self.grid.laplacian))).__mul__

    def solver(self, penalties: Sequence[Penalty]) -> Callable[[Array], list[Array]]:
        """The regularised solve: from the spectrum of a gradient g to the image of (AᵀA + P)⁻¹ g, for each P."""
        grid, zero = self.grid, np.zeros(self.grid.laplacian.shape, np.complex64)
        systems = [(self._normal(1.0, penalty), self.preconditioner(penalty)) for penalty in penalties]
        return lambda gradient: [
            grid.inverse(conjugate_gradients(*system, zero, gradient, INNER_STEPS, 0, grid.dot).x) for system in systems
        ]

    def least_squares(self, values: Array, seen: Array, penalty: Penalty, steps: int, tolerance: float) -> Array:
        """The spectrum of the x that minimises ‖A x − y‖² + xᵀP x, over the values that are `seen`.

        The others hold a guess. `tolerance` is by how much it may miss that minimum, for each unknown.
        """
        grid, weights = self.grid, seen.astype(np.float32)
        start = grid.forward(grid.extend(self.lift(values)))
        if not steps:
            return start
        gradient = self.gather(weights * (values - self.predict(start))) - penalty(grid.laplacian) * start
        system = self._normal(weights, penalty), self.preconditioner(penalty)
        return conjugate_gradients(*system, start, gradient, steps, tolerance * grid.size, grid.dot).x

    def _normal(self, weights: Array | float, penalty: Penalty) -> LinearMap:
        """AᵀW A + P, on spectra."""
        stiffness = penalty(self.grid.laplacian)
        return lambda spectrum: self.gather(weights * self.predict(spectrum)) + stiffness * spectrum

    def _kept(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def _check_entries(self, per_row: int) -> None:
        rows, columns = math.prod(self.frame_shape), math.prod(self.scene_shape)
        if max(rows * per_row, columns) > MAX_MATRIX_ENTRIES:
            raise UsageError(
                f"the blur matrix would be {rows:,} × {columns:,} with {rows * per_row:,} entries, "
                f"above the limit of {MAX_MATRIX_ENTRIES:,}: use a smaller frame or PSF"
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}


def precision_of(image: Array) -> np.dtype:
    return np.dtype(np.float32 if image.dtype == np.float32 else float)
