"""What a TIFF's header says: its axes, colours, pixel size and tags."""

from __future__ import annotations

import logging
import re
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
from vbdeblur.files import exif, iptc, xmp
from vbdeblur.files.description import Channel, hex_colour, positive, voxel
from vbdeblur.files.formats import RAW
from vbdeblur.files.picture import Deferred, Picture, bare_picture, parse_record
from vbdeblur.files.tiff import imagej, maps, pixels
from vbdeblur.files.tiff.series import Stored, find

JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
# tifffile labels any array of four planes or channels as RGBA.
DOUBTFUL_ALPHA = Notice(
    "doubtful-alpha",
    "The file calls its last channel alpha, so that was left as it is: --axes CYX or YXC restores it too.",
)
HARMLESS = "TiffTag|OME series failed to read"  # a bad tag; another file of a set that is absent
COLOURS = {
    PHOTOMETRIC.MINISWHITE: "grey",
    PHOTOMETRIC.MINISBLACK: "grey",
    PHOTOMETRIC.PALETTE: "grey",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
}


def read(path: Path, choice: int | str | None) -> Picture | list[Picture]:
    with _refusing_damage(), tifffile.TiffFile(path, omexml=_companion(path)) as tiff:
        if tiff.is_dng:
            return RAW.codec.read(path)
        return [_picture(tiff, stored) for stored in find(tiff, choice)]


def _companion(path: Path) -> str | None:
    """The OME-XML of a file that leaves it to another of its set."""
    with tifffile.TiffFile(path) as tiff:
        named = re.search(r"""<(?:\w+:)?BinaryOnly[^>]*MetadataFile=["']([^"'/\\]+)""", tiff.ome_metadata or "")
    if not named:
        return None
    from html import unescape

    if not (other := path.with_name(unescape(named[1]))).is_file():
        return None
    return other.read_text("utf-8") if other.suffix in (".ome", ".xml") else str(tifffile.tiffcomment(other))


def _picture(tiff: Any, stored: Stored) -> Picture:
    pixels.check_complete(stored)
    series, page, shape, axes, notes = stored.series[0], stored.page, stored.shape, stored.axes, stored.notices
    convert = _conversion(tiff, page, axes)
    by_region = convert is None and pixels.is_by_region(stored)
    values = Deferred(shape, series.dtype, lambda: pixels.load(stored, by_region), by_region)
    picture = Picture(values, axes, notices=notes, **_samples(page))
    if series.kind == "shaped" and axes[-3:-2] in LIST_AXES and "S" not in axes and looks_like_colour(shape):
        picture = bare_picture(values, notices=notes)  # an array of channels, saved as if it were thin pages
    elif series.kind == "shaped" and picture.alpha and (axes[-1] != "S" or series.dtype.kind == "f"):
        picture = replace(picture, notices=(*notes, DOUBTFUL_ALPHA))
    return _with_flavour(_with_tags(convert(picture) if convert else picture, page), tiff, stored)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile only logs a broken chain of pages, and goes on with those that it found."""
    errors: list[str] = []
    thread = threading.get_ident()

    def note(entry: logging.LogRecord) -> bool:
        if entry.thread == thread and entry.levelno >= logging.ERROR and not re.search(HARMLESS, entry.getMessage()):
            errors.append(entry.getMessage())
        return entry.thread != thread

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if errors:
        raise DeblurError(f"the TIFF file is damaged: {errors[0].rpartition('> ')[2]}")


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


def _with_tags(picture: Picture, page: Any) -> Picture:
    tags, tiff = page.tags, page.parent
    x, y = page.resolution
    unit = int(page.resolutionunit) if page.resolutionunit in (1, 2, 3) else 1
    has_caption = bool(page.description) and not (page.is_ome or page.is_imagej or page.is_shaped)
    found: dict[str, Any] = {}
    if has_caption or any(code in tags for code in {*exif.DESCRIPTIVE, *exif.DIRECTORIES} - {exif.CAPTION}):
        found = exif.from_tiff(Path(tiff.filehandle.path), page.offset, has_caption)
    is_photograph = picture.colour == "rgb" and picture.pixels.dtype == np.uint8  # instruments name their make too
    packet = _stored_bytes(tags.get(xmp.TAG))
    ours = page.software.startswith("vbdeblur") and exif.HISTORY in tags
    return replace(
        picture,
        orientation=int(tags.valueof("Orientation", xmp.orientation(packet))),
        resolution=(x, y, unit) if "XResolution" in tags and 0 < x < 2**32 and 0 < y < 2**32 else None,
        nodata=float(tags.valueof(maps.NODATA).replace(",", ".")) if maps.NODATA in tags else None,
        tone=found.get("tone") if is_photograph else None,
        icc=page.iccprofile,
        exif=found.get("exif"),
        xmp=packet,
        iptc=_stored_bytes(tags.get(iptc.TAG)),
        native={"map": maps.read(tags)},
        record=parse_record(tags.valueof(exif.HISTORY)) if ours else {},
        notices=picture.notices + found.get("notices", ()),
    )


def _stored_bytes(tag: Any) -> bytes | None:
    """Whatever type the tag claims to have."""
    if tag is None:
        return None
    with open(tag.parent.filehandle.path, "rb") as file:
        file.seek(tag.valueoffset)
        return file.read(min(tag.valuebytecount, tag.parent.filehandle.size))


def _with_flavour(picture: Picture, tiff: Any, stored: Stored) -> Picture:
    series = stored.series[0]
    if stored.description:
        from vbdeblur.files import ome

        return ome.described(picture, *stored.description)
    if tiff.is_imagej:
        return imagej.described(picture, tiff.imagej_metadata, stored.page)
    if series.kind == "lsm":
        return _of_lsm(picture, tiff.lsm_metadata)
    if series.kind == "shaped":
        metadata = tiff.shaped_metadata[tiff.series.index(series)]
        ours = metadata if picture.record else {}
        size, interval = tuple(ours.get("voxel_nm", ())) or None, ours.get("interval_s")
        return replace(picture, voxel=size, interval=interval, native=picture.native | {"shaped": metadata})
    return picture


def _of_lsm(picture: Picture, metadata: dict[str, Any]) -> Picture:
    shown = metadata.get("ChannelColors") or {}
    pairs = zip(shown.get("ColorNames", ()), shown.get("Colors", ()), strict=False)
    channels = tuple(Channel(name, colour=hex_colour(colour)) for name, colour in pairs)
    return replace(
        picture,
        voxel=voxel(*(positive(metadata.get(f"VoxelSize{axis}"), 1e9) for axis in "ZYX")),
        interval=positive(metadata.get("TimeIntervall")),
        channels=channels if len(channels) == picture.size("C") else (),
        tone="linear",
    )
