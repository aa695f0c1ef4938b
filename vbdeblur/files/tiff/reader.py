"""What a TIFF's header says: its axes, colours, pixel size and tags."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from vbdeblur.core.arrays import Array
from vbdeblur.core.axes import LIST_AXES, looks_like_colour
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import RAW_ADVICE
from vbdeblur.files.picture import Deferred, Picture, bare_picture
from vbdeblur.files.tiff import ome, pixels

RECORD_TAG = 37395  # ImageHistory
XMP_TAG = 700
NODATA_TAG = 42113  # GDAL's
EXIF_TAGS = (271, 272, 306, 315, 33432, 34665, 34853)
MAP_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)  # GeoTIFF's
JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
# tifffile labels any array of four planes or channels as RGBA.
DOUBTFUL_ALPHA = Notice(
    "doubtful-alpha",
    "The file calls its last channel alpha, so that was left as it is: --axes CYX or YXC restores it too.",
)
COLOURS = {
    PHOTOMETRIC.MINISWHITE: "grey",
    PHOTOMETRIC.MINISBLACK: "grey",
    PHOTOMETRIC.PALETTE: "grey",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
}


def read(path: Path, choice: int | str | None) -> Picture:
    with _refusing_damage(), tifffile.TiffFile(path) as tiff:
        if tiff.is_dng:
            raise DeblurError(RAW_ADVICE)
        indices, notes = _choose(tiff, choice)
        chosen = [tiff.series[index] for index in indices]
        for series in chosen:
            pixels.check_complete(series)
        series, page = chosen[0], chosen[0].keyframe
        stacked = len(chosen) > 1
        shape, axes = (len(chosen),) * stacked + series.shape, _distinct("I" * stacked + series.axes)
        convert = _conversion(tiff, page, axes)
        by_region = convert is None and pixels.is_by_region(chosen)
        stored = Deferred(shape, series.dtype, lambda: pixels.load(path, indices, shape, by_region), by_region)
        picture = Picture(stored, axes, notices=notes, **_samples(page))
        if series.kind == "shaped" and axes[-3:-2] in LIST_AXES and "S" not in axes and looks_like_colour(shape):
            picture = bare_picture(stored, notices=notes)  # an array of channels, saved as if it were thin pages
        elif series.kind == "shaped" and picture.alpha and (axes[-1] != "S" or series.dtype.kind == "f"):
            picture = replace(picture, notices=(*notes, DOUBTFUL_ALPHA))
        picture = _with_metadata(convert(picture) if convert else picture, path, tiff, page, indices[0])
    return picture


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile only logs a broken chain of pages, and goes on with those that it found."""
    errors: list[str] = []
    thread = threading.get_ident()

    def note(entry: logging.LogRecord) -> bool:
        if entry.thread == thread and entry.levelno >= logging.ERROR and "TiffTag" not in entry.getMessage():
            errors.append(entry.getMessage())
        return entry.thread != thread

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if errors:
        raise DeblurError(f"the TIFF file is damaged: {errors[0].rpartition('> ')[2]}")


def _choose(tiff: Any, choice: int | str | None) -> tuple[list[int], tuple[Notice, ...]]:
    """Which series to read. Several alike are a stack that was written a page at a time."""
    full = [index for index, series in enumerate(tiff.series) if not series.keyframe.is_reduced]
    if not full:
        raise DeblurError("the TIFF file is damaged: it holds no image")
    if choice is not None:
        if str(choice) not in map(str, range(len(tiff.series))):
            raise DeblurError(f"it has no image {choice}: they are numbered from 0 to {len(tiff.series) - 1}")
        return [int(choice)], ()
    kinds = {(tiff.series[index].shape, tiff.series[index].keyframe.hash) for index in full}
    if len(full) == 1 or (len(kinds) == 1 and not tiff.is_ome):
        return full, ()
    return full[:1], (
        Notice(
            "more-images", f"The file holds {len(full)} different images; only the first was read: choose with --hdu."
        ),
    )


def _distinct(axes: str) -> str:
    spare = (letter for letter in LIST_AXES if letter not in axes)
    return "".join(next(spare) if letter in axes[:place] else letter for place, letter in enumerate(axes))


