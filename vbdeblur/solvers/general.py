"""The Gaussian posterior of any linear problem, y = A x + noise, by dense algebra."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError, UsageError

Form = Literal["auto", "normal", "svd", "data"]
LONGEST_SIDE = 10_000  # of A: a covariance of that size takes 800 MB
ROUNDING = 10 * np.finfo(float).eps  # per row: the relative error of an eigenvalue


@dataclass(frozen=True)
class GaussianPosterior:
    mean: Array
    covariance: Array

    @property
    def variance(self) -> Array:
        return self.covariance.diagonal()


def gaussian_posterior(
    operator: Any,
    data: Any,
    *,
    prior_mean: Any = 0.0,
    prior_covariance: Any = None,
    prior_precision: Any = None,
    noise_covariance: Any = 1.0,
    form: Form = "auto",
) -> GaussianPosterior:
    """The posterior of x ~ N(x₀, Σ₀), given `data` ~ N(A x, P).

    A is an array, a sparse array or a `LinearOperator`. So is each covariance or precision, which may also be a
    number or a diagonal. Give the prior's covariance or its precision; either may be singular.

    The forms give the same answer. "normal" inverts Σ₀⁻¹ + AᵀP⁻¹A, and needs Σ₀⁻¹. "data" inverts AΣ₀Aᵀ + P,
    which is smaller when A is wide. "svd" filters the singular values of P^(−½) A Σ₀^½. Both need Σ₀.
    """
    if (prior_covariance is None) == (prior_precision is None):
        raise UsageError("give either prior_covariance or prior_precision")
    if form not in ("auto", "normal", "svd", "data"):
        raise UsageError(f"unknown form '{form}': choose from auto, normal, svd, data")
    matrix = _dense(operator, "the operator")
    if matrix.ndim != 2 or not matrix.size:
        raise UsageError(f"the operator must be a matrix, but has shape {matrix.shape}")
    rows, columns = matrix.shape
    centre = _vector(prior_mean, columns, "prior_mean")
    innovation = _vector(data, rows, "the data") - matrix @ centre
    whiten = _power(noise_covariance, rows, -0.5, "noise_covariance")
    matrix, innovation = whiten @ matrix, whiten @ innovation

    given = (
        (prior_covariance, 1, "prior_covariance")
        if prior_precision is None
        else (prior_precision, -1, "prior_precision")
    )

    def prior(exponent: float) -> Array:
        """Σ₀ to that power."""
        return _power(given[0], columns, exponent * given[1], given[2])

    if form == "normal" or (form == "auto" and prior_precision is not None):
        shift, covariance = _by_normal_equations(matrix, innovation, prior(-1))
    elif form == "data" or (form == "auto" and rows < columns):
        shift, covariance = _in_data_space(matrix, innovation, prior(1))
    else:
        shift, covariance = _by_svd(matrix, innovation, prior(0.5))
    return GaussianPosterior(centre + shift, covariance)


# Each form takes a problem whose noise is white and whose prior mean is zero.


def _by_normal_equations(matrix: Array, data: Array, precision: Array) -> tuple[Array, Array]:
    total = matrix.T @ matrix + precision
    scale = np.sqrt(total.diagonal().clip(np.finfo(float).tiny))  # so that the unknowns' units don't matter
    values, vectors = linalg.eigh(total / scale / scale[:, None])
    if values[0] <= len(values) * ROUNDING * values[-1]:
        raise DeblurError("the problem has no unique solution: the operator and the prior share a null vector")
    root = vectors / np.sqrt(values) / scale[:, None]
    covariance = root @ root.T
    return covariance @ (matrix.T @ data), covariance


def _in_data_space(matrix: Array, data: Array, covariance: Array) -> tuple[Array, Array]:
    cross = matrix @ covariance
    gain = linalg.solve(cross @ matrix.T + np.eye(len(data)), cross, assume_a="pos").T
    return gain @ data, covariance - gain @ cross


def _by_svd(matrix: Array, data: Array, root: Array) -> tuple[Array, Array]:
    left, values, right = linalg.svd(matrix @ root, full_matrices=len(data) < len(root))
    directions = root @ right.T
    variances = 1 / (1 + np.pad(values, (0, len(root) - len(values))) ** 2)
    shift = directions[:, : len(values)] @ (values / (1 + values**2) * (data @ left))
    return shift, directions * variances @ directions.T


def _power(value: Any, size: int, exponent: float, name: str) -> Array:
    """A positive semi-definite matrix to a power."""
    matrix = _dense(value, name)
    if matrix.shape not in ((), (size,), (size, size)):
        raise UsageError(f"{name} has shape {matrix.shape}, but must be a number, {size} of them, or {size}×{size}")
    if matrix.ndim < 2:
        values, vectors, zero = np.broadcast_to(matrix, size), None, 0.0
    else:
        if abs(matrix - matrix.T).max() > 1e-6 * abs(matrix).max():
            raise UsageError(f"{name} is not symmetric")
        values, vectors = linalg.eigh(matrix)
        zero = size * ROUNDING * abs(values).max()
    if values.min() < -zero:
        raise UsageError(f"{name} is not positive semi-definite")
    if exponent < 0 and values.min() <= zero:
        advice = "" if name == "noise_covariance" else ": use form='auto'"
        raise UsageError(f"{name} is singular, so it can't be inverted{advice}")
    values = np.where(values > zero, values, 0) ** exponent
    return np.diag(values) if vectors is None else vectors * values @ vectors.T


def _vector(value: Any, size: int, name: str) -> Array:
    vector = _finite(value, name)
    if vector.ndim and vector.size != size:
        raise UsageError(f"{name} has {vector.size} values, but the operator needs {size}")
    return np.broadcast_to(vector.ravel(), size)


def _dense(value: Any, name: str) -> Array:
    if max(np.shape(value), default=0) > LONGEST_SIDE:
        raise DeblurError(f"{name} has shape {np.shape(value)}, and dense algebra stops at {LONGEST_SIDE:,} a side")
    if sparse.issparse(value):
        value = value.toarray()
    elif hasattr(value, "matvec"):
        value = aslinearoperator(value) @ np.eye(value.shape[1])
    return _finite(value, name)


def _finite(value: Any, name: str) -> Array:
    if np.iscomplexobj(value) or not np.isfinite(value).all():
        raise UsageError(f"{name} must hold only real, finite numbers")
    return np.asarray(value, float)
