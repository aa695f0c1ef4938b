"""Leica's LIF, through liffile. A spectral scan's steps become channels."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import liffile

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files import ome
from vbdeblur.files.description import Channel, mean_step, positive, voxel
from vbdeblur.files.microscopes.series import Index, label, split
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import kept_open

EMISSION, EXCITATION = "λ", "Λ"  # liffile's axes
NAMESPACE = "urn:leica:lif"
COLOURS = {
    "Red": "FF0000",
    "Green": "00FF00",
    "Blue": "0000FF",
    "Cyan": "00FFFF",
    "Magenta": "FF00FF",
    "Yellow": "FFFF00",
}


def read(path: Path) -> list[Picture]:
    opened: Callable[[], Any] = kept_open(lambda stack: stack.enter_context(liffile.LifFile(path)))
    lock = threading.Lock()

    @lru_cache(1)
    def frame(number: int, index: tuple[tuple[str, int], ...]) -> Array:
        with lock:
            return opened().images[number].frame(**dict(index))

    pictures: list[Picture] = []
    root = ome.new_root()
    with liffile.LifFile(path) as file:
        for number, image in enumerate(file.images):
            if image.is_flim or len(image.sizes.keys() - {"S"}) < 2:  # lists of photons, or a trace
                continue
            block = image.memory_block
            if not image.nbytes <= block.size <= path.stat().st_size - block.offset:
                raise DeblurError("the LIF file is damaged: it is cut short")
            pictures += _series(image, partial(frame, number), root)
    return pictures


def _series(image: Any, frame: Callable[[Any], Array], root: Element) -> Iterator[Picture]:
    *stacked, rows, columns = (axis for axis in image.sizes if axis != "S")  # in a vertical section, the rows are Z
    spectral = next((axis for axis in stacked if axis in (EMISSION, EXCITATION) and "C" not in stacked), "C")
    ours = {axis: axis for axis in image.sizes} | {spectral: "C"}
    is_spatial = {rows, columns} <= set("ZYX")
    if not is_spatial:  # a line that was scanned again and again, which is shown as a picture
        ours |= {axis: "section" for axis in stacked if axis in "YX"} | {rows: "Y", columns: "X"}

    def plane(index: Index, down: slice, across: slice) -> Array:
        return frame(tuple((axis, index.get(ours[axis], 0)) for axis in stacked))[down, across]

    def step(axis: str, unit: float) -> float | None:
        return mean_step(image.coords.get(axis, ()), unit)

    xml = image.xml_element
    settings = _settings(xml)
    lens = {"Model": settings.get("ObjectiveName"), "NominalMagnification": positive(settings.get("Magnification"))}
    z, y, x = (step(axis, 1e9) for axis in "ZYX")
    size = voxel(z, y or x, x or y) if is_spatial else None  # a single section is as thick as its pixels are wide
    colours = [COLOURS.get(each.get("LUTName", "")) for each in xml.iterfind("Data/Image/ImageDescription/Channels/*")]
    date = str(image.timestamps[0]) + "Z" if image.timestamps is not None and len(image.timestamps) else None
    sizes = {ours[axis]: size for axis, size in image.sizes.items()}
    for index, picture in split(sizes, image.dtype, plane, ours[rows] + ours[columns]):
        channels = _channels(image, settings, picture.size("C"), spectral)
        if len(colours) == len(channels):
            channels = tuple(replace(each, colour=colour) for each, colour in zip(channels, colours, strict=True))
        interval = step("T", 1) if "T" in stacked else None
        picture = replace(picture, name=label(image.path, index), voxel=size, interval=interval, channels=channels)
        picture = ome.newly_described(picture, root, lens, date)
        ome.annotate(picture, xml, NAMESPACE)
        yield picture


def _settings(xml: Element) -> Element:
    hardware = xml.iterfind("Data/Image/Attachment[@Name='HardwareSetting']/*")
    return next((part for part in hardware if part.tag.endswith("SettingDefinition")), Element(""))


def _channels(image: Any, settings: Element, count: int, spectral: str) -> tuple[Channel, ...]:
    confocal = settings.tag == "ATLConfocalSettingDefinition"
    shared = Channel(
        microscope="confocal" if confocal else "widefield" if settings.tag else None,
        na=positive(settings.get("NumericalAperture")),
        index=positive(settings.get("RefractionIndex")),
        pinhole=positive(settings.get("PinholeAiry")),
    )
    # A sequential scan has settings of its own for each pass.
    passes = image.xml_element.findall("Data/Image/Attachment/*/LDM_Block_Sequential_List/ATLConfocalSettingDefinition")
    found = [channel for each in passes or [settings] for channel in _detected(each, settings, shared)]
    found += [
        replace(
            shared,
            name=each.get("UserDefName") or each.get("FluoCubeName"),
            wavelength=positive(each.get("EmissionWavelength")),
        )
        for each in settings.iterfind(".//WideFieldChannelInfo")
    ]
    if spectral == "C":
        return tuple(found) if len(found) == count else (shared,) * count
    scanned = [positive(metres, 1e9) for metres in image.coords.get(spectral, [None] * count)]
    one, varied = found[0] if len(found) == 1 else shared, "wavelength" if spectral == EMISSION else "excitation"
    return tuple(replace(one, name=f"{at:g} nm" if at else None, **{varied: at}) for at in scanned)  # type: ignore[arg-type]


def _detected(scan: Element, settings: Element, shared: Channel) -> Iterator[Channel]:
    """A channel for each active detector: the middle of its band, under the nearest laser line below that."""
    bands = {band.get("Channel"): band for part in (settings, scan) for band in part.iterfind("Spectro/MultiBand")}
    lit = (line for line in scan.iterfind(".//LaserLineSetting") if positive(line.get("IntensityDev")))
    lines = [positive(line.get("LaserLine")) or 0 for line in lit]
    for detector in scan.iterfind("DetectorList/Detector[@IsActive='1']"):
        band = bands.get(detector.get("Channel"), Element(""))
        start, end = (positive(band.get(f"{side}World")) or 0 for side in ("Left", "Right"))
        yield replace(
            shared,
            name=band.get("DyeName", "").rpartition("/")[2] or detector.get("Name"),
            microscope="transmitted" if detector.get("ScanType") == "TLD" else shared.microscope,
            wavelength=positive(round((start + end) / 2)),
            excitation=positive(max((line for line in lines if line < start), default=None)),
        )
