"""Camera RAW and DNG, through LibRaw.

The picture is the sensor's light from its black level to its white, in the camera's balance and sRGB's primaries.
It is coded by exactly the sRGB curve, which the restoration undoes, so no tone curve comes between it and the blur.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import rawpy

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files import exif, iptc, xmp
from vbdeblur.files.picture import Picture, flat_picture

ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, for each of LibRaw's flips
XMP_WITHIN = 2**20  # bytes from the start, in formats that don't keep it in a TIFF tag, such as CR3 and RAF
DEVELOPMENT = {
    "use_camera_wb": True,
    "no_auto_bright": True,
    "adjust_maximum_thr": 0.0,  # or the brightest pixel might be taken for the sensor's white
    "gamma": (2.4, 12.92),
    "output_bps": 16,
    "user_flip": 0,
}


def read(path: Path) -> Picture:
    with _opened(path) as raw, path.open("rb") as file:
        sizes = raw.sizes
        start = file.read(XMP_WITHIN)
        tags = exif.from_tiff(path) if start[:2] in (b"II", b"MM") else _previews_tags(raw)
    stored = exif.stored_tags(path, {exif.ORIENTATION, xmp.TAG, iptc.TAG})
    packet = stored.get(xmp.TAG) or xmp.find_packet(start)
    is_stated = sizes.flip or exif.ORIENTATION in stored or "orientation" in tags
    aspect = sizes.pixel_aspect
    shape = int(sizes.height / min(aspect, 1) + 0.5), int(sizes.width * max(aspect, 1) + 0.5)

    def load() -> Array:
        with _opened(path) as raw:
            raw.unpack()
            values = raw.postprocess(**DEVELOPMENT)
        if values.shape[:2] != shape:
            raise DeblurError("its sensor has a diagonal grid, which is not read: develop it to a 16-bit TIFF first")
        return np.broadcast_to(values, (*shape, 3))  # a monochrome sensor gives one colour

    rest: dict[str, Any] = {"exif": tags.get("exif"), "tone": "srgb", "icc": imagecodecs.cms_profile("srgb")}
    rest |= {"xmp": xmp.developed(packet), "iptc": stored.get(iptc.TAG)}
    orientation = ORIENTATIONS[sizes.flip & 7] if is_stated else xmp.orientation(packet)
    return flat_picture(*shape, 3, np.uint16, load, orientation=orientation, **rest)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with rawpy.RawPy() as raw:
        try:
            raw.open_file(str(path))
            yield raw
        except rawpy.LibRawError as error:
            reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
            raise DeblurError(
                f"the RAW file is damaged, or from a camera that LibRaw doesn't know ({reason})"
            ) from error


def _previews_tags(raw: Any) -> dict[str, Any]:
    """Formats that aren't TIFF inside keep their EXIF in the JPEG that they carry."""
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        return exif.fields(JpegImageFile(BytesIO(raw.extract_thumb().data)).info.get("exif"))
    except (rawpy.LibRawError, SyntaxError, OSError):
        return {}
