"""A spatially varying blur: y = Σₖ hₖ ∗ (wₖ x).

The hₖ are the kernels at a grid of nodes, and the wₖ are hat functions that sum to 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array, Region, Shape, resolved, shape_of
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.cg import LinearMap
from vbdeblur.linalg.grid import Grid, fft_workers
from vbdeblur.operators.base import Operator, Penalty, precision_of
from vbdeblur.operators.convolution import Convolution
from vbdeblur.operators.kernels import on_coarser_grid, root_mean_square
from vbdeblur.operators.windows import Window, change_per_pixel, windows

if TYPE_CHECKING:
    from scipy import sparse

WINDOW = 128  # pixels a side, at least, of a local filter: its tails must fit
UNRECOGNISABLE = 2  # a relative change of the kernel; two that have nothing in common differ by √2


def blur_operator(kernels: Array, frame_shape: Shape, nodes: Sequence[Array] | None = None) -> Operator:
    """Of one kernel, or of a field, whose first half of the axes run over its nodes."""
    axes = len(frame_shape)
    first = kernels[(0,) * (kernels.ndim - axes)]
    return Convolution(first, frame_shape) if (kernels == first).all() else Field(kernels, frame_shape, nodes)


class Field(Operator):
    """`nodes` are the kernels' rows and columns in the frame. By default they run evenly from corner to corner."""

    coarsens = True

    def __init__(self, kernels: Array, frame_shape: Shape, nodes: Sequence[Array] | None = None) -> None:
        super().__init__(frame_shape, frame_shape, kernels.shape[len(frame_shape) :])
        even = (np.linspace(0, max(n - 1, 1), count) for n, count in zip(frame_shape, kernels.shape, strict=False))
        self.kernels, self.nodes = kernels, tuple(even if nodes is None else nodes)
        self.kernel = self.kernel_at([(n - 1) / 2 for n in frame_shape])

    @property
    def field(self) -> Field:  # type: ignore[override]
        return self

    def kernel_at(self, position: Sequence[float]) -> Array:
        shares = (self._hats(axis, np.array([place]))[:, 0] for axis, place in enumerate(position))
        return reduce(lambda kernels, share: np.tensordot(share, kernels, 1), shares, self.kernels)

    def shares(self, weights: Array, origin: Shape) -> Array:
        """How much of `weights`, a plane that starts at that place in the frame, falls to each node's kernel."""
        down, across = (self._hats(axis, origin[axis] + np.arange(n)) for axis, n in enumerate(weights.shape))
        return down @ weights @ across.T

    def weighted_kernel(self, shares: Array) -> Array:
        """As `rms_kernel`, with the nodes counted by those `shares`."""
        return root_mean_square(self.kernels.reshape(-1, *self.kernel_shape), shares.ravel(), self.kernel_shape)

    @cached_property
    def rms_kernel(self) -> Array:
        areas = [self._hats(axis, np.arange(n)).mean(1) for axis, n in enumerate(self.frame_shape)]
        return self.weighted_kernel(_outer(areas))

    def apply(self, scene: Array) -> Array:
        frame = np.zeros(self.frame_shape, precision_of(scene))
        cells = self._cells(frame.dtype)
        for cell, part in zip(cells, thread_map(lambda cell: cell.apply(scene[cell.scene]), cells), strict=True):
            frame[cell.frame] += part
        return frame

    def apply_adjoint(self, frame: Array) -> Array:
        scene = np.zeros(self.scene_shape, precision_of(frame))
        cells = self._cells(scene.dtype)
        thread_map(lambda cell: np.copyto(scene[cell.scene], cell.apply_adjoint(frame[cell.frame])), cells)
        return scene

    def crop(self, region: Region) -> Operator:
        region = resolved(region, self.frame_shape)
        nodes, shape = [places - span.start for places, span in zip(self.nodes, region, strict=True)], shape_of(region)
        sides = zip(nodes, shape, self.reach, strict=True)
        kept = [_around(places, -before, n - 1 + after) for places, n, (before, after) in sides]
        return blur_operator(self.kernels[*kept], shape, [p[k] for p, k in zip(nodes, kept, strict=True)])

    def coarsened(self, ratio: float, shape: Shape) -> Field:
        return Field(on_coarser_grid(self.kernels, ratio), shape, [(at + 0.5) / ratio - 0.5 for at in self.nodes])

    def over(self, grid: Grid) -> Field:
        """With the whole of the grid for its frame."""
        return Field(
            self.kernels, grid.shape, [at + part.start for at, part in zip(self.nodes, grid.frame, strict=True)]
        )

    def tosparse(self) -> sparse.csr_array:
        """It has an entry for each pixel of the frame and each place where some kernel is not zero."""
        from scipy import sparse  # slow to import

        axes, rows, size = len(self.frame_shape), math.prod(self.frame_shape), math.prod(self.scene_shape)
        flipped = np.flip(self.kernels, tuple(range(axes, 2 * axes)))
        taps = np.nonzero(flipped.any(tuple(range(axes))))
        self._check_entries(len(taps[0]))
        values = flipped[(slice(None),) * axes + taps]
        for axis, (n, offsets) in enumerate(zip(self.frame_shape, taps, strict=True)):
            hats = self._scene_hats(axis)[:, np.add.outer(np.arange(n), offsets)]
            values = np.moveaxis(np.einsum("kit,k...t->i...t", hats, np.moveaxis(values, axis, 0)), 0, axis)
        places = np.arange(size, dtype=np.int32).reshape(self.scene_shape)
        columns = np.add.outer(places[*map(slice, self.frame_shape)].ravel(), places[taps]).ravel()
        starts = np.arange(rows + 1, dtype=np.int32) * len(taps[0])
        matrix = sparse.csr_array((values.ravel(), columns, starts), shape=(rows, size))
        matrix.eliminate_zeros()
        return matrix

    def preconditioner(self, penalty: Penalty) -> LinearMap:
        filters = self._local_filters([penalty])
        return lambda spectrum: self.grid.forward(filters(spectrum)[0])

    def solver(self, penalties: Sequence[Penalty]) -> Callable[[Array], list[Array]]:
        """Local filters do, unless the kernel changes out of recognition within one of them."""

        if max(change_per_pixel(self)) * WINDOW > UNRECOGNISABLE:
            return super().solver(penalties)
        return self._local_filters(penalties)

    def _local_filters(self, penalties: Sequence[Penalty]) -> Callable[[Array], list[Array]]:
        """Each window's stationary inverse, weighted on both sides so that their sum stays symmetric."""
        parts = self._kept("windows", self._windows)
        inverses = [[1 / (mtf2 + penalty(grid.laplacian)) for penalty in penalties] for _, _, grid, mtf2 in parts]

        def filtered(spectrum: Array) -> list[Array]:
            image = self.grid.inverse(spectrum)

            def local(index: int) -> list[Array]:
                window, root, grid, _ = parts[index]
                own = grid.forward(root * image[window.region], grid.frame)
                return [root * grid.inverse(own, inverse, grid.frame) for inverse in inverses[index]]

            results = [np.zeros_like(image) for _ in penalties]
            for (window, *_), found in zip(parts, thread_map(local, range(len(parts))), strict=True):
                for result, part in zip(results, found, strict=True):
                    result[window.region] += part
            return results

        return filtered

    def _windows(self) -> list[tuple[Window, Array, Grid, Array]]:
        """Each takes the mean |H|² of its kernels: the middle one's zeros would be amplified where others have none."""
        everywhere = self.over(self.grid)

        def described(window: Window) -> tuple[Window, Array, Grid, Array]:
            grid = Grid(shape_of(window.region), (1, 1))
            return window, np.sqrt(window.share), grid, everywhere.crop(window.region).mtf2(grid)

        return thread_map(described, windows(everywhere, WINDOW))

    def _hats(self, axis: int, positions: Array) -> Array:
        return hats(self.nodes[axis], positions).astype(precision_of(self.kernels))

    def _scene_hats(self, axis: int) -> Array:
        return self._hats(axis, np.arange(self.scene_shape[axis]) - self.reach[axis][0])

    def _cells(self, dtype: np.dtype) -> list[_Cell]:
        """Between neighbouring nodes only their kernels act, so the cost does not grow with their number."""

        def cells() -> list[_Cell]:
            spans = product(*map(self._spans, range(len(self.nodes))))
            return thread_map(lambda own: _Cell.of(own, self.kernels, dtype), spans)

        return self._kept(("cells", dtype), cells)

    def _spans(self, axis: int) -> list[_Span]:
        n, k, hats = self.frame_shape[axis], self.kernel_shape[axis], self._scene_hats(axis)
        cuts = np.ceil(self.nodes[axis][1:-1] + self.reach[axis][0]).astype(int).clip(0, n + k - 1)
        spans = []
        for node, (start, stop) in enumerate(pairwise([0, *cuts.tolist(), n + k - 1])):
            if start < stop:
                frame, nodes = slice(max(0, start - k + 1), min(n, stop)), slice(node, node + 2)
                kept = slice(frame.start + k - 1 - start, frame.stop + k - 1 - start)
                length = fft.next_fast_len(max(kept.stop, stop - start + k - 1 - kept.start, k), True)
                spans.append(_Span(slice(start, stop), frame, kept, length, nodes, hats[nodes, start:stop]))
        return spans


