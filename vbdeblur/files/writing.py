"""Write pictures in any format that can hold them. Values are rounded and clipped to fit, but never rescaled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.axes import describe_shape
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import FITS, PNG, READ_ONLY, TIFF, Format, extension_of, output_format, stem_of
from vbdeblur.files.picture import Displayed, Picture
from vbdeblur.files.rasters import TurnedOver, slabs
from vbdeblur.files.staging import naming, staged
from vbdeblur.pipeline.parts import Raster


def write_picture(path: Path, picture: Picture) -> None:
    """Write the file whole or not at all, in the format that its name gives."""
    with staged(path) as drafts:
        write_draft(path, drafts[path], [picture], is_turned_over(picture, path))


def write_draft(path: Path, draft: Path, pictures: Sequence[Picture], turned_over: bool = False) -> None:
    blanks = [picture.blank() for picture in pictures]
    with filling(path, draft, blanks, turned_over) as rasters:
        for picture, raster in zip(pictures, rasters, strict=True):
            for slab in slabs(raster.shape):
                raster[slab] = picture.pixels[slab]


@contextmanager
def filling(path: Path, draft: Path, blanks: Sequence[Picture], turned_over: bool = False) -> Iterator[list[Raster]]:
    """Yield the pixels of `blanks`, to be filled in by region; afterwards `draft` is the file that `path` should be.

    Until then, the blanks' records may be added to.
    """
    kind = check_holds(path, *blanks)
    if kind is TIFF and stem_of(path).lower().endswith(".ome"):
        from vbdeblur.files import ome

        blanks = ome.all_described(blanks)
    create = getattr(kind.codec, "create", None)
    with naming(path), create(draft, blanks) if create else _in_memory(kind, draft, blanks[0]) as rasters:
        pairs = zip(rasters, blanks, strict=True)
        yield [TurnedOver(raster, blank.axes.index("Y")) if turned_over else raster for raster, blank in pairs]


@contextmanager
def _in_memory(kind: Format, draft: Path, blank: Picture) -> Iterator[list[Raster]]:
    yield [blank.pixels]
    kind.codec.write(draft, blank, kind.name)


def is_turned_over(picture: Displayed, path: Path) -> bool:
    """FITS is shown with its first row at the bottom, so a picture's rows are reversed on the way in or out."""
    kind = output_format(path)
    return picture.upright if kind is FITS else picture.bottom_up and not kind.floats


def check_holds(path: Path, *pictures: Picture) -> Format:
    kind = output_format(path)
    if len(pictures) > 1 and not kind.series:
        raise DeblurError(
            f"{kind.name} cannot hold {len(pictures)} series: write a .tif file, or choose one with --hdu"
        )
    for picture in pictures:
        if not kind.codec.holds(picture, kind.name):
            alpha = " with premultiplied alpha" if picture.premultiplied else " with alpha" if picture.alpha else ""
            what = f"{describe_shape(picture.pixels.shape)}, {picture.pixels.dtype.name} {picture.colour}{alpha}"
            raise DeblurError(f"{kind.name} cannot hold this image ({what}): name a .tif file in place of '{path}'")
    return kind


def default_extension(path: Path, source: Format, picture: Picture, as_float: bool) -> str:
    """The input's own if nothing would be lost in its format, or else PNG's, or else TIFF's."""
    own = extension_of(path)
    same = source.output or (own if own in source.extensions and own not in READ_ONLY else source.extensions[0])
    for extension in [PNG.extensions[0]] if picture.lossy and not as_float else [same, PNG.extensions[0]]:
        kind = output_format(Path(f"_{extension}"))
        if kind.floats if as_float else kind.codec.holds(picture, kind.name):
            return extension
    return TIFF.extensions[0]


def fit_values(values: Array, picture: Picture) -> tuple[Array, int]:
    """`values` in the picture's type, and how many had to be clipped."""
    dtype = picture.pixels.dtype
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False), 0
    if dtype.kind == "f":
        low, high = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    else:
        low, high = float(np.iinfo(dtype).min), float(picture.ceiling or np.iinfo(dtype).max)
        if dtype.itemsize == 8:
            high = float(np.nextafter(high, 0))  # the nearest float to the largest integer is above it
        values = np.rint(values.astype(np.result_type(values, dtype), copy=False))
    clipped = np.count_nonzero((values < low) | (values > high))
    return values.clip(low, high).astype(dtype), int(clipped)


def clipping_warnings(count: int) -> list[Notice]:
    sentence = f"{count:,} values were clipped to fit the output's type; --float keeps them."
    return [Notice("output-clipped", sentence)] * bool(count)
