"""The penalty operator L: the pixels (order 0), their first differences D (1), or the Laplacian DᵀD (2).

L x has a leading axis of components: one for each image axis at order 1, and otherwise just one.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from vbdeblur.core.arrays import Array, Shape

if TYPE_CHECKING:
    from scipy import sparse


def components(order: int, ndim: int) -> int:
    return ndim if order == 1 else 1


def differences(image: Array, order: int) -> Array:
    """L x on a periodic grid."""
    if order == 0:
        return image[None]
    if order == 2:
        return periodic_laplacian(image)[None]
    gradient = np.empty((image.ndim, *image.shape), image.dtype)
    for axis, part in enumerate(gradient):
        np.subtract(np.roll(image, -1, axis), image, out=part)
    return gradient


def periodic_laplacian(image: Array) -> Array:
    """DᵀD x."""
    result = 2 * image.ndim * image
    for axis in range(image.ndim):
        source, target = np.moveaxis(image, axis, 0), np.moveaxis(result, axis, 0)
        target[1:] -= source[:-1]
        target[:-1] -= source[1:]
        target[0] -= source[-1]
        target[-1] -= source[0]
    return result


def differences_adjoint(parts: Array, order: int) -> Array:
    """Lᵀ z on a periodic grid."""
    if order != 1:
        return differences(parts[0], order)[0]
    image = -parts.sum(0)
    for axis, part in enumerate(parts):
        image += np.roll(part, 1, axis)
    return image


def difference_matrix(shape: Shape, order: int) -> sparse.csr_array:
    """L on a scene with free edges, where a difference that would leave the scene is a row of zeros."""
    from scipy import sparse

    if order == 0:
        return sparse.eye_array(math.prod(shape), format="csr")
    parts = []
    for axis, n in enumerate(shape):
        step = sparse.diags_array(1.0 * (np.arange(n) < n - 1)) @ (sparse.eye_array(n, k=1) - sparse.eye_array(n))
        before, after = sparse.eye_array(math.prod(shape[:axis])), sparse.eye_array(math.prod(shape[axis + 1 :]))
        parts.append(sparse.kron(sparse.kron(before, step, "csr"), after, "csr"))
    gradient = sparse.vstack(parts, "csr")
    return gradient if order == 1 else (gradient.T @ gradient).tocsr()


def cosine_eigenvalues(shape: Shape, order: int) -> Array:
    """The eigenvalues of LᵀL with free edges. Its eigenvectors are those of the discrete cosine transform."""
    lines = np.ix_(*(4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2 for n in shape))
    return np.asarray(sum(lines)) ** order
