"""HEIC and AVIF. libheif reads the container of both, and decodes HEVC; imagecodecs decodes AV1 at any depth."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np
import pillow_heif

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files import exif
from vbdeblur.files.formats import AVIF, identify
from vbdeblur.files.picture import Picture, flat_picture
from vbdeblur.files.png import SDR_CURVES

UNSPECIFIED, BT709, SRGB_CURVE = 2, 1, 13  # the codes of ITU-T H.273


def read(path: Path) -> Picture:
    """The primary image. Both formats turn it as their container says, and EXIF's orientation only repeats that."""
    _check_complete(path)
    file, is_avif = _open(path), identify(path) is AVIF
    bands, info, (width, height) = file.mode.partition(";")[0], file.info, file.size
    rest: dict[str, Any] = exif.fields(info["exif"]) | _colour(info) | {"orientation": 1}
    if len(file) > 1:
        more = Notice("more-images", f"The file holds {len(file)} images; only the primary one was read.")
        rest["notices"] = (*rest.get("notices", ()), more)
    if is_avif:
        rest["orientation"] = _avif_orientation(path)
        width, height = (height, width) if rest["orientation"] > 4 else (width, height)

    def load() -> Array:
        if is_avif:
            import imagecodecs

            values = imagecodecs.avif_decode(data := path.read_bytes(), numthreads=1)
            values = values[_clean_aperture(data, values.shape[:2], (height, width))]
        else:
            values = np.array(_open(path))  # a copy, since libheif frees its own with the file
        return _widened(_with_bands(values, len(bands)), info["bit_depth"])

    return flat_picture(
        height,
        width,
        len(bands),
        np.uint16 if info["bit_depth"] > 8 else np.uint8,
        load,
        premultiplied=bands.endswith("a") and not is_avif,
        lossy=True,
        xmp=info.get("xmp"),
        iptc=next((block["data"] for block in info["metadata"] if block["type"] == "iptc"), None),
        **rest,
    )


def _open(path: Path) -> Any:
    return pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _boxes(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """The name and the end of each box from here on, with `file` at the start of its contents."""
    start, last = file.tell(), file.seek(0, 2)
    while file.seek(start) + 8 <= last:
        size, name = struct.unpack(">I4s", file.read(8))
        end = start + (int.from_bytes(file.read(8)) if size == 1 else size or last - start)
        if end < file.tell():
            return
        yield name, end
        start = min(end, last)


def _contents(data: bytes) -> list[tuple[bytes, bytes]]:
    return [(name, data[file.tell() : end]) for file in [BytesIO(data)] for name, end in _boxes(file)]


def _check_complete(path: Path) -> None:
    """libheif would paint the tiles that are missing black."""
    with path.open("rb") as file:
        if any(name == b"mdat" and end > path.stat().st_size for name, end in _boxes(file)):
            raise DeblurError("the file is damaged: it is cut short")


def _primary_properties(data: bytes) -> dict[bytes, bytes]:
    """The boxes that ISO/IEC 23008-12 associates with the primary image."""
    meta = dict(_contents(dict(_contents(data))[b"meta"][4:]))
    primary, boxes = int.from_bytes(meta[b"pitm"][4:]), dict(_contents(meta[b"iprp"]))
    properties, links = _contents(boxes[b"ipco"]), BytesIO(boxes[b"ipma"])
    version, flags, count = struct.unpack(">BxxBI", links.read(8))
    width = 2 if flags & 1 else 1  # of an index, whose top bit says only whether the property is essential
    for _ in range(count):
        item = int.from_bytes(links.read(4 if version else 2))
        indices = [int.from_bytes(links.read(width)) % 2 ** (8 * width - 1) for _ in range(links.read(1)[0])]
        if item == primary:
            return dict(properties[index - 1] for index in indices if index)
    return {}


def _clean_aperture(data: bytes, stored: Shape, shown: Shape) -> Region:
    """The crop, which libavif leaves to its caller. The `clap` box gives its centre, from the image's."""
    if stored == shown:
        return ()
    right, right_over, down, down_over = struct.unpack_from(">iIiI", _primary_properties(data)[b"clap"], 16)
    offsets = down / down_over, right / right_over
    starts = [max(0, int((whole - part) / 2 + at)) for whole, part, at in zip(stored, shown, offsets, strict=True)]
    return tuple(slice(start, start + size) for start, size in zip(starts, shown, strict=True))


def _colour(info: dict[str, Any]) -> dict[str, Any]:
    """An ICC profile; or else codes for the primaries and the curve, which PNG has a chunk for."""
    codes = info.get("nclx_profile")
    if info.get("icc_profile") or not codes:
        return {"icc": info.get("icc_profile") or None}
    primaries, curve = codes["color_primaries"], codes["transfer_characteristics"]
    primaries, curve = BT709 if primaries == UNSPECIFIED else primaries, SRGB_CURVE if curve == UNSPECIFIED else curve
    chunks = [(b"cICP", bytes((primaries, curve, 0, 1)))] * ((primaries, curve) != (BT709, SRGB_CURVE))
    return {"native": {"png": chunks}} | ({} if curve in SDR_CURVES else {"tone": None})


def _avif_orientation(path: Path) -> int:
    from PIL.AvifImagePlugin import AvifImageFile

    with AvifImageFile(path) as image:
        if image.is_animated:
            raise DeblurError("it is an animated AVIF: split it into frames first")
        image.info.pop("xmp", None)  # or Pillow would take an orientation from it
        return image.getexif().get(exif.ORIENTATION, 1)


def _with_bands(values: Array, count: int) -> Array:
    """The two libraries differ on whether grey is one band or three."""
    values = np.atleast_3d(values)
    if values.shape[2] != count:
        colours = values[..., :1] if count < 3 else values[..., :1].repeat(3, axis=2)
        values = np.dstack([colours, values[..., -1:]]) if count % 2 == 0 else colours
    return values[..., 0] if count == 1 else values


def _widened(values: Array, bits: int) -> Array:
    """PNG has no 10 or 12 bits, and its white is 65535."""
    return values if bits <= 8 else np.linspace(0, 65535, 2**bits).round().astype(np.uint16).take(values, mode="clip")
