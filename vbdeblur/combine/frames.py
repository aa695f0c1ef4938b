"""The frames of one time series, as shots."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.axes import LIST_AXES, describe_shape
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


def time_axis(axes: str, shape: Shape) -> int:
    """T; failing that an unnamed axis, or Z, which is what many programs call the pages of any stack."""
    for letter in "T" + LIST_AXES + "Z":
        if letter in axes and shape[axes.index(letter)] > 1:
            return axes.index(letter)
    raise UsageError(
        f"there is only one shot ({axes}, {describe_shape(shape)}): to combine, give several, "
        "or name the time axis with T among the axes"
    )


def frame_of(image: Image, axis: int, index: int) -> Image:
    """A mask or a noise image is for every frame, or has one for each."""
    layers = {name: layer for name in ("mask", "noise") if (layer := image.layer(name)) and axis in layer.axes}
    cut: dict[str, Any] = {name: Slab(layer.values, layer.axes.index(axis), index) for name, layer in layers.items()}
    return replace(image, pixels=Slab(image.pixels, axis, index), axes=image.axes.replace(image.axes[axis], ""), **cut)
