"""OME-XML is kept whole, with only what describes the stored pixels brought up to date.

It is edited as a tree, and not through a model of the schema: real files break the schema, and must lose nothing.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from vbdeblur.files.description import NANOMETRES, SECONDS, Channel, hex_colour, positive, voxel
from vbdeblur.files.picture import SOFTWARE, Picture

SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
TYPES = {"float32": "float", "float64": "double"}
MODES: dict[str, Any] = {
    "WideField": "widefield",
    "LaserScanningConfocalMicroscopy": "confocal",
    "SpinningDiskConfocal": "confocal",
}
TRANSMITTED = ("Brightfield", "Phase", "DIC", "HoffmanModulation", "ObliqueIllumination", "PolarizedLight", "Darkfield")
IMMERSIONS = {"Oil": 1.515, "Water": 1.333, "WaterDipping": 1.333, "Glycerol": 1.47, "Air": 1.0}


@dataclass(frozen=True)
class Description:
    root: Element  # which a file's images share
    image: Element
    axes: str  # that the picture had when it was read


def parse(xml: str | bytes) -> tuple[Element, list[Element]]:
    """The root, and its images."""
    root = ElementTree.fromstring(xml)
    return root, root.findall("{*}Image")


def described(picture: Picture, root: Element, image: Element) -> Picture:
    """With the name, voxel, time step and channels that `image` gives it."""
    pixels = _pixels(image)
    return replace(
        picture,
        name=image.get("Name", picture.name),
        voxel=voxel(*(_quantity(pixels, f"PhysicalSize{axis}", "µm") for axis in "ZYX")),
        interval=_interval(pixels),
        channels=_channels(root, image),
        tone="linear" if picture.colour == "grey" else picture.tone,
        native=picture.native | {"ome": Description(root, image, picture.axes)},
    )


def microscope(stated: Callable[[str], str | None]) -> Any:
    """A channel's kind, from the value of each of OME's attributes. Zeiss uses the same words."""
    contrast, mode = stated("ContrastMethod"), stated("AcquisitionMode") or ""
    if contrast in TRANSMITTED or mode == "BrightField":
        return "transmitted"
    return "transmitted" if stated("IlluminationType") == "Transmitted" and not contrast else MODES.get(mode)


def _channels(root: Element, image: Element) -> tuple[Channel, ...]:
    settings = next(iter(image.findall("{*}ObjectiveSettings")), Element(""))
    objectives = root.findall("{*}Instrument/{*}Objective")
    used = [lens for lens in objectives if len(objectives) == 1 or lens.get("ID") == settings.get("ID")]
    lens = used[0] if used else Element("")
    index = positive(settings.get("RefractiveIndex")) or IMMERSIONS.get(lens.get("Immersion", ""))
    channels = map(_channel, _pixels(image).findall("{*}Channel"))
    return tuple(replace(channel, na=positive(lens.get("LensNA")), index=index) for channel in channels)


def _channel(element: Element) -> Channel:
    colour = element.get("Color", "")  # RGBA, as a signed integer
    return Channel(
        name=element.get("Name"),
        microscope=microscope(element.get),
        wavelength=_quantity(element, "EmissionWavelength", "nm"),
        excitation=_quantity(element, "ExcitationWavelength", "nm"),
        colour=hex_colour(f"{int(colour) >> 8 & 0xFFFFFF:06X}") if re.fullmatch(r"-?[0-9]{1,10}", colour) else None,
    )


def _interval(pixels: Element) -> float | None:
    """As it is stated, or else from the times of one plane."""
    times = {
        int(plane.get("TheT", 0)): _quantity(plane, "DeltaT", "s") or 0
        for plane in pixels.findall("{*}Plane[@DeltaT]")
        if plane.get("TheZ", "0") == plane.get("TheC", "0") == "0"
    }
    first, last = min(times, default=0), max(times, default=0)
    listed = positive((times[last] - times[first]) / (last - first)) if last > first else None
    return _quantity(pixels, "TimeIncrement", "s") or listed


def _quantity(element: Element, name: str, unit: str) -> float | None:
    """In nanometres or seconds. `unit` is the schema's default."""
    units = SECONDS if unit == "s" else NANOMETRES
    return positive(element.get(name), units.get(element.get(f"{name}Unit", unit), 0))


