"""Zeiss's CZI. Each scene is a series, with its tiles joined."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files import ome
from vbdeblur.files.description import Channel, hex_colour, mean_step, positive, voxel
from vbdeblur.files.microscopes.czi_libraries import Box, open_czi
from vbdeblur.files.microscopes.series import Index, label, split
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import kept_open

TYPES = {"GRAY8": "u1", "GRAY16": "u2", "GRAY32FLOAT": "f4", "BGR24": "u1", "BGR48": "u2", "BGR96FLOAT": "f4"}
IMAGE = "Metadata/Information/Image"
NAMESPACE = "urn:zeiss:czi"


def read(path: Path) -> list[Picture]:
    with open_czi(path) as file:
        xml, kinds, scenes = ElementTree.fromstring(file.xml), file.pixel_types, file.scenes
    if not kinds <= TYPES.keys() or len({kind[:3] for kind in kinds}) != 1:
        raise DeblurError(
            f"its channels are stored as {', '.join(sorted(kinds))}, which is not read: export it from ZEN"
        )
    dtype, rgb = max((TYPES[kind] for kind in kinds), key=lambda code: code[1]), any("BGR" in kind for kind in kinds)
    opened = kept_open(lambda stack: stack.enter_context(open_czi(path)))
    names = {scene.get("Index"): scene.get("Name") for scene in xml.iterfind(f"{IMAGE}/Dimensions/S/Scenes/Scene")}
    channels, root = list(_channels(xml)), ome.new_root()
    z, y, x = (positive(xml.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), 1e9) for axis in "ZYX")

    def of_scene(scene: int, box: Box, places: list[Index]) -> Iterator[Picture]:
        along = {axis: _evenly({place[axis] for place in places}, axis) for axis in places[0]}
        present = {tuple(map(place.get, along)) for place in places}

        def plane(index: Index, rows: slice, columns: slice) -> Array:
            width, height = columns.stop - columns.start, rows.stop - rows.start
            place = {axis: values[index.get(axis, 0)] for axis, values in along.items()}
            values = np.zeros((height, width, 1), dtype)
            if tuple(place.values()) in present:
                values = (
                    opened().scenes[scene].read(place, (box[0] + columns.start, box[1] + rows.start, width, height))
                )
            return values if rgb else values[..., 0]

        sizes = {axis: len(values) for axis, values in along.items() if len(values) > 1}
        strides = {axis: along[axis][1] - along[axis][0] if axis in sizes else 1 for axis in "TZ"}
        missing = math.prod(sizes.values()) - len(present)
        gaps = Notice("missing-planes", f"The file lacks {missing:,} of its planes: they keep their places, as zeros.")
        for index, picture in split(sizes | {"Y": box[3], "X": box[2], "S": 3 if rgb else 1}, dtype, plane):
            picture = replace(
                picture,
                name=label(names.get(str(scene)) or (f"Scene {scene}" if len(scenes) > 1 else path.stem), index),
                voxel=voxel(positive(z, strides["Z"]), y or x, x),
                interval=positive(_interval(xml), strides["T"]),
                channels=tuple(channels[at] if 0 <= at < len(channels) else Channel() for at in along.get("C", [0])),
                notices=(gaps,) * bool(missing),
            )
            picture = ome.newly_described(picture, root, _lens(xml), xml.findtext(f"{IMAGE}/AcquisitionDateAndTime"))
            ome.annotate(picture, xml, NAMESPACE)
            yield picture

    return [picture for number, scene in scenes.items() for picture in of_scene(number, scene.box, scene.places)]


def _evenly(indices: set[int], axis: str) -> Sequence[int]:
    """In a subset of another file they don't start at 0. A gap in time or depth is not closed up."""
    first = min(indices)
    stride = math.gcd(*(index - first for index in indices)) or 1
    return range(first, max(indices) + 1, stride) if axis in "TZ" else sorted(indices)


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
            microscope=ome.microscope(channel.findtext),
            na=positive(lens.findtext("LensNA")),
            index=index,
            wavelength=positive(channel.findtext("EmissionWavelength")),
            excitation=positive(channel.findtext("ExcitationWavelength")),
            pinhole=positive(channel.findtext("PinholeSizeAiry")),
            colour=hex_colour(channel.findtext("Color")),
        )


def _interval(xml: Element) -> float | None:
    """Seconds between times."""
    times = xml.findtext(f"{IMAGE}/Dimensions/T/Positions/List/Offsets", "").split()
    return mean_step(times) or positive(xml.findtext(f"{IMAGE}/Dimensions/T/Positions/Interval/Increment"))
