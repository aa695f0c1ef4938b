"""The blur as a linear operator, from the scene to the frame: y = Σₖ hₖ ∗ (wₖ x).

The hₖ are the kernels at a grid of nodes, and the wₖ are hat functions that sum to 1. One kernel is one node.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.axes import describe_shape
from vbdeblur.core.threads import thread_map
from vbdeblur.errors import UsageError
from vbdeblur.linalg.grid import fft_workers, power
from vbdeblur.optics.field import as_field

MAX_MATRIX_ENTRIES = 200_000_000  # 2.4 GB as a CSR array


class Blur(LinearOperator):
    """frame = A scene, with both flattened in row-major order.

    `kernel` is one kernel, or a field of shape (rows, columns, height, width) whose nodes are evenly spaced from
    corner to corner of the frame, unless `nodes` gives their rows and their columns. A field's kernels are scaled to
    sum to 1. The scene goes on past the frame: it is longer by the kernel's length less one, on each axis.
    """

    def __init__(self, kernel: ArrayLike, frame_shape: Shape, nodes: Sequence[ArrayLike] | None = None) -> None:
        kernel, axes = np.asarray(kernel), len(frame_shape)
        is_field = (kernel.ndim, axes) == (4, 2)
        if not (is_field or kernel.ndim == axes) or min((*kernel.shape, *frame_shape), default=0) < 1:
            raise UsageError(f"a PSF of shape {kernel.shape} can't blur a frame of shape {tuple(frame_shape)}")
        dtype = np.dtype(np.float32 if kernel.dtype == np.float32 else float)
        self.kernels = (as_field(kernel) if is_field else kernel.reshape((1,) * axes + kernel.shape)).astype(dtype)
        self.frame_shape, self.kernel_shape = tuple(int(n) for n in frame_shape), kernel.shape[-axes:]
        self.scene_shape = tuple(n + k - 1 for n, k in zip(self.frame_shape, self.kernel_shape, strict=True))
        if math.prod(self.scene_shape) >= 2**53:
            raise UsageError(f"a frame of {describe_shape(self.frame_shape)} is past any computer's limit")
        counts = self.kernels.shape[:axes]
        even = [np.linspace(0, max(n - 1, 1), count) for n, count in zip(self.frame_shape, counts, strict=True)]
        self.nodes = tuple(np.asarray(places, float) for places in (even if nodes is None else nodes))
        if tuple(map(len, self.nodes)) != counts or any((np.diff(places) <= 0).any() for places in self.nodes):
            raise UsageError("a field needs one row for each row of kernels, and one column for each column, in order")
        super().__init__(dtype, (math.prod(self.frame_shape), math.prod(self.scene_shape)))

    @cached_property
    def varies(self) -> bool:
        """Whether the kernel differs from place to place."""
        return bool((self.kernels != self.kernels[(0,) * len(self.nodes)]).any())

    @property
    def reach(self) -> list[tuple[int, int]]:
        """How far the scene goes on before and after the frame, on each axis."""
        return reach(self.kernel_shape)

    @property
    def frame(self) -> Region:
        """The part of the scene that lies under the frame."""
        return tuple(slice(before, before + n) for (before, _), n in zip(self.reach, self.frame_shape, strict=True))

    @property
    def kernel(self) -> Array:
        """The kernel at the middle of the frame."""
        return self.kernel_at([(n - 1) / 2 for n in self.frame_shape])

    def kernel_at(self, position: Sequence[float]) -> Array:
        """The picture of a point at that row and column of the frame."""
        shares = (self._hats(axis, np.array([place]))[:, 0] for axis, place in enumerate(position))
        return reduce(lambda kernels, share: np.tensordot(share, kernels, 1), shares, self.kernels)

    def shares(self, weights: Array, origin: Shape) -> Array:
        """How much of `weights`, a plane that starts at that place in the frame, falls to each node's kernel."""
        down, across = (self._hats(axis, origin[axis] + np.arange(n)) for axis, n in enumerate(weights.shape))
        return down @ weights @ across.T

    def rms_kernel(self, areas: Array | None = None) -> Array:
        """A symmetric kernel that passes what the frame passes on average: for estimates from a whole spectrum.

        The nodes count by their `areas`, or by any other `shares`.
        """
        if not self.varies:
            return self.kernel
        if areas is None:
            areas = _outer([self._hats(axis, np.arange(n)).mean(1) for axis, n in enumerate(self.frame_shape)])
        shape = [2 * k for k in self.kernel_shape]
        passed = sum(
            areas[node] * power(fft.rfftn(self.kernels[node], shape)) for node in zip(*areas.nonzero(), strict=True)
        )
        kernel = fft.fftshift(fft.irfftn(np.sqrt(passed), shape))[
            *(slice(k - k // 2, 2 * k - k // 2) for k in self.kernel_shape)
        ]
        return kernel / kernel.sum()

    def crop(self, region: Region) -> Blur:
        """The operator for that part of the frame."""
        spans = [range(n)[part] for part, n in zip(region, self.frame_shape, strict=True)]
        if not self.varies:
            return Blur(self.kernel, tuple(map(len, spans)))
        nodes = [places - span.start for places, span in zip(self.nodes, spans, strict=True)]
        kept = [
            _around(places, -before, len(span) - 1 + after)
            for places, span, (before, after) in zip(nodes, spans, self.reach, strict=True)
        ]
        return Blur(self.kernels[*kept], tuple(map(len, spans)), [p[k] for p, k in zip(nodes, kept, strict=True)])

    def apply(self, scene: Array) -> Array:
        """A scene, for images that are not flattened."""
        frame = np.zeros(self.frame_shape, np.result_type(scene, self.dtype))
        parts = thread_map(lambda cell: cell.apply(scene[cell.scene]), self._cells)
        for cell, part in zip(self._cells, parts, strict=True):
            frame[cell.frame] += part
        return frame

    def apply_adjoint(self, frame: Array) -> Array:
        """Aᵀ frame, for images that are not flattened."""
        scene = np.zeros(self.scene_shape, np.result_type(frame, self.dtype))
        thread_map(lambda cell: np.copyto(scene[cell.scene], cell.apply_adjoint(frame[cell.frame])), self._cells)
        return scene

    @cached_property
    def flat_field(self) -> Array | float:
        """A·1, the picture of an even scene. Under a field it is not quite even, though each kernel sums to 1."""
        return self.apply(np.ones(self.scene_shape, self.dtype)) if self.varies else float(self.kernel.sum())

    def tosparse(self) -> sparse.csr_array:
        """The same operator as an explicit matrix, with one entry per frame pixel and non-zero kernel value."""
        axes = len(self.frame_shape)
        flipped = np.flip(self.kernels, tuple(range(axes, 2 * axes)))
        taps = np.nonzero(flipped.any(tuple(range(axes))))
        entries = self.shape[0] * len(taps[0])
        if max(entries, self.shape[1]) > MAX_MATRIX_ENTRIES:
            raise UsageError(
                f"the blur matrix would be {self.shape[0]:,} × {self.shape[1]:,} with {entries:,} entries, "
                f"above the limit of {MAX_MATRIX_ENTRIES:,}: use a smaller frame or PSF"
            )
        values = flipped[(slice(None),) * axes + taps]
        for axis, (n, offsets) in enumerate(zip(self.frame_shape, taps, strict=True)):
            hats = self._scene_hats(axis)[:, np.add.outer(np.arange(n), offsets)]
            values = np.moveaxis(np.einsum("kit,k...t->i...t", hats, np.moveaxis(values, axis, 0)), 0, axis)
        places = np.arange(self.shape[1], dtype=np.int32).reshape(self.scene_shape)
        columns = np.add.outer(places[*map(slice, self.frame_shape)].ravel(), places[taps]).ravel()
        starts = np.arange(self.shape[0] + 1, dtype=np.int32) * len(taps[0])
        matrix = sparse.csr_array((values.ravel(), columns, starts), shape=self.shape)
        matrix.eliminate_zeros()
        return matrix

    def _matvec(self, scene: Array) -> Array:
        return self.apply(np.asarray(scene).reshape(self.scene_shape)).ravel()

    def _rmatvec(self, frame: Array) -> Array:
        return self.apply_adjoint(np.asarray(frame).reshape(self.frame_shape)).ravel()

    def _hats(self, axis: int, positions: Array) -> Array:
        """Each node's share (rows) in the kernel at each position (columns)."""
        return hats(self.nodes[axis], positions).astype(self.dtype)

    def _scene_hats(self, axis: int) -> Array:
        return self._hats(axis, np.arange(self.scene_shape[axis]) - self.reach[axis][0])

    @cached_property
    def _cells(self) -> list[_Cell]:
        """Between neighbouring nodes only their kernels act, so the cost does not grow with their number."""
        return [_Cell.of(spans, self.kernels) for spans in product(*map(self._spans, range(len(self.nodes))))]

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
    def of(cls, spans: Sequence[_Span], kernels: Array) -> _Cell:
        scene, frame, kept, shape, nodes, hats = zip(*(vars(span).values() for span in spans), strict=True)
        corners = kernels[nodes].reshape(-1, *kernels.shape[len(spans) :])
        weights = (
            np.array([_outer(lines) for lines in product(*hats)])
            if len(corners) > 1
            else np.ones_like(corners, shape=(1,) * corners.ndim)
        )
        return cls(scene, frame, kept, shape, weights, fft.rfftn(corners, shape))

    def apply(self, scene: Array) -> Array:
        workers = fft_workers(math.prod(self.shape))
        spectra = fft.rfftn(self.hats * scene, self.shape, workers=workers)
        spectra *= self.transfers
        return fft.irfftn(spectra.sum(0), self.shape, workers=workers)[self.kept]

    def apply_adjoint(self, frame: Array) -> Array:
        workers, padded = fft_workers(math.prod(self.shape)), np.zeros(self.shape, np.result_type(frame, self.hats))
        padded[self.kept] = frame
        parts = fft.irfftn(self.transfers.conj() * fft.rfftn(padded, workers=workers), self.shape, workers=workers)
        return (self.hats * parts[:, *(slice(part.stop - part.start) for part in self.scene)]).sum(0)


def reach(kernel_shape: Shape) -> list[tuple[int, int]]:
    return [((k - 1) // 2, k // 2) for k in kernel_shape]


def _outer(lines: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, lines)


def _around(nodes: Array, first: float, last: float) -> slice:
    """The nodes that have a share in the kernels from `first` to `last`."""
    return slice(max(0, int(np.searchsorted(nodes, first, "right")) - 1), int(np.searchsorted(nodes, last)) + 1)


def hats(nodes: Array, places: Array) -> Array:
    """Each node's share (rows) at each place (columns), in linear interpolation."""
    return np.array([np.interp(places, nodes, peak) for peak in np.eye(len(nodes))])