def narrowed(image: Element, spans: dict[str, slice]) -> Element:
    """The description of only these times, planes and channels."""
    pixels = _pixels(image := deepcopy(image))
    for axis, span in spans.items():
        channels = pixels.findall("{*}Channel") if axis == "C" else []
        for channel in channels[: span.start] + channels[span.stop :]:
            pixels.remove(channel)
        for plane in pixels.findall("{*}Plane"):
            at = int(plane.get(f"The{axis}", 0))
            plane.set(f"The{axis}", str(at - span.start))
            if not span.start <= at < span.stop:
                pixels.remove(plane)
    return image


def new_root() -> Element:
    return Element(f"{{{SCHEMA}}}OME", Creator=SOFTWARE)


def add(parent: Element, tag: str, **attributes: Any) -> Element:
    """A new last child, in its parent's namespace, with those of the attributes that are known."""
    known = {name: _legal(str(value)) for name, value in attributes.items() if value is not None}
    return ElementTree.SubElement(parent, f"{parent.tag.partition('}')[0]}}}{tag}", known)


def _legal(text: str) -> str:
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", "\ufffd", text)


def newly_described(
    picture: Picture, root: Element, lens: dict[str, Any] | None = None, date: str | None = None
) -> Picture:
    """Add an image for `picture` to `root`. `lens` has more attributes for its objective."""
    number = len(root.findall("{*}Image"))
    optics = picture.channels[0] if picture.channels else Channel()
    image = add(root, "Image", ID=f"Image:{number}", Name=picture.name or None)
    if date:
        add(image, "AcquisitionDate").text = date
    if optics.na:
        instrument = add(root, "Instrument", ID=f"Instrument:{number}")
        add(instrument, "Objective", ID=f"Objective:{number}", LensNA=optics.na, **lens or {})
        add(image, "InstrumentRef", ID=f"Instrument:{number}")
        add(image, "ObjectiveSettings", ID=f"Objective:{number}", RefractiveIndex=optics.index)
    pixels = add(image, "Pixels", ID=f"Pixels:{number}")
    for index in range(len(picture.channels)):
        add(pixels, "Channel", ID=f"Channel:{number}:{index}")
    return replace(picture, native=picture.native | {"ome": Description(root, image, "")})


def all_described(pictures: Sequence[Picture]) -> Sequence[Picture]:
    if all("ome" in picture.native for picture in pictures):
        return pictures
    root = new_root()
    return [newly_described(picture, root) for picture in pictures]


def annotate(picture: Picture, original: Element, namespace: str) -> None:
    """Attach the maker's own metadata, whole, to a picture that is described."""
    root, image = picture.native["ome"].root, picture.native["ome"].image
    annotations = next(iter(root.findall("{*}StructuredAnnotations")), None)
    annotations = add(root, "StructuredAnnotations") if annotations is None else annotations
    if not len(annotations) or annotations[-1][0][0] is not original:
        note = add(annotations, "XMLAnnotation", ID=f"Annotation:{len(annotations)}", Namespace=namespace)
        original.set("xmlns", namespace)
        add(note, "Value").append(original)
    add(image, "AnnotationRef", ID=annotations[-1].get("ID"))


def layout(picture: Picture) -> str | None:
    """OME's letters for the axes along which the planes are stacked; None if it has no room for them."""
    match = re.fullmatch(r"([^SYX]*)(?:SYX|YXS?)", picture.axes)
    if not match or picture.pixels.dtype.name in ("float16", "int64", "uint64"):
        return None
    if "ome" in picture.native and picture.native["ome"].axes == picture.axes and set(match[1]) - set("TZC"):
        return ""  # the file's own annotations fold the other axes into these
    spare = [letter for letter in "ZTC" if letter not in match[1]]
    letters = "".join(letter if letter in "TZC" else spare.pop(0) if spare else "?" for letter in match[1])
    return None if "?" in letters else letters


def document(pictures: Sequence[Picture], in_tiff: bool = True) -> bytes:
    """The description of `pictures`, whose planes are the consecutive pages of one TIFF file, or are kept elsewhere."""
    pictures = all_described(pictures)
    source = pictures[0].native["ome"].root
    root = Element(source.tag, {name: value for name, value in source.items() if name != "UUID"})
    cropped, page = any("X" in picture.placement for picture in pictures), 0
    root.extend(deepcopy(part) for part in source if _name(part) not in ("Image", *("ROI",) * cropped))
    for picture in pictures:
        root.append(image := deepcopy(picture.native["ome"].image))
        planes = math.prod(picture.size(axis) for axis in picture.axes if axis not in "YXS")
        _update(
            image, picture, *(("TiffData", {"IFD": page, "PlaneCount": planes}) if in_tiff else ("MetadataOnly", {}))
        )
        page += planes
    present = {part.get("ID") for part in root}
    for parent in root.iter():
        parent[:] = [part for part in parent if _name(part) not in ("ImageRef", "ROIRef") or part.get("ID") in present]
    _put_in_order(root, ("Instrument", "Image", "StructuredAnnotations", "ROI"))
    # Readers look for a bare <OME> element, so its namespace must have no prefix.
    ElementTree.register_namespace("", root.tag[1:].partition("}")[0])
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "unicode").encode()


