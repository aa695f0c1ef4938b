"""What a store's attributes say. A plate, or any other collection, is a file of several series."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import zarr

from vbdeblur.core.arrays import Array
from vbdeblur.core.axes import LIST_AXES
from vbdeblur.errors import DeblurError
from vbdeblur.files import ome
from vbdeblur.files.description import NANOMETRES, SECONDS, Channel, hex_colour, positive, voxel
from vbdeblur.files.formats import natural_order
from vbdeblur.files.picture import Deferred, Picture, bare_picture
from vbdeblur.files.rasters import WHOLE_BYTES, reordered

Attributes = dict[str, Any]
OME_GROUP = "OME"
XML = f"{OME_GROUP}/METADATA.ome.xml"  # where bioformats2raw keeps what the attributes have no room for
RECORD = "vbdeblur"
MAX_CHUNK_BYTES = 2**30
ORDER = "TCSZYX"  # of the axes, in the specification
TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


@dataclass(frozen=True)
class Place:
    """Where an image was in its store."""

    version: int  # of Zarr
    path: str
    attributes: Attributes
    axes: str  # as they are stored
    others: dict[str, Attributes]  # of the groups that aren't images, by their paths
    count: int  # of the store's images


def read(path: Path) -> list[Picture]:
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    if isinstance(root, zarr.Array):
        return [bare_picture(_pixels(root))]
    others: dict[str, Attributes] = {}
    groups = list(_images(root, others))
    tree, images = ome.parse((path / XML).read_bytes()) if (path / XML).is_file() else (ome.new_root(), [])
    numbers = _numbers([group.path for group in groups], others, tree, len(images))
    pictures = []
    for group in sorted(groups, key=lambda group: numbers.get(group.path, len(numbers))):
        picture, number = _picture(group, others, len(groups)), numbers.get(group.path, len(images))
        pictures.append(_with_xml(picture, tree, images[number]) if number < len(images) else picture)
    return pictures


def _numbers(paths: list[str], others: dict[str, Attributes], tree: Element, count: int) -> dict[str, int]:
    """Each image's place among the XML's: by the OME group's list, by its well, or else by its group's number."""
    if series := specified(others.get(OME_GROUP, {})).get("series"):
        return {path.strip("/"): number for number, path in enumerate(series)}
    if len(paths) == count == 1:
        return {paths[0]: 0}
    if not (plate := specified(others.get("", {})).get("plate")):
        return {path: int(path) for path in paths if path.isdecimal()}
    numbers: dict[str, int] = {}
    places = {image.get("ID"): number for number, image in enumerate(tree.findall("{*}Image"))}
    for well in plate.get("wells", ()):
        where = f"[@Row='{well.get('rowIndex')}'][@Column='{well.get('columnIndex')}']"
        fields = specified(others.get(well["path"], {})).get("well", {}).get("images", ())
        references = tree.findall(f"{{*}}Plate/{{*}}Well{where}/{{*}}WellSample/{{*}}ImageRef")
        if len(fields) == len(references):
            pairs = zip(fields, references, strict=True)
            numbers |= {f"{well['path']}/{field['path']}": places.get(ref.get("ID"), count) for field, ref in pairs}
    return numbers


def _with_xml(picture: Picture, tree: Element, image: Element) -> Picture:
    """Where both speak, the attributes have the last word."""
    stated = ome.described(picture, tree, image)
    channels = stated.channels or picture.channels
    if len(channels) == len(picture.channels):
        channels = tuple(map(Channel.updated, channels, picture.channels))
    interval = picture.interval or stated.interval
    return replace(stated, voxel=picture.voxel or stated.voxel, interval=interval, channels=channels)


def specified(attributes: Attributes) -> Attributes:
    """Those that OME's specification defines. From version 0.5 they are under a key of their own."""
    return attributes.get("ome", attributes)


def _images(group: Any, others: dict[str, Attributes]) -> Iterator[Any]:
    if "multiscales" in specified(attributes := group.attrs.asdict()):
        yield group
        return
    others[group.path] = attributes
    for _, child in sorted(group.groups(), key=lambda item: natural_order(item[0])):
        yield from _images(child, others)


def _pixels(array: Any) -> Deferred:
    if np.prod(array.chunks, dtype=float) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        raise DeblurError(f"its chunks are too large: the limit is {MAX_CHUNK_BYTES // 2**20:,} MiB each")
    large = array.nbytes > WHOLE_BYTES
    return Deferred(array.shape, array.dtype, lambda: array if large else array[...], large)


