"""XMP, less whatever is no longer true of the file that carries it."""

from __future__ import annotations

import re

from vbdeblur.files.picture import Picture

# Namespaces for what lay after the input's pixels: a gain map, a video, a depth map, a second picture or more XMP.
ATTACHMENTS = (
    "ns.adobe.com/hdr-gain-map",
    "ns.apple.com/HDRGainMap",
    "ns.google.com/photos/1.0/container",
    "ns.google.com/photos/1.0/depthmap",
    "ns.google.com/photos/1.0/image",
    "ns.google.com/photos/1.0/audio",
    "ns.google.com/photos/dd/1.0/device",
    "ns.adobe.com/xmp/note",
)
GONE = r"MotionPhoto\w*|MicroVideo\w*|Thumbnails"
SIZES = {"ImageWidth": "X", "ImageLength": "Y", "PixelXDimension": "X", "PixelYDimension": "Y"}


def updated(picture: Picture) -> bytes | None:
    """The text is edited in place, so that all else stays byte for byte."""
    if not picture.xmp:
        return None
    text = picture.xmp.decode("latin-1")
    for name, value in {"Orientation": 1, **{name: picture.size(axis) for name, axis in SIZES.items()}}.items():
        text = re.sub(rf"""((?:tiff|exif):{name}(?:\s*=\s*["']|>)\s*)\d+""", rf"\g<1>{value}", text)
    declared = re.findall(r"""xmlns:([\w-]+)\s*=\s*["']https?://([^"']*)""", text)
    names = [rf"{prefix}:[\w-]+" for prefix, address in declared if address.startswith(ATTACHMENTS)]
    name = "|".join([*names, rf"\w+:(?:{GONE})"])
    text = re.sub(rf"<({name})(?:\s[^<>]*?)?(?:/>|>.*?</\1>)", "", text, flags=re.DOTALL)
    text = re.sub(rf"""\s(?:{name})\s*=\s*(?:"[^"]*"|'[^']*')""", "", text)
    for address in ATTACHMENTS:
        text = re.sub(rf"""\sxmlns:[\w-]+\s*=\s*["']https?://{re.escape(address)}[^"']*["']""", "", text)
    return text.encode("latin-1")
