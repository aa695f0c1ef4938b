"""Shots from what users give: a list of arrays, or the frames of one time series."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vbdeblur.combine.shot import Shot
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.axes import parse_axes, time_axis
from vbdeblur.errors import UsageError
from vbdeblur.pipeline.parts import Image, Raster


@dataclass(frozen=True)
class Slab:
    """One index along one axis of pixels that may stay on disk."""

    pixels: Raster
    axis: int
    index: int

    @property
    def shape(self) -> Shape:
        return self.pixels.shape[: self.axis] + self.pixels.shape[self.axis + 1 :]

    @property
    def dtype(self) -> np.dtype:
        return self.pixels.dtype

    def __getitem__(self, region: Any) -> Array:
        return self.pixels[self._within(region)].squeeze(self.axis)

    def __setitem__(self, region: Any, values: Any) -> None:
        self.pixels[self._within(region)] = np.expand_dims(values, self.axis)

    def _within(self, region: Any) -> tuple[slice, ...]:
        spans = [slice(None)] * len(self.shape) if region is ... else list(region)
        return (*spans[: self.axis], slice(self.index, self.index + 1), *spans[self.axis :])


def frame_of(image: Image, axis: int, index: int) -> Image:
    """A mask or a noise image is for every frame, or has one for each."""
    layers = {name: layer for name in ("mask", "noise") if (layer := image.layer(name)) and axis in layer.axes}
    cut: dict[str, Any] = {name: Slab(layer.values, layer.axes.index(axis), index) for name, layer in layers.items()}
    return replace(image, pixels=Slab(image.pixels, axis, index), axes=image.axes.replace(image.axes[axis], ""), **cut)


def shots_of(images: Sequence[Image]) -> list[Shot]:
    return [Shot(f"index {index}", partial(images.__getitem__, index)) for index in range(len(images))]


def unstack(
    images: Any, mask: Any, noise: Any, channel_axis: int | None, axes: str | None
) -> list[tuple[Any, Any, Any, int | None, str | None]]:
    """These same arguments for each shot. `images` is a list, or an array whose first axis, or T, runs over them."""
    axis = 0
    if not isinstance(images, list | tuple):
        images = np.asanyarray(images)
        if images.ndim < 3 + (channel_axis is not None):
            raise UsageError("there is only one shot: to combine, give a list of them, or a stack")
        if isinstance(channel_axis, int | np.integer):
            channel_axis = int(channel_axis) - 1 if channel_axis > 0 else channel_axis or images.ndim
        if axes is not None and len(axes) == images.ndim:
            axis = time_axis(axes := parse_axes(axes), images.shape)
            images = np.moveaxis(images, axis, 0)
    if len(images) < 2:
        raise UsageError(f"there must be at least two shots to combine, not {len(images)}")
    dimensions = np.ndim(images[0])
    if axes is not None and len(axes) == dimensions + 1:
        axes = axes[:axis] + axes[axis + 1 :]

    def each(name: str, value: Any) -> Sequence[Any]:
        if not isinstance(value, list | tuple):
            plane_each = np.ndim(value) == 3 and np.shape(value) != np.shape(images[0])
            if np.ndim(value) not in (1, dimensions + 1) and not plane_each:
                return [value] * len(images)
            value = np.moveaxis(value, axis if np.ndim(value) > dimensions else 0, 0)
        if len(value) != len(images):
            raise UsageError(f"the {name} has {len(value)} entries for {len(images)} shots: give one, or one per shot")
        return [np.broadcast_to(v, np.shape(i)) if np.isscalar(v) else v for v, i in zip(value, images, strict=True)]

    return [(*shot, channel_axis, axes) for shot in zip(images, each("mask", mask), each("noise", noise), strict=True)]
