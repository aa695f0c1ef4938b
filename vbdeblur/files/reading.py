"""Open any image file: the header at once, within limits, and the pixels when they are wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.axes import describe_shape
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import SER, VIDEO, Format, identify
from vbdeblur.files.picture import Deferred, Picture
from vbdeblur.pipeline.parts import Raster
from vbdeblur.pipeline.unused import unused

MAX_VALUES = 2**36  # pixels × channels × planes, of a file that is read by region
MAX_DECODED_VALUES = 2**30  # of a file that has to be decoded whole
ALWAYS_FITS = 2**26  # bytes for which the free memory is not worth looking up


def open_series(
    path: Path, *, axes: str | None = None, hdu: int | str | None = None, frames: slice | None = None
) -> list[Picture]:
    """Read the headers of a file's images, which are upright. `hdu` chooses one of them, by its number or name."""
    kind = identify(path)
    with _decoding(kind):
        found = kind.codec.read(path, hdu) if kind.chooses else kind.codec.read(path)
    pictures = found if isinstance(found, list) else [found]
    if not pictures:
        raise DeblurError(f"the {kind.name} file holds no image")
    pictures = [replace(picture, series=(number, len(pictures))) for number, picture in enumerate(pictures)]
    if hdu is not None and (len(pictures) > 1 or "ome" in pictures[0].native):
        pictures = [_chosen(pictures, str(hdu))]
    elif hdu is not None and not kind.chooses and str(hdu) not in ("0", pictures[0].name):
        notice = unused(f"Choosing image {hdu}", f"only one image of this {kind.name} file is read")
        pictures = [replace(pictures[0], notices=(*pictures[0].notices, notice))]
    if kind in (SER, VIDEO):  # only the frames that are wanted count towards the limit
        return [_checked(_cut(pictures[0], axes, frames), kind)]
    return [_cut(_checked(picture, kind), axes, frames) for picture in pictures]


def _cut(picture: Picture, axes: str | None, frames: slice | None) -> Picture:
    if frames is None and (short := next((each for each in picture.notices if each.code == "cut-short"), None)):
        raise DeblurError(
            f"it is damaged: {short.sentence[0].lower()}{short.sentence[1:-1]}, which --frames 0: will use"
        )
    picture = picture.with_axes(axes) if axes else picture
    return picture if frames is None else picture.with_frames(frames)


def open_picture(
    path: Path, *, axes: str | None = None, hdu: int | str | None = None, frames: slice | None = None
) -> Picture:
    """The first of `open_series`."""
    first, *rest = open_series(path, axes=axes, hdu=hdu, frames=frames)
    more = Notice("more-images", f"The file holds {len(rest) + 1} series; only the first was read: choose with --hdu.")
    return replace(first, notices=(*first.notices, more)) if rest else first


def _chosen(pictures: list[Picture], choice: str) -> Picture:
    named = [picture for picture in pictures if str(picture.series[0]) == choice]
    named = named or [picture for picture in pictures if picture.name == choice]
    if not named:
        raise DeblurError(f"it has no image {choice}: they are numbered from 0 to {len(pictures) - 1}")
    if len(named) > 1:
        numbers = ", ".join(str(picture.series[0]) for picture in named)
        raise DeblurError(f"several of its images are named {choice}: choose by number, from {numbers}")
    return named[0]


def _checked(picture: Picture, kind: Format) -> Picture:
    """Within the limits, and with whatever its decoder may raise turned into a sentence."""
    stored = picture.pixels
    if not isinstance(stored, Deferred):
        stored = Deferred(stored.shape, stored.dtype, lambda: picture.pixels)
    if stored.dtype.kind not in "buif":
        raise DeblurError(f"its values are not real numbers, but {stored.dtype}")
    by_region = stored.by_region and picture.orientation == 1
    check_size(stored.shape, MAX_VALUES if by_region else MAX_DECODED_VALUES, kind in (SER, VIDEO))

    def load() -> Raster:
        if not by_region:
            check_free_memory(math.prod(stored.shape) * stored.dtype.itemsize)
        with _decoding(kind):
            return _Guarded(stored.loaded, kind) if by_region else stored.loaded

    pixels = Deferred(stored.shape, stored.dtype, load, by_region)
    return _upright(replace(picture, pixels=pixels, upright=not kind.floats))


def read_picture(path: Path, *, axes: str | None = None, hdu: int | str | None = None) -> Picture:
    """Read the whole file: `pixels` is an array."""
    picture = open_picture(path, axes=axes, hdu=hdu)
    return replace(picture, pixels=picture.pixels[...])


def check_size(shape: tuple[int, ...], limit: int, is_video: bool = False) -> None:
    if math.prod(shape) > limit:
        advice = "" if limit == MAX_VALUES else " unless it is read by region, as a TIFF in strips or tiles is"
        advice = ", so choose fewer frames with --frames" if is_video else advice
        raise DeblurError(f"it is too large ({describe_shape(shape)}): the limit is {limit:,} values{advice}")
    if 0 in shape:
        raise DeblurError(f"it has no pixels: its shape is {describe_shape(shape)}")


def check_free_memory(size: int) -> None:
    """Decoding takes about two copies of the pixels, and the output is a third."""
    from vbdeblur.pipeline.workers import free_memory

    if size > ALWAYS_FITS and 3 * size > (free := free_memory()):
        raise DeblurError(
            f"it is too large to decode in the {free / 2**30:.2g} GiB of memory that are free: "
            "convert it to TIFF, which is read by region"
        )


@contextmanager
def _decoding(kind: Format) -> Iterator[None]:
    """Decoders raise errors of every type on a damaged file."""
    try:
        yield
    except Exception as error:
        is_system = isinstance(error, OSError) and error.errno not in (None, 22)
        if is_system or isinstance(error, DeblurError | MemoryError):
            raise
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise DeblurError(f"it is a damaged or unsupported {kind.name} file ({detail})") from error


class _Guarded:
    """Pixels that are decoded a region at a time, any of which may prove to be damaged."""

    def __init__(self, stored: Raster, kind: Format) -> None:
        self.shape, self.dtype, self._stored, self._kind = stored.shape, stored.dtype, stored, kind

    def __getitem__(self, region: Any) -> Array:
        with _decoding(self._kind):
            return self._stored[region]

    def __setitem__(self, region: Any, values: Any) -> None:
        raise TypeError("an input is never written")


def _upright(picture: Picture) -> Picture:
    """Apply the orientation. The writers leave it out of the metadata."""
    turn, stored = picture.orientation, picture.pixels
    if turn not in range(2, 9):
        return picture
    y, x = picture.axes.index("Y"), picture.axes.index("X")
    flips = {2: (x,), 3: (y, x), 4: (y,), 5: (), 6: (y,), 7: (y, x), 8: (x,)}[turn]
    order = list(range(len(stored.shape)))
    resolution, voxel = picture.resolution, picture.voxel
    if turn > 4:
        order[y], order[x] = x, y
        resolution = resolution and (resolution[1], resolution[0], resolution[2])
        voxel = voxel and (*voxel[:-2], voxel[-1], voxel[-2])

    def load() -> Array:
        return np.flip(stored[...], flips).transpose(order)

    return replace(
        picture,
        pixels=Deferred(tuple(stored.shape[axis] for axis in order), stored.dtype, load),
        orientation=1,
        resolution=resolution,
        voxel=voxel,
    )
