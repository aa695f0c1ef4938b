"""An image file's pixels, with everything about them that has to survive."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from vbdeblur import __version__
from vbdeblur.core.arrays import Array, Region, Shape, shape_of, whole
from vbdeblur.core.axes import LIST_AXES, check_axes, looks_like_colour, time_axis
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.files.description import Channel
from vbdeblur.pipeline.parts import Image, Raster, native
from vbdeblur.pipeline.rasters import Picked

SOFTWARE = f"vbdeblur {__version__}"
Record = dict[str, Any]  # how an output was made: see docs/files.md
VARIANCE = {"content": "variance"}  # in a variance map's record


class Deferred:
    """Pixels whose shape is known from a header, and which are decoded when first sliced."""

    def __init__(self, shape: Shape, dtype: Any, load: Callable[[], Raster] | None = None, by_region: bool = False):
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self.by_region = by_region  # whether they stay on disk even then
        self._load = load or (lambda: np.zeros(self.shape, self.dtype))

    @cached_property
    def loaded(self) -> Raster:
        pixels = self._load()
        if pixels.shape != self.shape:
            raise DeblurError("the file is damaged: its pixels do not match its header")
        return pixels

    def __getitem__(self, region: Any) -> Array:
        return self.loaded[region]

    def __setitem__(self, region: Any, values: Any) -> None:
        self.loaded[region] = values


@dataclass(frozen=True)
class Picture:
    pixels: Raster
    axes: str  # see `vbdeblur.core.axes`
    colour: str = "grey"  # or "rgb" or "cmyk": what the samples are, less alpha
    alpha: bool = False  # whether the last sample is opacity
    premultiplied: bool = False
    ceiling: int | None = None  # the largest value, where the file's is below its type's: 4095 for 12 bits
    saturation: float | None = None  # the level at which the header says that the sensor was full
    nodata: float | None = None  # the value that marks a missing pixel
    lossy: bool = False  # or a palette: the restored pixels would not survive in the same format
    orientation: int = 1  # as in EXIF, while it is still to be applied
    bottom_up: bool = False  # displayed with the first row at the bottom
    upright: bool = False  # a picture, which has a top, and not an array, which has only a first row
    # How the values follow the light: in proportion, by exactly the sRGB curve, or as a camera rendered them to sRGB.
    tone: Literal["linear", "srgb", "camera"] | None = None
    name: str = ""  # among the images of its file
    series: tuple[int, int] = (0, 1)  # its number among them, and how many they are
    channels: tuple[Channel, ...] = ()  # one for each along C, if the file describes them
    resolution: tuple[float, float, int] | None = None  # pixels per unit in x and y; TIFF's unit: none, inch or cm
    voxel: tuple[float, ...] | None = None  # nanometres: (z,) y, x
    interval: float | None = None  # seconds, along T
    corner: tuple[int, int] | None = None  # the row and column at which this was cut from a larger original
    scale: int = 1  # pixels to each of that original's, along a side. The corner is in these.
    frames: tuple[str, range] | None = None  # the axis of time, and those of the original's frames that this has
    icc: bytes | None = None
    exif: bytes | None = None  # from its TIFF header on
    xmp: bytes | None = None
    iptc: bytes | None = None
    comment: bytes | None = None
    native: dict[str, Any] = field(default_factory=dict)  # what only the same format can hold, by name
    record: Record = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()  # about how the file was read

    def size(self, axis: str) -> int:
        return self.pixels.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def is_flat(self) -> bool:
        """One grey or colour plane, with or without alpha."""
        samples = {"grey": 1, "rgb": 3, "cmyk": 4}[self.colour] + self.alpha
        return self.size("S") == samples and all(self.size(axis) == 1 for axis in self.axes if axis not in "YXS")

    @property
    def is_variance(self) -> bool:
        return VARIANCE.items() <= self.record.items()

    @property
    def is_measurement(self) -> bool:
        """Whether its integers count light. A photograph's don't, and its highlights are meant to clip."""
        if self.pixels.dtype.kind == "f" or self.alpha or self.lossy or self.tone in ("srgb", "camera"):
            return False
        shallow = self.pixels.dtype.itemsize == 1
        return self.tone == "linear" or (self.colour == "grey" and not (shallow and self.upright))

    @property
    def steps(self) -> dict[str, float]:
        """From one pixel to the next, along each of its axes where that is known: in micrometres, or seconds for T."""
        steps = {axis: size / 1000 for axis, size in zip("XYZ", (self.voxel or ())[::-1], strict=False)}
        steps |= {"T": self.interval} if self.interval else {}
        return {axis: step for axis, step in steps.items() if axis in self.axes}

    @property
    def placement(self) -> dict[str, tuple[float, float]]:
        """For each axis that was cut or enlarged: the original's index at the first pixel, and from one to the next."""
        found: dict[str, tuple[float, float]] = {}
        if self.corner or self.scale > 1:
            corner = zip("YX", self.corner or (0, 0), strict=True)
            found = {axis: ((at + 0.5) / self.scale - 0.5, 1 / self.scale) for axis, at in corner}
        return found | ({self.frames[0]: (self.frames[1].start, self.frames[1].step)} if self.frames else {})

    def image(self, mask: Raster | None = None, noise: Raster | None = None) -> Image:
        """What there is to restore."""
        return Image(self.pixels, self.axes, self.alpha, mask, noise, self.nodata)

    def flat(self) -> Array:
        """The pixels of a flat picture as rows, columns and, if there are several, samples."""
        order = sorted(range(len(self.axes)), key=lambda axis: "YXS".find(self.axes[axis]))
        shape = (self.size("Y"), self.size("X"), self.size("S"))
        return np.ascontiguousarray(self.pixels[...].transpose(order).reshape(shape if shape[2] > 1 else shape[:2]))

    @property
    def dpi(self) -> tuple[float, float] | None:
        if self.resolution is None or self.resolution[2] == 1:
            return None
        x, y, unit = self.resolution
        return (x, y) if unit == 2 else (2.54 * x, 2.54 * y)

    @property
    def wcs(self) -> Any:
        """A FITS image's celestial coordinates along X and Y, as an `astropy.wcs.WCS`; or None."""
        if "fits" not in self.native:
            return None
        from vbdeblur.files.fits.coordinates import celestial

        return celestial(self)

    @property
    def pixel_scale(self) -> tuple[float, ...] | None:
        """A pixel's height and width on the sky, in seconds of arc."""
        wcs = self.wcs
        return wcs and tuple(float(scale.to_value("arcsec")) for scale in wcs.proj_plane_pixel_scales()[::-1])

    def with_axes(self, axes: str) -> Picture:
        """The same pixels, with their axes named by the user."""
        if check_axes(axes, self.pixels.shape) == self.axes:
            return self
        renamed = replace(self, axes=axes, channels=self.channels if axes.find("C") == self.axes.find("C") else ())
        if axes.find("S") == self.axes.find("S"):
            return renamed
        colour = "rgb" if renamed.size("S") == 3 else "grey"
        notices = tuple(notice for notice in self.notices if notice.code != "doubtful-alpha")
        return replace(renamed, colour=colour, alpha=False, icc=None, notices=notices)

    def with_frames(self, frames: slice) -> Picture:
        axis = time_axis(self.axes, self.pixels.shape, "there are no frames to choose among")
        kept = range(self.pixels.shape[axis])[frames]
        if not kept:
            raise UsageError(f"none of its frames is among those chosen: they are 0:{self.pixels.shape[axis]}")
        picked, by_region = Picked(self.pixels, {axis: np.array(kept)}), getattr(self.pixels, "by_region", False)
        pixels = Deferred(picked.shape, picked.dtype, lambda: picked if by_region else picked[...], by_region)
        return replace(
            self, pixels=pixels, frames=(self.axes[axis], kept), interval=self.interval and self.interval * kept.step
        )

    def enlarged(self, scale: int) -> Picture:
        """With each pixel repeated, and described as the smaller ones that they then are."""
        if scale == 1:
            return self
        resolution, voxel = self.resolution, self.voxel
        return replace(
            self,
            pixels=Picked.enlarged(self.pixels, self.axes, scale),
            scale=scale,
            resolution=resolution and (scale * resolution[0], scale * resolution[1], resolution[2]),
            voxel=voxel and (*voxel[:-2], voxel[-2] / scale, voxel[-1] / scale),
        )

    def blank(self, region: Region | None = None, as_float: bool = False) -> Picture:
        """An empty picture like `region` of this one, in its own type or in float32."""
        dtype = np.dtype(np.float32) if as_float else native(self.pixels.dtype)
        spans = dict(zip(self.axes, region or whole(self.pixels.shape), strict=True))
        cropped = any(spans[axis] != slice(0, self.size(axis)) for axis in "YX")
        return replace(
            self,
            pixels=Deferred(shape_of(tuple(spans.values())), dtype),
            corner=(spans["Y"].start, spans["X"].start) if cropped else self.corner,
            ceiling=self.ceiling if dtype.kind == "u" else None,
        )

    def without_looks(self) -> Picture:
        """For numbers that are not brightnesses: the geometry stays, and alpha, profile and captions go."""
        bare = replace(self, alpha=False, premultiplied=False, icc=None, exif=None, xmp=None, iptc=None, nodata=None)
        if "S" not in self.axes or self.size("S") > 1 or "fits" in self.native:
            return bare
        shape = tuple(size for name, size in zip(self.axes, self.pixels.shape, strict=True) if name != "S")
        return replace(bare, pixels=Deferred(shape, self.pixels.dtype), axes=self.axes.replace("S", ""))


