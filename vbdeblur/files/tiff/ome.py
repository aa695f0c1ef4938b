"""OME-XML is kept whole, with only what describes the stored pixels brought up to date."""

from __future__ import annotations

import math
from xml.etree import ElementTree

from vbdeblur.files.picture import Picture

NANOMETRES = {"Å": 0.1, "nm": 1, "µm": 1e3, "μm": 1e3, "\\u00B5m": 1e3, "um": 1e3, "micron": 1e3, "microns": 1e3}
NANOMETRES |= {"mm": 1e6, "cm": 1e7, "m": 1e9}
TYPES = {"float32": "float", "float64": "double"}


def select(xml: str, index: int) -> str:
    """The description of one of the file's images."""
    root = ElementTree.fromstring(xml)
    for position, image in enumerate(root.findall("{*}Image")):
        if position != index:
            root.remove(image)
    return _text(root)


def voxel(xml: str) -> tuple[float, ...] | None:
    pixels = _pixels(ElementTree.fromstring(xml))
    z, y, x = (
        float(pixels.get(f"PhysicalSize{axis}", 0)) * NANOMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "ZYX"
    )
    return None if not (y > 0 and x > 0) else (z, y, x) if z > 0 else (y, x)


def describe(xml: str, picture: Picture) -> bytes:
    """The description of `picture`, written as consecutive pages of one file."""
    root = ElementTree.fromstring(xml)
    root.attrib.pop("UUID", None)
    pixels, dtype = _pixels(root), picture.pixels.dtype.name
    pixels.attrib.pop("SignificantBits", None)
    pixels.attrib |= {"SizeX": str(picture.size("X")), "SizeY": str(picture.size("Y"))}
    pixels.attrib |= {"Type": TYPES.get(dtype, dtype), "BigEndian": "false"}
    channels = pixels.findall("{*}Channel")
    if "S" in picture.axes:  # a variance map has no alpha
        pixels.set("SizeC", str(picture.size("C") * picture.size("S")))
        for channel in channels:
            channel.set("SamplesPerPixel", str(picture.size("S")))
    for stored in pixels.findall("{*}TiffData"):
        pixels.remove(stored)
    planes = math.prod(picture.size(axis) for axis in picture.axes if axis not in "YXS")
    tag = pixels.tag.removesuffix("Pixels") + "TiffData"
    pixels.insert(len(channels), ElementTree.Element(tag, IFD="0", PlaneCount=str(planes)))
    return b'<?xml version="1.0" encoding="UTF-8"?>' + _text(root).encode()


def _pixels(root: ElementTree.Element) -> ElementTree.Element:
    return root.findall("{*}Image/{*}Pixels")[0]


def _text(root: ElementTree.Element) -> str:
    # Readers look for a bare <OME> element, so its namespace must have no prefix.
    ElementTree.register_namespace("", root.tag[1:].partition("}")[0])
    return ElementTree.tostring(root, "unicode")