@dataclass(frozen=True)
class _Span:
    """One axis of a cell."""

    scene: slice
    frame: slice  # where its light lands
    kept: slice  # the same, in its full convolution
    length: int  # of a circular convolution that is right there
    nodes: slice
    hats: Array


@dataclass(frozen=True)
class _Cell:
    """The part of the scene between neighbouring nodes. `hats` and `transfers` have one entry for each corner."""

    scene: Region
    frame: Region
    kept: Region
    shape: Shape
    hats: Array
    transfers: Array

    @classmethod
    def of(cls, spans: Sequence[_Span], kernels: Array, dtype: np.dtype) -> _Cell:
        scene, frame, kept, shape, nodes, hats = zip(*(vars(span).values() for span in spans), strict=True)
        corners = kernels[nodes].reshape(-1, *kernels.shape[len(spans) :]).astype(dtype)
        weights = np.array([_outer(lines) for lines in product(*(each.astype(dtype) for each in hats))])
        return cls(scene, frame, kept, shape, weights, fft.rfftn(corners, shape))

    def apply(self, scene: Array) -> Array:
        workers = fft_workers(math.prod(self.shape))
        spectra = fft.rfftn(self.hats * scene, self.shape, workers=workers)
        spectra *= self.transfers
        return fft.irfftn(spectra.sum(0), self.shape, workers=workers)[self.kept]

    def apply_adjoint(self, frame: Array) -> Array:
        workers, padded = fft_workers(math.prod(self.shape)), np.zeros(self.shape, self.hats.dtype)
        padded[self.kept] = frame
        parts = fft.irfftn(self.transfers.conj() * fft.rfftn(padded, workers=workers), self.shape, workers=workers)
        return (self.hats * parts[:, *map(slice, shape_of(self.scene))]).sum(0)


def hats(nodes: Array, places: Array) -> Array:
    """Each node's share (rows) at each place (columns), in linear interpolation."""
    return np.array([np.interp(places, nodes, peak) for peak in np.eye(len(nodes))])


def _outer(lines: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, lines)


def _around(nodes: Array, first: float, last: float) -> slice:
    """The nodes that have a share in the kernels from `first` to `last`."""
    return slice(max(0, int(np.searchsorted(nodes, first, "right")) - 1), int(np.searchsorted(nodes, last)) + 1)
