"""A free-form kernel from edges: explain a crop as a blurred cartoon, then fit the kernel to that cartoon, and repeat.

The evidence climbs to the nearest peak. This can leap, since an edge shows the whole of a kernel's profile at once.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.pyramid import Crop, smooth
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.differences import differences, differences_adjoint
from vbdeblur.linalg.grid import Grid, power

ANTIALIAS = 0.45  # it keeps fine texture from passing for sharp edges
MOMENTUM = 0.5
NOISE_COST = 3  # an edge costs at least this many times the noise's variance, or noise would pass for edges


def outline(kernel: Array, crop: Crop, edge_cost: float, faint: float, rounds: int) -> Array:
    """The kernel's rough shape, from strong edges alone. Parts under `faint` times its peak are dropped."""
    cartoon = LatentImage(crop, kernel.shape, ANTIALIAS)
    grid, ahead = cartoon.grid, kernel
    for _ in range(rounds):
        transfer = grid.transfer(ahead)
        curvature, downhill = cartoon.normal_equations(transfer, edge_cost)
        penalty = grid.mean(curvature) * (0.1 + 0.05 * grid.laplacian + 0.1 * _edge_variance(grid, transfer))
        better = kernels.descend(ahead, grid, curvature + penalty, downhill - penalty * transfer, 15)
        last, kernel = kernel, kernels.despeckle(better, faint)
        ahead = (kernel + MOMENTUM * (kernel - last)).clip(0)
        ahead /= ahead.sum()
    return kernel


def detail(kernel: Array, crop: Crop, noise: float, rounds: int) -> Array:
    """Let ever fainter edges have their say, down to what the `noise` variance allows."""
    cartoon = LatentImage(crop, kernel.shape, 0)
    grid = cartoon.grid
    laplacian = grid.laplacian
    rings, tilt = (5 * np.sqrt(laplacian)).astype(int), (laplacian + 0.05) ** -0.1
    for edge_cost in (max(0.002, NOISE_COST * noise) * np.geomspace(4, 1, rounds)).tolist():
        transfer = grid.transfer(kernel)
        curvature, downhill = cartoon.normal_equations(transfer, edge_cost)
        # What the cartoon leaves out is texture, blurred by the same kernel. So the misfit says most near its zeros.
        scatter = power(transfer) + 0.01 + 5 * noise * laplacian
        typical = np.bincount(rings.ravel(), scatter.ravel()) / np.bincount(rings.ravel()).clip(1)
        weight = tilt * typical.astype(np.float32)[rings] / scatter
        penalty = tilt * grid.mean(curvature) * (0.01 * laplacian**2 + 0.05 * _edge_variance(grid, transfer))
        kernel = kernels.descend(kernel, grid, weight * curvature + penalty, weight * downhill - penalty * transfer, 30)
        kernel = kernels.despeckle(kernel, 0.04)
    return kernels.thin(kernel)


def _edge_variance(grid: Grid, transfer: Array) -> Array:
    """The shape of the edges' posterior variance. Without that term, no blur at all fits best."""
    return grid.laplacian / (20 * power(transfer) + grid.laplacian)


class LatentImage:
    """Flat areas between sharp edges."""

    def __init__(self, crop: Crop, kernel_shape: Shape, antialias: float) -> None:
        self.grid = grid = Grid(crop.values.shape, kernel_shape, 8)
        self.values = grid.extend(ndimage.gaussian_filter(crop.values, antialias))
        self.seen = grid.embed(crop.seen & ~crop.clipped)
        self.floor = np.where(grid.embed(crop.clipped), self.values, -np.inf)
        usable = grid.embed(crop.usable)
        self.usable = usable & np.roll(usable, -1, 0) & np.roll(usable, -1, 1)
        self.slope_squared = grid.extend(crop.slope) ** 2
        self.gradients = differences(self.values, 1)
        self.neighbourhood = max(9, max(kernel_shape) // 2)

    def normal_equations(self, transfer: Array, edge_cost: float) -> tuple[Array, Array]:
        """Nuisance of the Hessian and the descent, in the kernel, of the misfit between gradients.

        The Hessian also counts pixels that weren't seen. That shortens the step without moving its fixed point.
        """
        grid, edges = self.grid, self._edges(transfer, edge_cost)
        spectra = [grid.forward(edge) for edge in edges]
        residuals = self.usable * (self.gradients - [grid.inverse(spectrum, transfer) for spectrum in spectra])
        # Places that fit badly, such as lamps and things that moved, count for less.
        misfit = smooth((residuals[0] ** 2 + residuals[1] ** 2) / self.slope_squared, self.neighbourhood).clip(0)
        weights = 1 / (self.slope_squared * (1 + misfit / (misfit.mean() + 1e-20)))
        curvature = sum(power(grid.forward(edge)) for edge in edges * np.sqrt(weights))
        downhill = sum(a.conj() * grid.forward(b) for a, b in zip(spectra, residuals * weights, strict=True))
        return np.asarray(curvature), np.asarray(downhill)

    def _edges(self, transfer: Array, edge_cost: float) -> Array:
        """Minimise ‖k ∗ x − y‖² + edge_cost ‖∇x‖₀ by half-quadratic splitting, and return ∇x."""
        grid, passed = self.grid, power(transfer)
        data, coupling = transfer.conj() * grid.forward(self.values), 0.8 * edge_cost
        scene = data * (1 / (passed + coupling * grid.laplacian))
        while True:
            edges = differences(grid.inverse(scene), 1)
            edges *= edges[0] ** 2 + edges[1] ** 2 > edge_cost / coupling * self.slope_squared
            if coupling > 10 / 3:
                break
            scene = data + coupling * grid.forward(differences_adjoint(edges, 1))
            scene *= 1 / (passed + coupling * grid.laplacian)
            coupling *= 3
        # The scene goes on where the camera saw nothing, or only a bound: its guessed blur is the next round's data.
        self.values = np.where(self.seen, self.values, np.maximum(grid.inverse(scene, transfer), self.floor))
        return edges
