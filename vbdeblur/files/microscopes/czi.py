"""Zeiss's CZI, through Zeiss's own library. Each scene is a series, with its tiles joined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pylibCZIrw import czi

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files import ome
from vbdeblur.files.channels import Channel
from vbdeblur.files.lengths import positive, voxel
from vbdeblur.files.microscopes.series import Index, label, split
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import kept_open

TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
IMAGE = "Metadata/Information/Image"
NAMESPACE = "urn:zeiss:czi"


def read(path: Path) -> list[Picture]:
    with czi.open_czi(str(path)) as file:
        xml = ElementTree.fromstring(file.raw_metadata)
        scenes = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
        present = _coordinates(file)
        kinds = {file.get_channel_pixel_type(at) for scene in present.values() for at in scene.get("C", [0])}
    if not kinds <= TYPES.keys() or len({kind[:3] for kind in kinds}) != 1:
        raise DeblurError(
            f"its channels are stored as {', '.join(sorted(kinds))}, which is not read: export it from ZEN"
        )
    dtype, rgb = max((TYPES[kind] for kind in kinds), key=lambda code: code[1]), any("Bgr" in kind for kind in kinds)
    opened = kept_open(lambda stack: stack.enter_context(czi.open_czi(str(path))))
    names = {scene.get("Index"): scene.get("Name") for scene in xml.iterfind(f"{IMAGE}/Dimensions/S/Scenes/Scene")}
    channels, root = list(_channels(xml)), ome.new_root()
    size = voxel(*(positive(xml.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value"), 1e9) for a in "ZYX"))

    def of_scene(scene: int | None, box: Any) -> Iterator[Picture]:
        along = {axis: sorted(values) for axis, values in present[scene].items()}

        def plane(index: Index, rows: slice, columns: slice) -> Array:
            region = (box.x + columns.start, box.y + rows.start, columns.stop - columns.start, rows.stop - rows.start)
            place = {axis: values[index.get(axis, 0)] for axis, values in along.items()}
            values = opened().read(roi=region, plane=place, scene=scene)
            return values[..., ::-1] if rgb else values[..., 0]

        sizes = {axis: len(values) for axis, values in along.items() if len(values) > 1}
        for index, picture in split(sizes | {"Y": box.h, "X": box.w, "S": 3 if rgb else 1}, dtype, plane):
            name = names.get(str(scene)) or (f"Scene {scene}" if len(scenes) > 1 else path.stem)
            own = tuple(channels[at] if 0 <= at < len(channels) else Channel() for at in along.get("C", [0]))
            picture = replace(picture, name=label(name, index), voxel=size, channels=own)
            picture = ome.newly_described(picture, root, _lens(xml), xml.findtext(f"{IMAGE}/AcquisitionDateAndTime"))
            ome.add_details(picture, _colours(xml), _interval(xml))
            ome.annotate(picture, xml, NAMESPACE)
            yield picture

    return [picture for scene, box in scenes.items() for picture in of_scene(scene, box)]


def _coordinates(file: Any) -> dict[int | None, dict[str, set[int]]]:
    """For each scene, the indices that occur along each axis. In a subset of another file they don't start at 0."""
    present: dict[int | None, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))

    def note(number: int, block: Any) -> bool:
        place = block.coordinate.to_dict()
        scene = present[place.pop("S", None)]
        for axis, at in place.items():
            scene[axis].add(at)
        return True

    file.enumerate_subblocks(note)
    return present


def _objective(xml: Element) -> Element:
    return next(xml.iterfind("Metadata/Information/Instrument/Objectives/Objective"), Element(""))


def _lens(xml: Element) -> dict[str, Any]:
    lens = _objective(xml)
    model = lens.findtext("Manufacturer/Model") or lens.get("Name")
    return {"Model": model, "NominalMagnification": positive(lens.findtext("NominalMagnification"))}


def _channels(xml: Element) -> Iterator[Channel]:
    lens = _objective(xml)
    index = positive(xml.findtext(f"{IMAGE}/ObjectiveSettings/RefractiveIndex"))
    index = (
        index
        or positive(lens.findtext("ImmersionRefractiveIndex"))
        or ome.IMMERSIONS.get(lens.findtext("Immersion", ""))
    )
    for channel in xml.iterfind(f"{IMAGE}/Dimensions/Channels/Channel"):
        yield Channel(
            name=channel.get("Name"),
            microscope=ome.MODES.get(channel.findtext("AcquisitionMode", "")),
            na=positive(lens.findtext("LensNA")),
            index=index,
            wavelength=positive(channel.findtext("EmissionWavelength")),
            excitation=positive(channel.findtext("ExcitationWavelength")),
            pinhole=positive(channel.findtext("PinholeSizeAiry")),
        )


def _colours(xml: Element) -> list[str | None]:
    return [channel.findtext("Color", "")[-6:] for channel in xml.iterfind(f"{IMAGE}/Dimensions/Channels/Channel")]


def _interval(xml: Element) -> float | None:
    """Seconds between times."""
    times = xml.findtext(f"{IMAGE}/Dimensions/T/Positions/List/Offsets", "").split()
    listed = positive(times[-1], 1 / (len(times) - 1)) if len(times) > 1 else None
    return listed or positive(xml.findtext(f"{IMAGE}/Dimensions/T/Positions/Interval/Increment"))