def _samples(page: Any) -> dict[str, Any]:
    decoded_as_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in JPEG
    if page.photometric not in COLOURS and not decoded_as_rgb:
        name = getattr(page.photometric, "name", page.photometric)
        raise DeblurError(f"its colours are stored as {name}, which is not read: convert it to RGB first")
    if page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel > 1:
        raise DeblurError("it has both a palette and alpha, which is not read: convert it to RGBA first")
    opacities = [kind != EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples]
    if any(opacities[:-1]):
        opacities = []  # tifffile labels any extra channels so; true alpha comes last, and alone
    colour = COLOURS.get(page.photometric, "rgb")
    packed = page.dtype.kind == "u" and isinstance(page.bitspersample, int) and page.bitspersample % 8
    return {
        "colour": colour if page.samplesperpixel >= {"grey": 1, "rgb": 3, "cmyk": 4}[colour] else "grey",
        "alpha": any(opacities),
        "premultiplied": any(opacities) and page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA,
        "ceiling": 2**page.bitspersample - 1 if packed else None,
        "lossy": page.compression in JPEG,
    }


def _conversion(tiff: Any, page: Any, axes: str) -> Callable[[Picture], Picture] | None:
    """What turns the stored values into brightnesses, if they are not that already."""
    if page.photometric == PHOTOMETRIC.PALETTE and not tiff.is_imagej:  # ImageJ's is a display LUT
        table = page.colormap.T
        table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        return lambda p: replace(
            _mapped(p, table.__getitem__, np.uint8, 3), axes=axes + "S", colour="rgb", ceiling=None, lossy=True
        )
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags
    inverted = inverted and not tiff.is_imagej
    shallow = page.dtype.kind in "bu" and isinstance(page.bitspersample, int) and page.bitspersample < 8
    if not (inverted or shallow):
        return None

    def convert(picture: Picture) -> Picture:
        kind = page.dtype.kind
        top = 2**page.bitspersample - 1 if kind in "bu" else -1 if kind == "i" else 1

        def brightness(values: Array) -> Array:
            values = values.astype(np.uint8 if shallow else values.dtype)
            if inverted:
                colours = tuple(slice(-1 if name == "S" and picture.alpha else None) for name in axes)
                values[colours] = top - values[colours]
            return np.linspace(0, 255, top + 1).round().astype(np.uint8)[values] if shallow else values

        mapped = _mapped(picture, brightness, np.uint8 if shallow else page.dtype)
        return replace(mapped, ceiling=None) if shallow else mapped

    return convert


def _mapped(picture: Picture, function: Callable[[Array], Array], dtype: Any, *samples: int) -> Picture:
    stored = picture.pixels
    return replace(picture, pixels=Deferred((*stored.shape, *samples), dtype, lambda: function(stored[...])))


def _with_metadata(picture: Picture, path: Path, tiff: Any, page: Any, index: int) -> Picture:
    tags = page.tags
    x, y = page.resolution
    unit = int(page.resolutionunit) if page.resolutionunit in (1, 2, 3) else 1
    resolution = (x, y, unit) if "XResolution" in tags and 0 < x < 2**32 and 0 < y < 2**32 else None
    native: dict[str, Any] = {"map": {code: (tags[code].dtype, tags[code].value) for code in MAP_TAGS if code in tags}}
    voxel = None
    if tiff.is_ome:
        native["ome"] = ome.select(tiff.ome_metadata, index)
        voxel = ome.voxel(native["ome"])
    elif tiff.is_imagej:
        native["imagej"] = tiff.imagej_metadata
        voxel = _imagej_voxel(tiff.imagej_metadata, resolution)
    elif tiff.is_shaped:
        native["shaped"] = tiff.shaped_metadata[index]
    found: dict[str, Any] = {}
    described = bool(page.description) and not (
        tiff.is_ome or tiff.is_imagej or page.shaped_description == page.description
    )
    if described or any(code in tags for code in EXIF_TAGS):
        from vbdeblur.files import exif

        found = exif.from_tiff(path, page.offset, tiff.byteorder, tiff.is_bigtiff, described)
    ours = page.software.startswith("vbdeblur") and RECORD_TAG in tags
    xmp = tags.valueof(XMP_TAG)
    return replace(
        picture,
        orientation=int(tags.valueof("Orientation", 1)),
        resolution=resolution,
        voxel=voxel,
        nodata=float(tags.valueof(NODATA_TAG).replace(",", ".")) if NODATA_TAG in tags else None,
        icc=page.iccprofile,
        exif=found.get("exif"),
        xmp=xmp if isinstance(xmp, bytes) else None,
        native=native,
        record=json.loads(tags.valueof(RECORD_TAG)) if ours else {},
        notices=picture.notices + found.get("notices", ()),
    )


def _imagej_voxel(metadata: dict[str, Any], resolution: tuple[float, float, int] | None) -> tuple[float, ...] | None:
    unit = ome.NANOMETRES.get(metadata.get("unit", ""))
    if not (unit and resolution):
        return None
    step = abs(metadata.get("spacing", 0)) * ome.NANOMETRES.get(metadata.get("zunit", ""), unit)
    pixel = (unit / resolution[1], unit / resolution[0])
    return (step, *pixel) if step else pixel