def _update(image: Element, picture: Picture, storage: str, where: dict[str, int]) -> None:
    pixels, dtype, samples = _pixels(image), picture.pixels.dtype.name, picture.size("S")
    stale = ["TiffData", "MetadataOnly", "BinData"] + ["Plane"] * (picture.native["ome"].axes not in ("", picture.axes))
    stale += ["Plane"] * bool(picture.frames)
    pixels[:] = [part for part in pixels if _name(part) not in stale]
    pixels.attrib = {name: value for name, value in pixels.items() if name not in ("SignificantBits", "BigEndian")}
    pixels.attrib |= {"SizeX": str(picture.size("X")), "SizeY": str(picture.size("Y")), "Type": TYPES.get(dtype, dtype)}
    letters = layout(picture) or ""
    if letters or not picture.axes.strip("YXS"):
        sizes = dict.fromkeys("CZT", 1) | dict(zip(letters, picture.pixels.shape, strict=False))
        pixels.set("DimensionOrder", "XY" + "".join(dict.fromkeys(letters[::-1] + "CZT")))
        pixels.attrib |= {f"Size{axis}": str(size * samples if axis == "C" else size) for axis, size in sizes.items()}
        pixels[:] = [part for part in pixels if all(int(part.get(f"The{axis}", 0)) < sizes[axis] for axis in "ZT")]
        if len(pixels.findall("{*}Channel")) != sizes["C"]:
            pixels[:] = [part for part in pixels if _name(part) != "Channel"]
            for index in range(sizes["C"]):
                add(pixels, "Channel", ID=f"Channel:{image.get('ID', '').rpartition(':')[2]}:{index}")
    _describe(pixels, picture)
    for channel in pixels.findall("{*}Channel"):
        channel.set("SamplesPerPixel", str(samples))  # a variance map has no alpha
    add(pixels, storage, **where)
    _put_in_order(pixels, ("Channel", storage, "Plane", "AnnotationRef"))


def _describe(pixels: Element, picture: Picture) -> None:
    """Write in whatever the picture knows and the XML doesn't say, or says otherwise."""
    for axis, size in zip("XYZ", (picture.voxel or ())[::-1], strict=False):
        if size != _quantity(pixels, f"PhysicalSize{axis}", "µm"):
            _set(pixels, f"PhysicalSize{axis}", size / 1000)
    if picture.interval != _interval(pixels):
        _set(pixels, "TimeIncrement", picture.interval)
    elements = pixels.findall("{*}Channel")
    for element, channel in (
        zip(elements, picture.channels, strict=True) if len(elements) == len(picture.channels) else ()
    ):
        mode = next((mode for mode, kind in MODES.items() if kind == channel.microscope), None)
        rgba = channel.colour and int.from_bytes(bytes.fromhex(f"{channel.colour}FF"), "big", signed=True)
        attributes = {
            "name": ("Name", channel.name),
            "microscope": ("AcquisitionMode", mode) if mode else ("IlluminationType", "Transmitted"),
            "wavelength": ("EmissionWavelength", channel.wavelength),
            "excitation": ("ExcitationWavelength", channel.excitation),
            "colour": ("Color", rgba if picture.colour == "grey" else None),
        }
        stated = _channel(element)
        for field, (name, value) in attributes.items():
            if getattr(channel, field) not in (None, getattr(stated, field)):
                _set(element, name, value)


def _set(element: Element, name: str, value: object) -> None:
    """In the schema's default unit."""
    if value is not None:
        element.set(name, _legal(str(value)))
        element.attrib.pop(f"{name}Unit", None)


def _put_in_order(parent: Element, last: Sequence[str]) -> None:
    """The schema's order: children with these names end their parent."""
    parent[:] = sorted(parent, key=lambda part: last.index(_name(part)) if _name(part) in last else -1)


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _pixels(image: Element) -> Element:
    return image.findall("{*}Pixels")[0]
