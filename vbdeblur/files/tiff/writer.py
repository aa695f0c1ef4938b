"""Uncompressed TIFFs, in the flavour of their input, whose pixels can be filled in by region."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from vbdeblur.core.arrays import Array
from vbdeblur.files.picture import SOFTWARE, Picture
from vbdeblur.files.raw import RawRaster
from vbdeblur.files.tiff import ome
from vbdeblur.files.tiff.reader import RECORD_TAG, XMP_TAG
from vbdeblur.pipeline.parts import Raster

CLASSIC_BYTES = 2**32 - 2**26  # past this, offsets need BigTIFF
STRIP_BYTES = 2**20  # so that other programs can read by region too
PHOTOMETRICS = {"grey": ("minisblack", 1), "rgb": ("rgb", 3), "cmyk": ("separated", 4)}
IMAGEJ_LAYOUT = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")  # tifffile works these out
IMAGEJ_DISPLAY = ("min", "max", "Ranges")
IMAGEJ_POSITIONS = ("ROI", "Overlays")
TIE_POINTS, MAP_MATRIX = 33922, 34264


def holds(picture: Picture, name: str) -> bool:
    return True


def write(path: Path, picture: Picture, name: str) -> None:
    _write(path, picture, picture.pixels[...])


@contextmanager
def create(path: Path, pictures: Sequence[Picture]) -> Iterator[list[Raster]]:
    """Write everything but the pixels, and yield the place for them."""
    (picture,) = pictures
    shape, dtype = picture.pixels.shape, picture.pixels.dtype
    if _packed_bits(picture):  # such rows have no byte of their own for each pixel
        yield [picture.pixels]
        write(path, picture, "TIFF")
        return
    offset, _ = _write(path, picture, None)
    with path.open("r+b") as file:
        yield [RawRaster(file, offset, shape, dtype.newbyteorder("<"))]


def _packed_bits(picture: Picture) -> int | None:
    bits = (picture.ceiling or 0).bit_length()
    return bits if 8 < bits < 16 and picture.ceiling == 2**bits - 1 else None


def _write(path: Path, picture: Picture, values: Array | None) -> Any:
    shape, dtype = picture.pixels.shape, picture.pixels.dtype
    big = math.prod(shape) * dtype.itemsize > CLASSIC_BYTES
    options = _samples(picture) | _flavour(picture, big)
    if picture.resolution:
        options |= {"resolution": picture.resolution[:2], "resolutionunit": picture.resolution[2]}
    tags = _tags(picture, big)
    # A caption is the first description, unless the flavour needs that for itself.
    if options.get("metadata") is None and "description" not in options:
        options["description"] = next((tag[3] for tag in tags if tag[0] == 270), None)
        tags = [tag for tag in tags if tag[0] != 270]
    place = tifffile.imwrite(
        path,
        values,
        shape=shape,
        dtype=dtype,
        byteorder="<",
        bigtiff=big,
        bitspersample=_packed_bits(picture),
        rowsperstrip=max(1, STRIP_BYTES // (picture.size("X") * picture.size("S") * dtype.itemsize)),
        iccprofile=picture.icc,
        software=SOFTWARE,
        extratags=tags,
        returnoffset=True,
        **options,
    )
    if picture.exif:
        from vbdeblur.files import exif

        exif.append_to_tiff(path, picture.exif)
    return place


def _samples(picture: Picture) -> dict[str, Any]:
    if picture.size("S") == 1 or not picture.axes.endswith(("YXS", "SYX")):
        return {"photometric": "minisblack"}
    photometric, colours = PHOTOMETRICS[picture.colour]
    extra = ["unspecified"] * (picture.size("S") - colours - picture.alpha)
    extra += ["assocalpha" if picture.premultiplied else "unassalpha"] * picture.alpha
    planar = "contig" if picture.axes.endswith("S") else "separate"
    return {"photometric": photometric, "planarconfig": planar, "extrasamples": extra or None}


def _flavour(picture: Picture, big: bool) -> dict[str, Any]:
    native, axes = picture.native, picture.axes
    if "ome" in native:
        return {"description": ome.describe(native["ome"], picture), "metadata": None, "ome": False}
    # Whichever flavour is written, the pixel size goes with it.
    described = dict(native.get("imagej") or native.get("shaped") or {})
    stale = IMAGEJ_LAYOUT + ("shape", "axes", "truncated") + IMAGEJ_POSITIONS * bool(picture.corner)
    stale += IMAGEJ_DISPLAY * (picture.record.get("content") == "variance")
    described = {key: value for key, value in described.items() if key not in stale}
    types = "B" if "S" in axes else "BHhf"
    if "imagej" in native and re.fullmatch("T?Z?C?YXS?", axes) and picture.pixels.dtype.char in types and not big:
        return {"imagej": True, "metadata": described | {"axes": axes}}
    if "imagej" in native:
        described = {key: value for key, value in described.items() if isinstance(value, str | int | float)}
    elif picture.voxel:
        described["voxel_nm"] = picture.voxel
    plain = axes in ("YX", "YXS", "SYX") and 1 not in picture.pixels.shape and not described
    return {"ome": False, "metadata": None if plain else described | {"axes": axes}}


def _tags(picture: Picture, big: bool) -> list[tuple[int, int, int, Any, bool]]:
    tags = []
    if picture.exif:
        from vbdeblur.files import exif

        tags += exif.tiff_tags(picture.exif, big)
    if picture.xmp:
        tags.append((XMP_TAG, 1, len(picture.xmp), picture.xmp, True))
    if picture.record:
        tags.append((RECORD_TAG, 2, 0, json.dumps(picture.record), True))
    for code, (kind, value) in picture.native.get("map", {}).items():
        value = value.encode() if isinstance(value, str) else _shifted(code, np.ravel(value), picture.corner or (0, 0))
        tags.append((code, kind, len(value), value, True))
    return tags


def _shifted(code: int, numbers: Array, corner: tuple[int, int]) -> list[Any]:
    """A GeoTIFF tag's numbers, for a picture that starts at `corner` of the original."""
    row, column = corner
    if code == TIE_POINTS:
        numbers = numbers.reshape(-1, 6) - (column, row, 0, 0, 0, 0)
    elif code == MAP_MATRIX:
        numbers = numbers.reshape(4, 4) @ [[1, 0, 0, column], [0, 1, 0, row], [0, 0, 1, 0], [0, 0, 0, 1]]
    return numbers.ravel().tolist()
