"""A user's own operator. Its products are used as they are; its pictures of a few points stand in for its spectrum."""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage, sparse

from vbdeblur.core.arrays import Array, Region, Shape, relative, resolved, shape_of
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import UsageError
from vbdeblur.operators.base import Operator, precision_of
from vbdeblur.operators.field import Field
from vbdeblur.operators.kernels import trimmed

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

PROBES = 36  # points whose pictures are taken
HARDLY_SEEN = 0.25  # of its light: a corner of the frame records this much of a point
ROUNDING = 1e-5  # of a product's peak: less may be the FFT's rounding error


class Matrix(Operator):
    """`matrix` over its `gain`, so that an even scene keeps about its level. `frame` is where the data lie in it."""

    def __init__(self, matrix: Any, scene_shape: Shape, frame: Region, field: Field, gain: float) -> None:
        reach = [(part.start, n - part.stop) for part, n in zip(frame, scene_shape, strict=True)]
        super().__init__(shape_of(frame), shape_of(frame), field.kernel_shape, reach)
        self.matrix, self.field, self.gain, self.kernel = matrix, field, gain, field.rms_kernel

    @classmethod
    def of(cls, matrix: LinearOperator | sparse.sparray, frame_shape: Shape) -> Matrix:
        """Refuses one that doesn't fit the frame, or is not a blur."""
        if np.dtype(matrix.dtype).kind not in "buif":
            raise UsageError(f"the operator must be real, not {matrix.dtype}")
        if matrix.shape[0] != math.prod(frame_shape):
            raise UsageError(
                f"the operator gives {matrix.shape[0]:,} values, and a frame of {describe_shape(frame_shape)} "
                f"has {math.prod(frame_shape):,}"
            )
        matrix = sparse.csr_array(matrix, dtype=float) if sparse.issparse(matrix) else matrix
        flat = _checked_product(matrix)
        scene_shape, frame = _layout(matrix, frame_shape)
        gain = float(np.median(flat[abs(flat) > ROUNDING * abs(flat).max()]))
        return cls(matrix, scene_shape, frame, _probed(matrix, scene_shape, frame_shape, flat), gain)

    def apply(self, scene: Array) -> Array:
        return (self.matrix @ scene.ravel() / self.gain).reshape(self.frame_shape).astype(precision_of(scene))

    def apply_adjoint(self, frame: Array) -> Array:
        return (self.matrix.T @ frame.ravel() / self.gain).reshape(self.scene_shape).astype(precision_of(frame))

    def lift(self, values: Array) -> Array:
        """Its back-projection, since the operator may move the picture. What is hardly seen fades to zero."""
        seen = self._kept("seen", lambda: self.apply_adjoint(np.ones(self.frame_shape, np.float32))[self.frame])
        lifted = self.apply_adjoint(values.astype(np.float32))[self.frame] / seen.clip(HARDLY_SEEN)
        return lifted.clip(min(values.min(), 0), max(values.max(), 0))

    @property
    def empty_rows(self) -> Array | None:
        empty = abs(np.asarray(self.flat_field)) < ROUNDING
        return empty if empty.any() else None

    def crop(self, region: Region) -> Matrix:
        """Its scene is the box that holds all that those pixels see, wherever that is."""
        region, assured = resolved(region, self.frame_shape), self.field
        assert assured
        if shape_of(region) == self.frame_shape:
            return self
        rows = _indices(self.frame_shape, region)
        probe = np.zeros(math.prod(self.frame_shape))
        probe[rows] = 1 + np.random.default_rng(0).random(len(rows))  # uneven, so that nothing cancels
        seen = abs(self.apply_adjoint(probe.reshape(self.frame_shape)))
        under = tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(region, self.frame, strict=True))
        seen[under] = seen.max() + 1
        (box,) = ndimage.find_objects((seen > ROUNDING * seen.max()).astype(np.int8))
        nodes = [at - part.start for at, part in zip(assured.nodes, region, strict=True)]
        field = Field(assured.kernels, shape_of(region), nodes)
        part = _submatrix(self.matrix, rows, _indices(self.scene_shape, box))
        return Matrix(part, shape_of(box), relative(under, box), field, self.gain)

    def tosparse(self) -> sparse.csr_array:
        if sparse.issparse(self.matrix):
            return self.matrix / self.gain
        self._check_entries(math.prod(self.scene_shape))
        columns = np.array([self.matrix @ point for point in np.eye(math.prod(self.scene_shape))]) / self.gain
        return sparse.csr_array(columns.T * (abs(columns.T) > ROUNDING**2 * abs(columns).max()))


