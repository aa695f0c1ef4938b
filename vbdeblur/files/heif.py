"""HEIC and AVIF. libheif reads the container of both, and decodes HEVC; imagecodecs decodes AV1 at any depth."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif

from vbdeblur.core.arrays import Array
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

            values = imagecodecs.avif_decode(path.read_bytes(), numthreads=1)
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
    return pi_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _check_complete(path: Path) -> None:
    """libheif would paint the tiles that are missing black."""
    with path.open("rb") as file:
        while len(header := file.read(16)) == 16:
            size, name, long_size = struct.unpack(">I4sQ", header)
            end = file.tell() - 16 + (long_size if size == 1 else size)
            if name == b"mdat" and end > path.stat().st_size:
                raise DeblurError("the file is damaged: it is cut short")
            if not file.tell() - 16 < end < path.stat().st_size:
                return
            file.seek(end)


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
