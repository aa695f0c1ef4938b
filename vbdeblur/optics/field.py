"""A field of kernels, with the shape (rows, columns, height, width): its checks, and its picture."""

from __future__ import annotations

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import UsageError
from vbdeblur.optics.limits import check_psf_shape
from vbdeblur.optics.measured import MAX_NEGATIVE


def as_field(values: Array) -> Array:
    """Each kernel scaled to sum to 1. None is recentred: a shift that varies is part of the blur."""
    field = values.astype(np.result_type(values, np.float32))
    with np.errstate(invalid="ignore", over="ignore"):
        totals = field.sum((2, 3), keepdims=True, dtype=float)
    for faulty, fault in ((~np.isfinite(totals), "holds NaN or infinite values"), (totals <= 0, "is empty")):
        if faulty.any():
            row, column = np.argwhere(faulty)[0, :2]
            raise UsageError(f"the field's kernel [{row}, {column}] {fault}: each must be the picture of a point")
    return (field / totals).astype(field.dtype)


def measured_field(values: Array) -> Array:
    """A field from a user's values. Slightly negative ones are noise, and are set to 0."""
    light = np.nan_to_num(abs(values.astype(float)), posinf=0)
    if light.any() and _rim_share(light.sum((2, 3))) < 0.1 and _rim_share(light.sum((0, 1))) > 0.5:
        raise UsageError(
            f"its shape is {describe_shape(values.shape)} with the kernels' axes first, "
            "and a field's is rows x columns x height x width"
        )
    check_psf_shape(values.shape[2:])
    field = as_field(values.astype(float))
    negative = -field.clip(max=0).sum((2, 3))
    if (faulty := negative > MAX_NEGATIVE * (1 + negative)).any():
        row, column = np.argwhere(faulty)[0]
        raise UsageError(
            f"the field's kernel [{row}, {column}] is largely negative: each must be the picture of a point"
        )
    return as_field(field.clip(0))


def _rim_share(image: Array) -> float:
    """How bright the edge is, over the peak."""
    return float(np.concatenate([image[[0, -1]], image[:, [0, -1]]], None).mean() / image.max())


def mosaic(field: Array) -> Array:
    """The kernels side by side as they lie in the frame, each scaled to a peak of 1, with a pixel between them."""
    rows, columns, height, width = field.shape
    spaced = np.pad(field / field.max((2, 3), keepdims=True), [(0, 0), (0, 0), (0, 1), (0, 1)])
    return spaced.transpose(0, 2, 1, 3).reshape(rows * (height + 1), columns * (width + 1))[:-1, :-1]