def axes_of(scales: Attributes, step: Attributes | None = None) -> list[Attributes]:
    """From version 0.6 they are a coordinate system's: that which `step`, or else the first level, maps to.

    Before 0.4 they were only names, and before 0.3 always these.
    """
    if "coordinateSystems" not in scales:
        return [{"name": axis} if isinstance(axis, str) else axis for axis in scales.get("axes", "tczyx")]
    systems, name = scales["coordinateSystems"], _system((step or first_level(scales)[0]).get("output"))
    return next((system for system in systems if system["name"] == name), systems[-1])["axes"]


def _system(reference: Attributes | str | None) -> str | None:
    """Drafts of version 0.6 gave the bare name."""
    return reference.get("name") if isinstance(reference, dict) else reference


def first_level(scales: Attributes) -> list[Attributes]:
    """Its transformations."""
    return scales["datasets"][0].get("coordinateTransformations", [])


def composed(steps: Sequence[Attributes], count: int) -> tuple[Array, Array]:
    """The scale and then the translation that `steps` come to, along `count` axes."""
    scale, shift = np.ones(count), np.zeros(count)
    for step in steps:
        own = np.array(step.get("scale", 1)), np.array(step.get("translation", 0))
        factor, offset = composed(step["transformations"], count) if step.get("type") == "sequence" else own
        scale, shift = scale * factor, shift * factor + offset
    return scale, shift


def _physical(scales: Attributes) -> tuple[list[Attributes], Array]:
    """The axes, and the first level's step along each in their units."""
    axes, steps = axes_of(scales), scales.get("coordinateTransformations", [])
    if "coordinateSystems" in scales:  # other systems are only other views, unless the image's own counts pixels
        own = _system(first_level(scales)[0].get("output"))
        steps = [step for step in steps if _system(step.get("input")) == own and _is_scaling(step)][:1]
        steps = [] if any("unit" in axis for axis in axes) else steps
        axes = axes_of(scales, steps[0]) if steps else axes
    return axes, composed([*first_level(scales), *steps], len(axes))[0]


def _is_scaling(step: Attributes) -> bool:
    if step.get("type") == "sequence":
        return all(map(_is_scaling, step["transformations"]))
    return "scale" in step or "translation" in step or step.get("type") == "identity"


def _letters(axes: list[Attributes]) -> str:
    """The specification lets an axis have any name. Without y and x, the last two in space are rows and columns."""
    by_type, spare = {"time": "T", "channel": "C"}, iter(LIST_AXES)
    letters = [by_type.get(axis.get("type", ""), axis["name"].upper()) for axis in axes]
    if not {"Y", "X"} <= set(letters):
        spatial = [place for place, axis in enumerate(axes) if axis.get("type", "space") in ("space", "array")]
        for place, letter in zip(spatial[::-1], "XYZ", strict=False):
            letters[place] = letters[place] if letters[place] in ("T", "C") else letter
    return "".join(letter if letter in TYPES else next(spare) for letter in letters)


def _picture(group: Any, others: dict[str, Attributes], count: int) -> Picture:
    attributes = group.attrs.asdict()
    scales = specified(attributes)["multiscales"][0]
    array, (axes, scale) = group[scales["datasets"][0]["path"]], _physical(scales)
    letters = _letters(axes)
    if not len(set(letters)) == len(letters) == array.ndim or not {"Y", "X"} <= set(letters):
        raise DeblurError(f"its axes ({letters}) don't describe an image of {array.ndim} dimensions")
    steps = {
        letter: positive(size, (SECONDS if letter == "T" else NANOMETRES).get(axis.get("unit", ""), 0))
        for letter, size, axis in zip(letters, scale, axes, strict=True)
    }
    shown = specified(attributes).get("omero", {}).get("channels", ())
    picture = Picture(
        _pixels(array),
        letters,
        tone="linear",
        name=group.path or scales.get("name", ""),
        voxel=voxel(*map(steps.get, "ZYX")),
        interval=steps.get("T"),
        channels=tuple(Channel(each.get("label"), colour=hex_colour(each.get("color"))) for each in shown),
        native={"zarr": Place(group.metadata.zarr_format, group.path, attributes, letters, others, count)},
        record=attributes.get(RECORD, {}),
    )
    return picture if letters.endswith("YX") else reordered(picture, "".join(sorted(letters, key=ORDER.find)))