def flat_picture(height: int, width: int, samples: int, dtype: Any, load: Callable[[], Array], **rest: Any) -> Picture:
    """Grey or RGB, then perhaps alpha."""
    shape = (height, width, samples) if samples > 1 else (height, width)
    kind: dict[str, Any] = {"colour": "rgb" if samples > 2 else "grey", "alpha": samples in (2, 4)}
    return Picture(Deferred(shape, dtype, load), "YXS"[: len(shape)], **(kind | rest))


def bare_picture(pixels: Raster, **rest: Any) -> Picture:
    """An array whose file does not name its axes. A short last axis holds channels."""
    shape = pixels.shape
    last = "YX" if not looks_like_colour(shape) else "YXS" if shape[-1] == 3 else "YXC"
    if not 0 <= len(shape) - len(last) <= len(LIST_AXES):
        raise DeblurError(f"it is not an image: its array has {len(shape)} axes")
    return Picture(pixels, LIST_AXES[: len(shape) - len(last)] + last, "rgb" if "S" in last else "grey", **rest)


def parse_record(text: str | bytes) -> Record:
    """Empty, if the text is not one of our records."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


class Displayed(Protocol):
    @property
    def bottom_up(self) -> bool: ...

    @property
    def upright(self) -> bool: ...


def are_opposite(one: Displayed, other: Displayed) -> bool:
    """Whether one is a picture, whose top row is first, and the other FITS, whose top row is last."""
    return (one.upright and other.bottom_up) or (one.bottom_up and other.upright)


def row_order_notice(name: str, turned: bool) -> Notice:
    """For a file that goes with an image, where only one of the two is FITS."""
    if turned:
        sentence = "was matched to the image as both are displayed, since FITS stores its top row last"
        return Notice("rows-reversed", f"{name} {sentence}: save it as .npy to match the rows as they are stored.")
    sentence = "was matched to the FITS image row by row, so it is upside down if it was drawn on a view of that"
    return Notice("row-order", f"{name} {sentence}: save it as PNG if it was, and as FITS if not.")
