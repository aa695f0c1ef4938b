"""Split an image with any axes into the parts that are restored apart: planes, volumes and channels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Protocol

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape, shape_of
from vbdeblur.core.axes import LIST_AXES, describe_shape, time_axis
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.source import Block


class Raster(Protocol):
    """An array, or pixels on disk that are sliced like one."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, region: Any, /) -> Array: ...

    def __setitem__(self, region: Any, values: Any, /) -> None: ...


def native(dtype: np.dtype) -> np.dtype:
    """The type in which stored values are worked on and written back."""
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


@dataclass(frozen=True)
class Layer:
    """Values that go with an image's pixels, such as a mask. They are repeated along the axes that they lack."""

    values: Raster
    axes: tuple[int, ...]  # the image's axis for each of ours

    def read(self, region: Region) -> Array:
        values = self.values[tuple(region[axis] for axis in self.axes)]
        return np.expand_dims(values, [axis for axis in range(len(region)) if axis not in self.axes])


def find_layer(values: Raster, shape: Shape, axes: str) -> Layer | None:
    """None if the values fit neither an image of that shape, nor its volumes or planes."""
    for kept in (axes, axes.replace("S", ""), axes.replace("S", "").replace("C", ""), "ZYX", "YX"):
        own = tuple(axis for axis, letter in enumerate(axes) if letter in kept)
        if values.shape == tuple(shape[axis] for axis in own):
            return Layer(values, own)
    return None


@dataclass(frozen=True)
class Image:
    pixels: Raster
    axes: str
    alpha: bool = False  # whether the last sample is opacity, which is not restored
    mask: Raster | None = None  # non-zero where pixels are trusted
    noise: Raster | None = None  # standard deviations
    nodata: float | None = None  # the value that the file gives to missing pixels
    subject: Raster | None = None  # non-zero where the blur is; the rest is kept as it is

    def __post_init__(self) -> None:
        if self.pixels.dtype.kind not in "buif":
            raise DeblurError(f"pixels must be real numbers, not {self.pixels.dtype}")
        if 0 in self.pixels.shape:
            raise DeblurError(f"the image is empty: its shape is {describe_shape(self.pixels.shape)}")
        self.layer("mask"), self.layer("noise"), self.layer("subject")

    @cached_property
    def shape(self) -> Shape:
        """The shape of what is restored: the pixels', less alpha."""
        sizes = zip(self.axes, self.pixels.shape, strict=True)
        return tuple(size - (self.alpha and name == "S") for name, size in sizes)

    def size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def layer(self, name: str) -> Layer | None:
        values = getattr(self, name)
        if values is None:
            return None
        if layer := find_layer(values, self.shape, self.axes):
            return layer
        raise DeblurError(
            f"the {name} is {describe_shape(values.shape)}, which fits neither the image "
            f"({describe_shape(self.shape)}) nor one plane of it"
        )

    def read(self, region: Region) -> tuple[Array, Array | None]:
        """The values, NaN where they are missing, and their standard deviations if those were given."""
        values, deviations = self.pixels[region], None
        values = values.astype(native(values.dtype), copy=False)
        trusted = np.ones((), bool)
        if self.nodata is not None:
            trusted = values != self.nodata
        if self.alpha:
            axis = self.axes.index("S")
            opacity = slice(self.shape[axis], self.shape[axis] + 1)
            trusted = trusted & (self.pixels[*region[:axis], opacity, *region[axis + 1 :]] != 0)
        for mask in filter(None, map(self.layer, ("mask", "subject"))):
            trusted = trusted & (np.nan_to_num(mask.read(region)) != 0)
        if noise := self.layer("noise"):
            deviations = np.broadcast_to(noise.read(region), values.shape).astype(float)
            trusted = trusted & np.isfinite(deviations)
            if (trusted & np.isfinite(values) & (deviations <= 0)).any():
                raise DeblurError("the noise image has standard deviations that are zero or negative")
            usable = np.isfinite(deviations) & (deviations > 0)
            deviations[~usable] = deviations[usable].max() if usable.any() else 1  # of missing pixels: never used
        if not trusted.all():
            values = np.where(trusted, values.astype(np.result_type(values, np.float32)), np.nan)
        return values, deviations


