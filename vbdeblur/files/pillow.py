"""JPEG, WebP, BMP and GIF, through Pillow."""

from __future__ import annotations

from io import BytesIO
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from PIL import Image

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files import exif, iptc, xmp
from vbdeblur.files.formats import identify
from vbdeblur.files.picture import Picture, flat_picture
from vbdeblur.files.png import SDR_CURVES

# Not `Image.open`, whose limit on pixels is below ours, and which hides why a file is refused.
PLUGINS = {"JPEG": "Jpeg", "WebP": "WebP", "BMP": "Bmp", "GIF": "Gif"}
MAX_SIDE = {"JPEG": 65500, "WebP": 16383, "BMP": 2**31}
SEGMENT_BYTES = 65500  # the most of one kind of metadata that a JPEG has room for
END_MARKER = b"\xff\xd9"
OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 97, "subsampling": 0},
    "WebP": {"lossless": True, "exact": True},
    "BMP": {},
}


def read(path: Path) -> Picture:
    name = identify(path).name
    opener = resolve_name(f"PIL.{PLUGINS[name]}ImagePlugin:{PLUGINS[name]}ImageFile")
    try:
        image = opener(path)
    except SyntaxError as error:
        if "12-bit" in str(error):
            raise DeblurError("it is a 12-bit JPEG, which is not read: convert it to a 16-bit TIFF first") from error
        raise
    with image:
        if getattr(image, "is_animated", False):
            raise DeblurError(f"it is an animated {name}: split it into frames first")
        mode, info, (width, height) = _mode(image), image.info, image.size
        lossy = name in ("JPEG", "GIF") or image.mode == "P" or (name == "WebP" and b"VP8L" not in path.read_bytes())

    def decode(source: Path | BytesIO) -> Array:
        with opener(source) as image:
            return np.asarray(image if image.mode == mode else image.convert(mode))

    def load() -> Array:
        try:
            return decode(path)
        except OSError:
            if name != "JPEG":
                raise
        # Some phones leave out the end marker. All else is there if what follows it makes no difference.
        data = path.read_bytes()
        one, other = (decode(BytesIO(data + filler * 64 + END_MARKER)) for filler in (b"\0", b"\x6b"))
        if not np.array_equal(one, other):
            raise DeblurError("the JPEG file is damaged: it is cut short")
        return one

    rest: dict[str, Any] = {"orientation": xmp.orientation(info.get("xmp"))} | exif.fields(info.get("exif"))
    rest |= {"colour": "cmyk", "alpha": False} if mode == "CMYK" else {}
    x, y = map(float, info.get("dpi", (0, 0)))
    if x > 0 and y > 0:
        rest["resolution"] = (x, y, 2)
    return flat_picture(
        height,
        width,
        len(mode),
        np.uint8,
        load,
        lossy=lossy,
        icc=info.get("icc_profile") or None,
        xmp=info.get("xmp"),
        iptc=info.get("photoshop", {}).get(iptc.RESOURCE),
        comment=info.get("comment"),
        **rest,
    )


def holds(picture: Picture, name: str) -> bool:
    return (
        picture.is_flat
        and (picture.pixels.dtype == np.uint8 or _may_be_narrowed(picture))
        and (picture.colour != "cmyk" or name == "JPEG")
        and (not picture.alpha or (name == "WebP" and not picture.premultiplied))
        and max(picture.pixels.shape) <= MAX_SIDE[name]
    )


def write(path: Path, picture: Picture, name: str) -> None:
    pixels = picture.flat()
    if pixels.dtype != np.uint8:
        pixels = np.linspace(0, 255, (picture.ceiling or 65535) + 1).round().astype(np.uint8)[pixels]
    cmyk = picture.colour == "cmyk"
    image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes()) if cmyk else Image.fromarray(pixels)
    room = SEGMENT_BYTES if name == "JPEG" else 2**30
    block, text = exif.updated(picture, bool(picture.record), room), xmp.updated(picture)
    metadata = {
        "icc_profile": picture.icc,
        "exif": block and exif.PREFIX + block,
        "xmp": len(text or b"") <= room and text,
        "extra": picture.iptc and len(picture.iptc) <= room and iptc.jpeg_segment(picture.iptc),
        "comment": picture.comment and picture.comment[:room],
        "dpi": picture.dpi,
    }
    encoded = BytesIO()  # given a file, Pillow can miss a failure of its last write
    image.save(encoded, name, **OPTIONS[name], **{key: value for key, value in metadata.items() if value})
    path.write_bytes(encoded.getbuffer())


def _may_be_narrowed(picture: Picture) -> bool:
    """A photograph of 16 bits looks the same in 8. Counts of light would lose their meaning, and HDR its curve."""
    is_hdr = any(name == b"cICP" and data[1] not in SDR_CURVES for name, data in picture.native.get("png", ()))
    return picture.pixels.dtype == np.uint16 and not picture.is_measurement and not is_hdr


def _mode(image: Image.Image) -> str:
    """The plain mode that holds the image: L, LA, RGB, RGBA or CMYK."""
    if image.mode == "CMYK":
        return "CMYK"
    return ("L" if image.mode in ("1", "L", "LA") else "RGB") + ("A" if image.has_transparency_data else "")
