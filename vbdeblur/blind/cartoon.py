"""One crop at one scale, explained as a blurred cartoon: flat areas between sharp edges."""

from __future__ import annotations

import numpy as np

from vbdeblur.blind.regions import Crop
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.differences import differences, differences_adjoint
from vbdeblur.linalg.grid import Grid, power


class Cartoon:
    def __init__(self, crop: Crop, kernel_shape: Shape) -> None:
        self.grid = grid = Grid(crop.values.shape, kernel_shape, 8)
        self.values = grid.extend(crop.values)
        self.seen = seen = grid.embed(crop.usable)
        self.usable = seen & np.roll(seen, -1, 0) & np.roll(seen, -1, 1)
        self.gradients = differences(self.values, 1)

    def normal_equations(self, transfer: Array, edge_cost: float) -> tuple[Array, Array]:
        """Spectra of the Hessian and the descent, in the kernel, of the misfit between gradients.

        The Hessian also counts pixels that weren't seen. That shortens the step without moving its fixed point.
        """
        grid = self.grid
        curvature = downhill = np.zeros((), np.float32)
        for edge, observed in zip(self._edges(transfer, edge_cost), self.gradients, strict=True):
            spectrum = grid.forward(edge)
            residual = self.usable * (observed - grid.inverse(transfer * spectrum))
            curvature, downhill = curvature + power(spectrum), downhill + spectrum.conj() * grid.forward(residual)
        return curvature, downhill

    def _edges(self, transfer: Array, edge_cost: float) -> Array:
        """Minimise ‖k ∗ x − y‖² + edge_cost ‖∇x‖₀ by half-quadratic splitting, and return ∇x."""
        grid, passed = self.grid, power(transfer)
        data, coupling = transfer.conj() * grid.forward(self.values), 0.8 * edge_cost
        scene = data * (1 / (passed + coupling * grid.laplacian))
        while True:
            edges = differences(grid.inverse(scene), 1)
            edges *= edges[0] ** 2 + edges[1] ** 2 > edge_cost / coupling
            if coupling > 10 / 3:
                break
            scene = data + coupling * grid.forward(differences_adjoint(edges, 1))
            scene *= 1 / (passed + coupling * grid.laplacian)
            coupling *= 3
        # The scene goes on where the camera saw nothing: its guessed blur there is the next round's data.
        self.values = np.where(self.seen, self.values, grid.inverse(transfer * scene))
        return edges