def _checked_product(matrix: Any) -> Array:
    """A·1, once a product each way has shown that the operator can be used."""
    rng = np.random.default_rng(0)
    frame, scene = (rng.random(n) for n in matrix.shape)
    try:
        there, back, flat = matrix @ scene, matrix.T @ frame, matrix @ np.ones(len(scene))
    except NotImplementedError:
        raise UsageError("the operator has no adjoint: give it an rmatvec") from None
    if not (np.isfinite(there).all() and np.isfinite(back).all()):
        raise UsageError("the operator gives values that are not finite")
    frame, scene = frame - 0.5, scene - 0.5
    there, back = matrix @ scene, matrix.T @ frame
    if abs(frame @ there - back @ scene) > 100 * ROUNDING * np.linalg.norm(there):
        raise UsageError("the operator's rmatvec is not the adjoint of its matvec")
    if not np.median(flat[flat != 0] if flat.any() else 0) > 1e-3 * there.std():
        raise UsageError("the operator makes an even scene dark, so it is no blur: see vbdeblur.gaussian_posterior")
    return np.asarray(flat)


def _layout(matrix: Any, frame_shape: Shape) -> tuple[Shape, Region]:
    """The scene's shape, and where the frame lies in it. A matrix doesn't say, so it is in the middle."""
    if hasattr(matrix, "scene_shape") and hasattr(matrix, "frame"):
        scene_shape = tuple(map(int, matrix.scene_shape))
        if len(matrix.frame) == len(scene_shape) and math.prod(scene_shape) == matrix.shape[1]:
            frame = resolved(matrix.frame, scene_shape)
            if shape_of(frame) == frame_shape:
                return scene_shape, frame
        raise UsageError(f"the operator's scene_shape and frame don't fit a frame of {describe_shape(frame_shape)}")
    shapes = _shapes(matrix.shape[1], frame_shape)
    if not shapes:
        raise UsageError(
            f"the operator takes {matrix.shape[1]:,} values, which are no scene that holds a frame of "
            f"{describe_shape(frame_shape)}: give it the attributes scene_shape and frame"
        )
    seen = matrix.T @ np.ones(matrix.shape[0]), matrix.T @ np.indices(frame_shape).sum(0).ravel().astype(float)

    def roughness(shape: Shape) -> float:
        """What a smooth frame sees is smooth, if the scene's rows are of the right length."""
        return sum(float(np.square(np.diff(image.reshape(shape), axis=0)).mean()) for image in seen)

    scene_shape = min(shapes, key=roughness)
    return scene_shape, tuple(
        slice((m - n) // 2, (m - n) // 2 + n) for m, n in zip(scene_shape, frame_shape, strict=True)
    )


def _shapes(size: int, least: Shape) -> list[Shape]:
    """Of that size, and no shorter on any axis."""
    if len(least) == 1:
        return [(size,)] * (size >= least[0])
    firsts = (n for n in range(least[0], size // math.prod(least[1:]) + 1) if size % n == 0)
    return [(n, *rest) for n in firsts for rest in _shapes(size // n, least[1:])]


def _probed(matrix: Any, scene_shape: Shape, frame_shape: Shape, flat: Array) -> Field:
    """What pixels on an uneven grid see of the scene, each about its own centroid, so that a warp is not blur."""
    rng, count = np.random.default_rng(0), round(PROBES ** (1 / len(frame_shape)))
    nodes = [
        np.unique(((np.arange(count) + rng.uniform(0.2, 0.8, count)) * n / count).astype(int)) for n in frame_shape
    ]
    lit, kernels = np.flatnonzero(flat > ROUNDING * flat.max()), []
    for place in product(*nodes):
        point = np.zeros(len(flat))
        point[lit[min(np.searchsorted(lit, np.ravel_multi_index(place, frame_shape)), len(lit) - 1)]] = 1
        seen = np.flip((matrix.T @ point).reshape(scene_shape))
        centre = np.round(ndimage.center_of_mass(abs(seen))).astype(int)
        (box,) = ndimage.find_objects((abs(seen) > ROUNDING * abs(seen).max()).astype(np.int8))
        sides = [(at - part.start, part.stop - 1 - at) for at, part in zip(centre, box, strict=True)]
        kernels.append(trimmed(np.pad(seen[box], [(max(side) - side[0], max(side) - side[1]) for side in sides])))
    shape = np.max([kernel.shape for kernel in kernels], 0)
    padded = [
        np.pad(kernel, [((m - n) // 2,) * 2 for m, n in zip(shape, kernel.shape, strict=True)]) for kernel in kernels
    ]
    return Field(np.reshape(padded, (*map(len, nodes), *shape)), frame_shape, [at.astype(float) for at in nodes])


def _indices(shape: Shape, region: Region) -> Array:
    return np.ravel_multi_index(tuple(np.mgrid[region]), shape).ravel()


def _submatrix(matrix: Any, rows: Array, columns: Array) -> Any:
    if sparse.issparse(matrix):
        return matrix[rows][:, columns]
    from scipy.sparse.linalg import aslinearoperator

    def selection(indices: Array, size: int) -> LinearOperator:
        return aslinearoperator(sparse.eye_array(size, format="csr")[indices])

    return selection(rows, matrix.shape[0]) @ matrix @ selection(columns, matrix.shape[1]).T
