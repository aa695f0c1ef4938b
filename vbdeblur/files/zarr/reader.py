"""What a store's attributes say. A plate, or any other collection, is a file of several series."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from vbdeblur.core.axes import LIST_AXES
from vbdeblur.errors import DeblurError
from vbdeblur.files import ome
from vbdeblur.files.channels import Channel
from vbdeblur.files.lengths import NANOMETRES, positive, voxel
from vbdeblur.files.picture import Deferred, Picture, bare_picture
from vbdeblur.files.rasters import WHOLE_BYTES

Attributes = dict[str, Any]
XML = "OME/METADATA.ome.xml"  # where bioformats2raw keeps what the attributes have no room for
RECORD = "vbdeblur"
MAX_CHUNK_BYTES = 2**30
TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


@dataclass(frozen=True)
class Place:
    """Where an image was in its store."""

    version: int  # of Zarr
    path: str
    attributes: Attributes
    axes: str  # that the picture had when it was read
    others: dict[str, Attributes]  # of the groups that aren't images, by their paths
    count: int  # of the store's images


def read(path: Path) -> list[Picture]:
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    if isinstance(root, zarr.Array):
        return [bare_picture(_pixels(root))]
    others: dict[str, Attributes] = {}
    groups = list(_images(root, others))
    pictures = [_picture(group, others, len(groups)) for group in groups]
    if (path / XML).is_file():
        tree, images = ome.parse((path / XML).read_bytes())
        if len(images) == len(pictures):
            pictures = [
                replace(ome.described(picture, tree, image), voxel=picture.voxel)
                for picture, image in zip(pictures, images, strict=True)
            ]
    return pictures


def specified(attributes: Attributes) -> Attributes:
    """Those that OME's specification defines. From version 0.5 they are under a key of their own."""
    return attributes.get("ome", attributes)


def _images(group: Any, others: dict[str, Attributes]) -> Iterator[Any]:
    if "multiscales" in specified(attributes := group.attrs.asdict()):
        yield group
        return
    others[group.path] = attributes
    for _, child in sorted(group.groups(), key=lambda item: (len(item[0]), item[0])):
        yield from _images(child, others)


def _pixels(array: Any) -> Deferred:
    if np.prod(array.chunks, dtype=float) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        raise DeblurError(f"its chunks are too large: the limit is {MAX_CHUNK_BYTES // 2**20:,} MiB each")
    large = array.nbytes > WHOLE_BYTES
    return Deferred(array.shape, array.dtype, lambda: array if large else array[...], large)


def axes_of(scales: Attributes) -> list[Attributes]:
    """Before version 0.4 they were only names, and before 0.3 always these."""
    return [{"name": axis} if isinstance(axis, str) else axis for axis in scales.get("axes", "tczyx")]


def transform(scales: Attributes, kind: str, default: float) -> Any:
    """Of the first level."""
    steps = scales["datasets"][0].get("coordinateTransformations", ())
    return np.array(next((step[kind] for step in steps if kind in step), [default] * len(axes_of(scales))), float)


def _picture(group: Any, others: dict[str, Attributes], count: int) -> Picture:
    attributes = group.attrs.asdict()
    scales = specified(attributes)["multiscales"][0]
    array, axes, spare = group[scales["datasets"][0]["path"]], axes_of(scales), iter(LIST_AXES)
    by_type = {"time": "T", "channel": "C"}
    letters = "".join(
        by_type.get(axis.get("type", "")) or (name if (name := axis["name"].upper()) in TYPES else next(spare))
        for axis in axes
    )
    if len(letters) != array.ndim or not 0 <= letters.find("Y") < letters.find("X"):
        raise DeblurError(f"its axes ({letters}) don't describe an image of {array.ndim} dimensions, with y before x")
    scale = transform(scales, "scale", 1)
    for step in scales.get("coordinateTransformations", ()):
        scale = scale * step.get("scale", 1)
    sizes = {
        letter: positive(size, NANOMETRES.get(axis.get("unit", ""), 0))
        for letter, size, axis in zip(letters, scale, axes, strict=True)
    }
    return Picture(
        _pixels(array),
        letters,
        tone="linear",
        name=group.path or scales.get("name", ""),
        voxel=voxel(*map(sizes.get, "ZYX")),
        channels=tuple(
            Channel(each.get("label")) for each in specified(attributes).get("omero", {}).get("channels", ())
        ),
        native={"zarr": Place(group.metadata.zarr_format, group.path, attributes, letters, others, count)},
        record=attributes.get(RECORD, {}),
    )
