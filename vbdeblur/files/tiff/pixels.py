"""A TIFF's stored values: whole if the file is small, and by region if it is large."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from vbdeblur.core.arrays import Shape
from vbdeblur.errors import DeblurError
from vbdeblur.files.raw import RawRaster
from vbdeblur.pipeline.parts import Raster

WHOLE_BYTES = 2**26  # up to this, decoding into memory is quicker
SEGMENT_BYTES = 2**28  # a strip or tile is decoded whole


def check_complete(series: Any) -> None:
    """tifffile would fill what is missing with zeros."""
    cut_short = DeblurError("the TIFF file is damaged: it is cut short")
    if series.dataoffset is not None:
        if series.dataoffset + series.nbytes > series.parent.filehandle.size:
            raise cut_short
        return
    for page in series:
        if page is None:
            raise DeblurError("some of the planes that this TIFF file lists are missing")
        ends = np.add(page.dataoffsets, page.databytecounts)
        if len(ends) < math.prod(page.keyframe.chunked) or ends.max() > page.parent.filehandle.size:
            raise cut_short


def is_by_region(chosen: list[Any]) -> bool:
    page = chosen[0].keyframe
    large = sum(series.nbytes for series in chosen) > WHOLE_BYTES
    return large and (page.is_final or math.prod(page.chunks) * page.dtype.itemsize <= SEGMENT_BYTES)


def load(path: Path, indices: list[int], shape: Shape, by_region: bool) -> Raster:
    """The series with these indices, one after another."""
    with tifffile.TiffFile(path) as tiff:
        chosen = [tiff.series[index] for index in indices]
        if not by_region:
            arrays = [series.asarray(maxworkers=1) for series in chosen]
            return (arrays[0] if len(arrays) == 1 else np.stack(arrays)).reshape(shape)
        if len(chosen) == 1 and chosen[0].dataoffset is not None:
            return RawRaster(path.open("rb"), chosen[0].dataoffset, shape, chosen[0].dtype.newbyteorder(tiff.byteorder))
        return _unpack([page for series in chosen for page in series], shape)


def _unpack(pages: list[Any], shape: Shape) -> Raster:
    """Decode into a nameless scratch file, once: every strip would otherwise be decoded for each tile across it."""
    key = pages[0].keyframe
    scratch = RawRaster(tempfile.TemporaryFile(), 0, (len(pages), *key.shaped), key.dtype)  # noqa: SIM115
    for number, page in enumerate(pages):
        page.parent.filehandle.open()  # it may be one of an OME set's other files
        for values, corner, size in _segments(page):
            extent = [min(n, limit - at) for n, limit, at in zip((1, *size), key.shaped, corner, strict=True)]
            place = [slice(at, at + n) for at, n in zip((number, *corner), (1, *extent), strict=True)]
            scratch[tuple(place)] = key.nodata if values is None else values[*map(slice, extent[1:])]
    scratch.shape = shape
    return scratch


def _segments(page: Any) -> Any:
    key = page.keyframe
    if not key.is_final:
        return page.segments(maxworkers=1, buffersize=WHOLE_BYTES // 4)
    # An uncompressed page may be one huge strip, so it is copied by rows.
    file = page.parent.filehandle
    file.seek(page.dataoffsets[0])
    size, stored = (1, 1, *key.shaped[3:]), key.dtype.newbyteorder(page.parent.byteorder)
    rows = np.ndindex(*key.shaped[:3])
    return ((file.read_array(stored, math.prod(size)).reshape(size), (*row, 0, 0), size) for row in rows)
