"""Where a napari layer's pixels are: in its array, in the world, and on the screen."""

from __future__ import annotations

from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.axes import stack_axes
from vbdeblur.errors import UsageError
from vbdeblur.files.description import NANOMETRES

Layer = Any  # napari's Image or Labels
Dims = Any  # the viewer's: its sliders' `point`, and the axes that are `displayed`


def full_size(layer: Layer) -> Any:
    """The array, which may be lazy. A PSF is stated in the finest level's pixels, so no other level is restored."""
    return layer.data[0] if layer.multiscale else layer.data


def extent_of(layer: Layer) -> Shape:
    """Without an axis of colours."""
    return tuple(full_size(layer).shape[: layer.ndim])


def axes_of(layer: Layer) -> str:
    """From its axis labels if they are such as t, z, c, y and x, and otherwise in the usual order."""
    letters = [label.upper() for label in layer.axis_labels]
    is_named = letters[-2:] == ["Y", "X"] and len(set(letters) & set("TZCYX")) == len(letters)
    return "".join(letters) if is_named else stack_axes(layer.ndim)


def voxel_of(layer: Layer) -> dict[str, float]:
    """The nanometres between pixels along each axis whose unit is a length."""
    sizes = zip(axes_of(layer), layer.scale, map(str, layer.units), strict=True)
    return {axis: abs(scale) * NANOMETRES[unit] for axis, scale, unit in sizes if unit in NANOMETRES}


def slider_indices(layer: Layer, dims: Dims) -> list[int]:
    return [round(float(at)) for at in layer.world_to_data(dims.point[-layer.ndim :])]


def region_in_view(layer: Layer, dims: Dims, blurred: str) -> Region:
    """What the canvas shows of it, and all of any `blurred` axis that runs into the screen."""
    shown = [axis - len(dims.point) + layer.ndim for axis in dims.displayed]
    factors = layer.downsample_factors[layer.data_level] if layer.multiscale else 1
    first, last = layer.corner_pixels[0] * factors, (layer.corner_pixels[1] + 1) * factors
    region = []
    for axis, (name, n, at) in enumerate(
        zip(axes_of(layer), extent_of(layer), slider_indices(layer, dims), strict=True)
    ):
        if axis in shown and len(shown) == 2:
            start, stop = int(first[axis]), int(np.ceil(last[axis]))
        else:
            start, stop = (0, n) if name in blurred or axis in shown else (at, at + 1)
        region.append(slice(max(start, 0), min(stop, n)))
    # Off the canvas, napari's corners shrink to the nearest row or column.
    if any(part.stop - part.start < 1 + (axis >= layer.ndim - 2) for axis, part in enumerate(region)):
        raise UsageError(f"none of '{layer.name}' is in view")
    return tuple(region)


def placement(layer: Layer, corner: list[int]) -> dict[str, Any]:
    """The keywords for a new layer that lies on this one, from its pixel `corner`."""
    affine = np.array(layer.affine.affine_matrix)
    translate = np.linalg.solve(affine, [*layer.data_to_world(corner), 1])[:-1]
    same = {name: getattr(layer, name) for name in ("scale", "rotate", "shear", "units", "axis_labels")}
    return same | {"affine": affine, "translate": translate}


def plane_to_world(layer: Layer, corner: list[int]) -> Array:
    """The matrix from (row, column, 1), counted from pixel `corner`, to the world's last two axes."""
    steps = np.eye(layer.ndim)[-2:]
    origin, *ends = (np.array(layer.data_to_world(corner + step))[-2:] for step in (0 * steps[0], *steps))
    return np.vstack([np.column_stack([ends[0] - origin, ends[1] - origin, origin]), [0, 0, 1]])


def painted(labels: Any, plane: tuple[int, ...], to_labels: Array, shape: Shape) -> Array:
    """Which pixels of a picture of that shape lie on a label, in one plane of the labels' array."""
    from scipy.ndimage import affine_transform

    corners = to_labels[:2] @ [[0, 0, shape[0], shape[0]], [0, shape[1], 0, shape[1]], [1, 1, 1, 1]]
    first, last = np.floor(corners.min(1)).clip(0).astype(int), np.ceil(corners.max(1) + 1).clip(0).astype(int)
    part = np.asarray(labels[*plane, first[0] : last[0], first[1] : last[1]]) != 0
    if not part.any():
        return np.zeros(shape, bool)
    offset = to_labels[:2, 2] - first
    return np.asarray(affine_transform(part, to_labels[:2, :2], offset, shape, order=0, mode="grid-constant"))
