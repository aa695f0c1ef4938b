"""IPTC's captions and keywords, and the wrappings that JPEG and PNG put around them."""

from __future__ import annotations

import struct

TAG = 33723  # in TIFF
RESOURCE = 0x0404  # among Photoshop's
_RESOURCE_START = b"8BIM" + struct.pack(">HH", RESOURCE, 0)


def jpeg_segment(data: bytes) -> bytes:
    body = b"Photoshop 3.0\0" + _resource(data)
    return struct.pack(">HH", 0xFFED, len(body) + 2) + body


def raw_profile(data: bytes) -> bytes:
    """ImageMagick's convention for PNG, which ExifTool and Exiv2 follow."""
    resource = _resource(data)
    return b"\nIPTC profile\n%8d\n%s\n" % (len(resource), resource.hex("\n", -36).encode())


def unwrapped(data: bytes) -> bytes | None:
    """Out of Photoshop's resources, if it is among them."""
    if data.startswith(b"8BIM"):
        resource = data.partition(_RESOURCE_START)[2]
        data = resource[4 : 4 + int.from_bytes(resource[:4], "big")]
    return data or None


def _resource(data: bytes) -> bytes:
    return _RESOURCE_START + struct.pack(">I", len(data)) + data + bytes(len(data) % 2)
