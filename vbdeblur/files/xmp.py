"""XMP, less whatever is no longer true of the file that carries it."""

from __future__ import annotations

import re

from vbdeblur.files.picture import Picture

TAG = 700  # in TIFF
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
DEVELOPMENT = ("ns.adobe.com/camera-raw-settings", "darktable.sf.net")  # a RAW converter's, of the sensor's values
GONE = r"MotionPhoto\w*|MicroVideo\w*|Thumbnails"
SIZES = {"ImageWidth": "X", "ImageLength": "Y", "PixelXDimension": "X", "PixelYDimension": "Y"}


def orientation(packet: bytes | None) -> int:
    """As in EXIF, which has the last word where it has one."""
    text = (packet or b"").decode("latin-1")
    found = re.search(_number_of("Orientation", text), text)
    return int(found[2][:3]) if found else 1


def find_packet(data: bytes) -> bytes | None:
    """By scanning, as the specification provides for formats whose structure isn't known."""
    start = data.find(b"<x:xmpmeta")
    end = data.find(b"</x:xmpmeta>", start)
    return data[start:end] + b"</x:xmpmeta>" if 0 <= start < end else None


def developed(packet: bytes | None) -> bytes | None:
    """Without a converter's settings, which it would apply a second time."""
    return packet and _without(packet.decode("latin-1"), DEVELOPMENT).encode("latin-1")


def updated(picture: Picture) -> bytes | None:
    """The text is edited in place, so that all else stays byte for byte."""
    if not picture.xmp:
        return None
    text = picture.xmp.decode("latin-1")
    for name, value in {"Orientation": 1, **{name: picture.size(axis) for name, axis in SIZES.items()}}.items():
        text = re.sub(_number_of(name, text), rf"\g<1>{value}", text)
    return _without(text, ATTACHMENTS).encode("latin-1")


def _prefixes(text: str, addresses: tuple[str, ...]) -> list[str]:
    declared = re.findall(r"""xmlns:([\w-]+)\s*=\s*["']https?://([^"']*)""", text)
    return [prefix for prefix, address in declared if address.startswith(addresses)]


def _number_of(name: str, text: str) -> str:
    """A pattern for one of TIFF's or EXIF's properties, as an attribute or an element, and then its value."""
    prefixes = "|".join(["tiff", "exif", *_prefixes(text, ("ns.adobe.com/tiff", "ns.adobe.com/exif"))])
    return rf"""(\b(?:{prefixes}):{name}(?:\s*=\s*["']|\s*>)\s*)([0-9]+)"""


def _without(text: str, addresses: tuple[str, ...]) -> str:
    """These namespaces, and whatever is `GONE`."""
    name = "|".join([*(rf"{prefix}:[\w-]+" for prefix in _prefixes(text, addresses)), rf"\w+:(?:{GONE})"])
    text = re.sub(rf"<({name})(?:\s[^<>]*?)?(?:/>|>.*?</\1>)", "", text, flags=re.DOTALL)
    text = re.sub(rf"""\s(?:{name})\s*=\s*(?:"[^"]*"|'[^']*')""", "", text)
    for address in addresses:
        text = re.sub(rf"""\sxmlns:[\w-]+\s*=\s*["']https?://{re.escape(address)}[^"']*["']""", "", text)
    return text
