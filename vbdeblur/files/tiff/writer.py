"""Uncompressed TIFFs, in the flavour of their input, whose pixels can be filled in by region."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tifffile

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files import exif, iptc, xmp
from vbdeblur.files.ifd import ASCII, SIZES, Layout, Order
from vbdeblur.files.picture import SOFTWARE, Picture
from vbdeblur.files.tiff import imagej, maps
from vbdeblur.pipeline.parts import Raster
from vbdeblur.pipeline.rasters import RawRaster

CLASSIC_BYTES = 2**32 - 2**26  # past this, offsets need BigTIFF
STRIP_BYTES = 2**20  # so that other programs can read by region too
PHOTOMETRICS = {"grey": ("minisblack", 1), "rgb": ("rgb", 3), "cmyk": ("separated", 4)}
SHAPED_LAYOUT = ("shape", "axes", "truncated")  # tifffile works these out
Tag = tuple[int, int, int, Any, bool]  # as tifffile takes them


def holds(picture: Picture, name: str) -> bool:
    return True


@contextmanager
def create(path: Path, pictures: Sequence[Picture]) -> Iterator[list[Raster]]:
    """Write everything but the pixels, and yield the places for them."""
    if len(pictures) == 1 and _packed_bits(pictures[0]):  # such rows have no byte of their own for each pixel
        yield [pictures[0].pixels]
        _write(path, pictures, pictures[0].pixels[...])
        return
    order, offsets = _write(path, pictures)
    with path.open("r+b") as file:
        pairs = zip(offsets, (picture.pixels for picture in pictures), strict=True)
        yield [RawRaster(file, offset, pixels.shape, pixels.dtype.newbyteorder(order)) for offset, pixels in pairs]
    _update_records(path, pictures)


def _update_records(path: Path, pictures: Sequence[Picture]) -> None:
    """Each is on its series' first page."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = 0
        for picture in pictures:
            if picture.record:
                tiff.pages[page].aspage().tags[exif.HISTORY].overwrite(json.dumps(picture.record))
            page += math.prod(picture.size(axis) for axis in picture.axes if axis not in "YXS")


def _packed_bits(picture: Picture) -> int | None:
    """tifffile packs bits rightly only in a little-endian file."""
    bits = (picture.ceiling or 0).bit_length()
    if bits and exif.for_tiff(picture.exif)[0] == ">":
        return None
    return bits if 8 < bits < 16 and picture.ceiling == 2**bits - 1 else None


