"""`Blur`: the operator as users meet it, a SciPy `LinearOperator`. That is slow to import, so solvers do without."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import UsageError
from vbdeblur.operators.base import Operator, precision_of
from vbdeblur.operators.convolution import Convolution
from vbdeblur.operators.field import Field, blur_operator
from vbdeblur.operators.matrix import Matrix
from vbdeblur.optics.field import as_field
from vbdeblur.optics.measured import as_kernel
from vbdeblur.optics.psf import PSF


class Blur(LinearOperator):
    """frame = A scene, with both flattened in row-major order.

    `kernel` is one kernel, or a field of shape (rows, columns, height, width) whose nodes are evenly spaced from
    corner to corner of the frame, unless `nodes` gives their rows and their columns. A field's kernels are scaled to
    sum to 1. The scene goes on past the frame: it is longer by the kernel's length less one, on each axis.
    """

    def __init__(self, kernel: ArrayLike | Operator, frame_shape: Shape, nodes: Sequence[ArrayLike] | None = None):
        self.operator = own = (
            kernel if isinstance(kernel, Operator) else _checked(np.asarray(kernel), frame_shape, nodes)
        )
        self.frame_shape, self.scene_shape, self.frame = own.frame_shape, own.scene_shape, own.frame
        self.kernel, self.kernel_shape, self.reach = own.kernel, own.kernel_shape, own.reach
        if math.prod(self.scene_shape) >= 2**53:
            raise UsageError(f"a frame of {describe_shape(self.frame_shape)} is past any computer's limit")
        super().__init__(precision_of(own.kernel), (math.prod(self.frame_shape), math.prod(self.scene_shape)))

    def apply(self, scene: Array) -> Array:
        """A scene, for images that are not flattened."""
        return self.operator.apply(scene.astype(np.result_type(scene, self.dtype), copy=False))

    def apply_adjoint(self, frame: Array) -> Array:
        """Aᵀ frame, for images that are not flattened."""
        return self.operator.apply_adjoint(frame.astype(np.result_type(frame, self.dtype), copy=False))

    def kernel_at(self, position: Sequence[float]) -> Array:
        """The picture of a point at that row and column of the frame."""
        return self.operator.kernel_at(position)

    def shares(self, weights: Array, origin: Shape) -> Array:
        """How much of `weights`, a plane that starts at that place in the frame, falls to each node's kernel."""
        field = self.operator.field
        return field.shares(weights, origin) if field else weights.sum(keepdims=True)

    def rms_kernel(self, areas: Array | None = None) -> Array:
        """A kernel whose power spectrum is the mean of the frame's. The nodes count by their areas, or by `shares`."""
        field = self.operator.field
        return field.weighted_kernel(areas) if field and areas is not None else self.operator.rms_kernel

    def crop(self, region: Region) -> Blur:
        """The operator for that part of the frame."""
        part = self.operator.crop(region)
        return Blur(part, part.frame_shape)

    def tosparse(self) -> sparse.csr_array:
        return self.operator.tosparse()

    def _matvec(self, scene: Array) -> Array:
        return self.apply(np.asarray(scene).reshape(self.scene_shape)).ravel()

    def _rmatvec(self, frame: Array) -> Array:
        return self.apply_adjoint(np.asarray(frame).reshape(self.frame_shape)).ravel()


def psf_of_operator(given: LinearOperator | sparse.sparray, volume: Shape) -> PSF:
    """For an image of that depth, height and width. Whatever is not a plain `Blur` is inverted by its own products."""
    shape = volume if volume[0] > 1 and given.shape[0] == math.prod(volume) else volume[1:]
    if isinstance(given, Blur) and given.frame_shape != shape:
        own, needed = describe_shape(given.frame_shape), describe_shape(shape)
        raise UsageError(f"the operator is for a frame of {own}, and the image's is {needed}")
    if type(given) is Blur and isinstance(given.operator, Field):
        return PSF(given.operator.kernels, nodes=given.operator.nodes)
    if type(given) is Blur and isinstance(given.operator, Convolution):
        return PSF(as_kernel(given.kernel, repair=False)[0])
    matrix = Matrix.of(given, shape)
    return PSF(matrix.kernel, matrix=matrix)


def _checked(kernel: Array, frame_shape: Shape, nodes: Sequence[ArrayLike] | None) -> Operator:
    is_field, frame_shape = (kernel.ndim, len(frame_shape)) == (4, 2), tuple(map(int, frame_shape))
    if not (is_field or kernel.ndim == len(frame_shape)) or min((*kernel.shape, *frame_shape), default=0) < 1:
        raise UsageError(f"a PSF of shape {kernel.shape} can't blur a frame of shape {frame_shape}")
    kernel = kernel.astype(precision_of(kernel))
    if not is_field:
        return blur_operator(kernel, frame_shape)
    places = None if nodes is None else [np.asarray(each, float) for each in nodes]
    if places and (tuple(map(len, places)) != kernel.shape[:2] or any((np.diff(at) <= 0).any() for at in places)):
        raise UsageError("a field needs one row for each row of kernels, and one column for each column, in order")
    return blur_operator(as_field(kernel), frame_shape, places)
