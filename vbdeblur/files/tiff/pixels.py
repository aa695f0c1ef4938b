"""A TIFF's stored values: whole if the file is small, and by region if it is large."""

from __future__ import annotations

import math
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Shape
from vbdeblur.errors import DeblurError
from vbdeblur.files.rasters import WHOLE_BYTES
from vbdeblur.files.tiff.series import Stored
from vbdeblur.pipeline.parts import Raster
from vbdeblur.pipeline.rasters import RawRaster

SEGMENT_BYTES = 2**28  # a strip or tile is decoded whole


def check_complete(stored: Stored) -> None:
    """tifffile would fill what is missing with zeros."""
    cut_short = DeblurError("the TIFF file is damaged: it is cut short")
    for series in stored.series:
        if not stored.pages and series.dataoffset is not None:
            if series.dataoffset + series.nbytes > series.parent.filehandle.size:
                raise cut_short
            continue
        for page in stored.pages or series:
            if page is None:
                raise DeblurError("some of the planes that this TIFF file lists are missing")
            ends = np.add(page.dataoffsets, page.databytecounts)
            if len(ends) < math.prod(page.keyframe.chunked) or ends.max() > page.parent.filehandle.size:
                raise cut_short


def is_by_region(stored: Stored) -> bool:
    page = stored.page
    large = math.prod(stored.shape) * page.dtype.itemsize > WHOLE_BYTES
    return large and (page.is_final or math.prod(page.chunks) * page.dtype.itemsize <= SEGMENT_BYTES)


def load(stored: Stored, by_region: bool) -> Raster:
    first, tiff = stored.series[0], stored.page.parent
    if by_region and not stored.pages and len(stored.series) == 1 and first.dataoffset is not None:
        file = Path(tiff.filehandle.path).open("rb")  # noqa: SIM115
        return RawRaster(file, first.dataoffset, stored.shape, first.dtype.newbyteorder(tiff.byteorder))
    with ExitStack() as stack:
        for file in {first.parent, tiff, *(page.parent for page in stored.pages or ())}:
            file.filehandle.open()
            stack.callback(file.filehandle.close)
        if by_region:
            return _unpack(stored.pages or [page for series in stored.series for page in series], stored.shape)
        arrays = [part.asarray(maxworkers=1) for part in stored.pages or stored.series]
        return (arrays[0] if len(arrays) == 1 else np.stack(arrays)).reshape(stored.shape)


def _unpack(pages: list[Any], shape: Shape) -> Raster:
    """Decode into a nameless scratch file, once: every strip would otherwise be decoded for each tile across it."""
    key = pages[0].keyframe
    scratch = RawRaster(tempfile.TemporaryFile(), 0, (len(pages), *key.shaped), key.dtype)  # noqa: SIM115
    for number, page in enumerate(pages):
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