def _write(path: Path, pictures: Sequence[Picture], packed: Array | None = None) -> tuple[Order, list[int]]:
    """Returns the byte order, and where each picture's pixels start."""
    first = pictures[0]
    big = sum(math.prod(picture.pixels.shape) * picture.pixels.dtype.itemsize for picture in pictures) > CLASSIC_BYTES
    block = exif.updated(first) if first.exif else None
    order, tree = exif.for_tiff(block)
    layout, has_note = Layout(order, big), exif.MAKER_NOTE in tree.get(exif.PHOTO, ())
    flavour, tags, offsets = _flavour(pictures, big), _exif_tags(tree, layout), []
    is_imagej = flavour.pop("imagej", False)
    # A caption is the first description, unless the flavour needs that for itself.
    if flavour["metadata"] is None and "description" not in flavour and exif.CAPTION in tree[0]:
        flavour["description"] = tree[0][exif.CAPTION].data.rstrip(b"\0")
        tags = [tag for tag in tags if tag[0] != exif.CAPTION]
    with tifffile.TiffWriter(path, byteorder=layout.order, bigtiff=big, imagej=is_imagej, ome=False) as tiff:
        if block and has_note:
            tiff.filehandle.write(block[tiff.filehandle.tell() :] + bytes(len(block) % 2))
        for picture in pictures:
            shape, dtype = picture.pixels.shape, picture.pixels.dtype
            place = tiff.write(
                packed,
                shape=shape,
                dtype=dtype,
                bitspersample=None if packed is None else _packed_bits(picture),
                rowsperstrip=max(1, STRIP_BYTES // (picture.size("X") * picture.size("S") * dtype.itemsize)),
                iccprofile=picture.icc,
                software=SOFTWARE,
                extratags=[*tags, *_tags(picture)],
                returnoffset=True,
                **_samples(picture) | _resolution(picture) | flavour,
            )
            offsets.append(place[0] if place else 0)
            flavour, tags = {"metadata": None}, []
    if len(tree) > 1:
        _add_directories(path, layout, tree, has_note)
    return layout.order, offsets


def _samples(picture: Picture) -> dict[str, Any]:
    if picture.size("S") == 1 or not picture.axes.endswith(("YXS", "SYX")):
        return {"photometric": "minisblack"}
    photometric, colours = PHOTOMETRICS[picture.colour]
    extra = ["unspecified"] * (picture.size("S") - colours - picture.alpha)
    extra += ["assocalpha" if picture.premultiplied else "unassalpha"] * picture.alpha
    planar = "contig" if picture.axes.endswith("S") else "separate"
    return {"photometric": photometric, "planarconfig": planar, "extrasamples": extra or None}


def _resolution(picture: Picture) -> dict[str, Any]:
    return {"resolution": size[:2], "resolutionunit": size[2]} if (size := picture.resolution) else {}


def _flavour(pictures: Sequence[Picture], big: bool) -> dict[str, Any]:
    """Whichever is written, the pixel size and the time step go with it."""
    picture = pictures[0]
    native, axes = picture.native, picture.axes
    has_flavour = "imagej" in native or "shaped" in native
    needs_ome = (picture.steps or picture.channels) and set(axes) <= set("TZCYXS") and not has_flavour
    if len(pictures) > 1 or "ome" in native or needs_ome:
        from vbdeblur.files import ome

        if all(ome.layout(each) is not None for each in pictures):
            return {"description": ome.document(pictures), "metadata": None}
        if len(pictures) > 1:
            raise DeblurError(f"OME-TIFF cannot hold several series with the axes {axes}: choose one with --hdu")
    if "imagej" in native and imagej.holds(picture) and not big:
        return {"imagej": True, **imagej.options(picture)}
    described = {key: value for key, value in native.get("shaped", {}).items() if key not in SHAPED_LAYOUT}
    if "imagej" in native:
        described = {key: value for key, value in imagej.metadata(picture).items() if key not in imagej.BINARY}
    if picture.voxel:
        described["voxel_nm"] = picture.voxel
    if picture.interval:
        described["interval_s"] = picture.interval
    plain = axes in ("YX", "YXS", "SYX") and 1 not in picture.pixels.shape and not described
    return {"metadata": None if plain else described | {"axes": axes}}


def _tags(picture: Picture) -> Iterator[Tag]:
    if text := xmp.updated(picture):
        yield xmp.TAG, 1, len(text), text, True
    if picture.iptc:
        yield iptc.TAG, 7, len(picture.iptc), picture.iptc, True
    if picture.record:
        yield exif.HISTORY, ASCII, 0, json.dumps(picture.record), True
    yield from maps.written(picture)


def _exif_tags(tree: exif.Tree, layout: Layout) -> list[Tag]:
    """tifffile writes no directories, so each is a placeholder under the code before its own."""
    kept = [(tag, entry) for tag, entry in tree[0].items() if tag in exif.DESCRIPTIVE and entry.kind <= 12]
    kept += [(tag - 1, layout.entry(0)) for tag in (exif.PHOTO, exif.GPS) if tree.get(tag)]
    return [(tag, kind, len(data) // SIZES[kind], data, True) for tag, (kind, data, _) in kept]


def _add_directories(path: Path, layout: Layout, tree: exif.Tree, note_stays: bool) -> None:
    """Write them at the end of the file, and point their placeholders at them."""
    with tifffile.TiffFile(path) as tiff:
        places = {tag.code + 1: tag.offset for tag in tiff.pages.first.tags}
    with path.open("r+b") as file:
        for tag, (kind, data, _) in exif.append_directories(file, layout, tree, note_stays).items():
            file.seek(places[tag])
            file.write(struct.pack(f"{layout.order}HH{layout.word}", tag, kind, 1) + data)