@dataclass(frozen=True)
class Part:
    """A `Source`: one grey plane or volume of an image, or three colours of one."""

    image: Image
    extent: Region  # in the image
    spatial: str  # the letters of the axes that are blurred
    psf: int = 0  # which of the image's PSFs blurred it

    @cached_property
    def shape(self) -> Shape:
        return tuple(map(self.image.size, self.spatial))

    @property
    def channels(self) -> int:
        return shape_of(self.extent)[self.image.axes.index("S")] if "S" in self.image.axes else 1

    @property
    def dtype(self) -> np.dtype:
        return native(self.image.pixels.dtype)

    def locate(self, region: Region) -> Region:
        """Where a region of this part is in the image."""
        bounds = {n: slice(*r.indices(size)[:2]) for n, r, size in zip(self.spatial, region, self.shape, strict=True)}
        return tuple(bounds.get(name, part) for name, part in zip(self.image.axes, self.extent, strict=True))

    def read(self, region: Region) -> Block:
        values, noise = self.image.read(self.locate(region))
        origin = tuple(part.start or 0 for part in region)
        return Block(self.from_image(values), origin, None if noise is None else self.from_image(noise))

    def from_image(self, values: Array) -> Array:
        """Reorder values from the image's axes to channels first."""
        values = values.transpose(self.order)
        return np.ascontiguousarray(values.reshape(-1, *values.shape[-len(self.spatial) :]))

    def to_image(self, values: Array) -> Array:
        shape = ((1,) * len(self.image.axes) + values.shape)[-len(self.image.axes) :]
        return values.reshape(shape).transpose(np.argsort(self.order))

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The image's axes, in the order of a block's."""
        axes, last = self.image.axes, "S" + self.spatial
        return tuple(sorted(range(len(axes)), key=lambda axis: last.find(axes[axis])))


def split(image: Image, dimensions: list[int]) -> list[Part]:
    """The parts of an image that was blurred by PSFs with these numbers of axes: one PSF, or one per channel."""
    if len(set(dimensions)) > 1:
        raise DeblurError("the PSFs must be all 2-D or all 3-D")
    spatial = "YX" if dimensions[0] == 2 else _depth_axis(image) + "YX"
    named = [name for name in "CS" if image.size(name) > 1]
    bands = [name for name in LIST_AXES + "Z" if name not in spatial and image.size(name) == len(dimensions)]
    channel = (*named, *bands, "S")[0]
    if len(dimensions) not in (1, image.size(channel)):
        raise DeblurError(
            f"{len(dimensions)} PSFs were given for {image.size(channel)} channel(s): give one, or one per channel"
        )
    own_psfs = channel if len(dimensions) > 1 else None
    together = spatial + ("S" if image.size("S") == 3 and own_psfs != "S" else "")
    choices = [
        [slice(0, size)] if name in together else [slice(index, index + 1) for index in range(size)]
        for name, size in zip(image.axes, image.shape, strict=True)
    ]
    return [
        Part(image, extent, spatial, extent[image.axes.index(own_psfs)].start if own_psfs else 0)
        for extent in product(*choices)
    ]


def with_frames(image: Image, frames: slice) -> Image:
    """Of one in memory. A mask or a noise image is for every frame, or has one for each."""
    axis = time_axis(image.axes, image.shape, "there are no frames to choose among")
    if not range(image.shape[axis])[frames]:
        raise UsageError(f"none of the frames is among those chosen: they are 0:{image.shape[axis]}")
    layers = {name: layer for name in ("mask", "noise") if (layer := image.layer(name)) and axis in layer.axes}
    cut: dict[str, Any] = {
        name: each.values[*[slice(None)] * each.axes.index(axis), frames] for name, each in layers.items()
    }
    return replace(image, pixels=image.pixels[*[slice(None)] * axis, frames], **cut)


def has_depth(image: Image) -> bool:
    return image.size("Z") > 1 or sum(image.size(name) > 1 for name in LIST_AXES) == 1


def _depth_axis(image: Image) -> str:
    """Z, or the only axis that the file leaves unnamed."""
    if has_depth(image):
        return next(name for name in "Z" + LIST_AXES if image.size(name) > 1)
    raise DeblurError(
        f"the PSF is 3-D, but the image ({image.axes}, {describe_shape(image.shape)}) has no depth: "
        "give a 2-D PSF, or name its Z axis with --axes"
    )
