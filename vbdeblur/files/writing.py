"""Write a picture in any format that can hold it. Values are rounded and clipped to fit, but never rescaled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.axes import describe_shape
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import PNG, TIFF, Format, output_format
from vbdeblur.files.picture import Picture
from vbdeblur.files.staging import naming, staged
from vbdeblur.pipeline.parts import Raster


def write_picture(path: Path, picture: Picture) -> None:
    """Write the file whole or not at all, in the format that its name gives."""
    with staged(path) as drafts:
        write_draft(path, drafts[path], picture)


def write_draft(path: Path, draft: Path, picture: Picture) -> None:
    kind = check_holds(path, picture)
    with naming(path):
        kind.codec.write(draft, picture, kind.name)


@contextmanager
def filling(path: Path, draft: Path, blank: Picture) -> Iterator[Raster]:
    """Yield the pixels of `blank`, to be filled in by region; afterwards `draft` is the file that `path` should be."""
    kind = check_holds(path, blank)
    with naming(path):
        if kind is TIFF:
            with kind.codec.create(draft, blank) as pixels:
                yield pixels
        else:
            yield blank.pixels
            kind.codec.write(draft, blank, kind.name)


def check_holds(path: Path, picture: Picture) -> Format:
    kind = output_format(path)
    if not kind.codec.holds(picture, kind.name):
        alpha = " with premultiplied alpha" if picture.premultiplied else " with alpha" if picture.alpha else ""
        what = f"{describe_shape(picture.pixels.shape)}, {picture.pixels.dtype.name} {picture.colour}{alpha}"
        raise DeblurError(f"{kind.name} cannot hold this image ({what}): name a .tif file in place of '{path}'")
    return kind


def default_format(picture: Picture, source: Format) -> Format:
    """The input's own format if nothing would be lost in it, or else PNG, or else TIFF."""
    choices = [PNG] if picture.lossy else [source, PNG]
    return next((kind for kind in choices if kind.codec.holds(picture, kind.name)), TIFF)


def fit_values(values: Array, picture: Picture) -> tuple[Array, int]:
    """`values` in the picture's type, and how many had to be clipped."""
    dtype = picture.pixels.dtype
    if dtype.kind == "f":
        low, high = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
        if np.can_cast(values.dtype, dtype):
            return values.astype(dtype, copy=False), 0
    else:
        low, high = float(np.iinfo(dtype).min), float(picture.ceiling or np.iinfo(dtype).max)
        if dtype.itemsize == 8:
            high = float(np.nextafter(high, 0))  # the nearest float to the largest integer is above it
        values = np.rint(values.astype(np.result_type(values, dtype), copy=False))
    clipped = np.count_nonzero((values < low) | (values > high))
    return values.clip(low, high).astype(dtype), int(clipped)


def clipping_warnings(count: int) -> list[Notice]:
    return [
        Notice("output-clipped", f"{count:,} values were clipped to fit the output's type; --float keeps them.")
    ] * bool(count)
