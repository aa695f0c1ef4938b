"""Stores in the version and layout of their input, each image with a pyramid for viewers."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from vbdeblur.core.arrays import Array
from vbdeblur.files import ome
from vbdeblur.files.description import Channel
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import Reordered
from vbdeblur.files.zarr.reader import (
    OME_GROUP,
    ORDER,
    RECORD,
    TYPES,
    XML,
    Attributes,
    axes_of,
    composed,
    first_level,
    specified,
)
from vbdeblur.pipeline.parts import Raster

CHUNK_SIDE = 512  # a pyramid ends at the level that fits in one chunk
RGB = Channel("red", colour="FF0000"), Channel("green", colour="00FF00"), Channel("blue", colour="0000FF")


def holds(picture: Picture, name: str) -> bool:
    return True


@contextmanager
def create(path: Path, pictures: Sequence[Picture]) -> Iterator[list[Raster]]:
    mode = 0o777 if path.stat().st_mode & 0o077 else 0o700
    path.unlink()
    path.mkdir(mode)
    place = pictures[0].native.get("zarr")
    store = zarr.storage.LocalStore(path)
    version: Any = place.version if place else 3
    like = _kept(pictures[0]) or ({} if version == 2 else {"ome": {}})
    if place and place.count == len(pictures):
        names, others = [picture.native["zarr"].path for picture in pictures], place.others
    elif len(pictures) > 1:
        names, others = list(map(str, range(len(pictures)))), {"": _versioned({"bioformats2raw.layout": 3}, like)}
    else:
        names, others = [""], {}
    for name, attributes in others.items():
        zarr.create_group(store, path=name, zarr_format=version, attributes=attributes)
    groups = [zarr.create_group(store, path=name, zarr_format=version) for name in names]
    orders = list(map(_order, pictures))
    pyramids = list(map(_pyramid, groups, pictures, orders))
    if all("ome" in picture.native and ome.layout(picture) is not None for picture in pictures):
        listing = zarr.open_group(store, path=OME_GROUP, zarr_format=version)
        listing.attrs.update(_versioned({"series": names}, like) if names[0] else {})
        (path / XML).write_bytes(ome.document(pictures, in_tiff=False))
    yield [Reordered(levels[0], order) for levels, order in zip(pyramids, orders, strict=True)]
    for group, picture, levels in zip(groups, pictures, pyramids, strict=True):
        group.attrs[RECORD] = picture.record
        for larger, smaller in pairwise(levels):
            _halve(larger, smaller)


def _kept(picture: Picture) -> Attributes | None:
    """The input's attributes, if they still describe the picture."""
    place = picture.native.get("zarr")
    return place.attributes if place and place.axes == picture.axes else None


def _order(picture: Picture) -> list[int]:
    """In which its axes are stored."""
    axes = range(len(picture.axes))
    return list(axes) if _kept(picture) else sorted(axes, key=lambda axis: ORDER.find(picture.axes[axis]))


def _pyramid(group: Any, picture: Picture, order: list[int]) -> list[Any]:
    """Its empty levels, with the picture's axes in `order`."""
    shapes, version = [[picture.pixels.shape[axis] for axis in order]], group.metadata.zarr_format
    while max(shapes[-1][-2:]) > CHUNK_SIDE and min(shapes[-1][-2:]) > 1:
        shapes.append([*shapes[-1][:-2], *(size // 2 for size in shapes[-1][-2:])])
    group.attrs.update(attributes := _attributes(picture, order, len(shapes), version))
    names = [axis["name"] for axis in axes_of(specified(attributes)["multiscales"][0])]
    options = {"dimension_names": names} if version > 2 else {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    return [
        group.create_array(str(level), shape=shape, dtype=picture.pixels.dtype, chunks=_chunks(shape), **options)
        for level, shape in enumerate(shapes)
    ]


def _halve(larger: Any, smaller: Any) -> None:
    starts = (range(0, size, CHUNK_SIDE) for size in smaller.shape[-2:])
    for *plane, y, x in product(*map(range, smaller.shape[:-2]), *starts):
        block = larger[*plane, 2 * y : 2 * (y + CHUNK_SIDE), 2 * x : 2 * (x + CHUNK_SIDE)]
        rows, columns = (size // 2 for size in block.shape)
        means = block[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2).mean((1, 3))
        smaller[*plane, y : y + rows, x : x + columns] = means if smaller.dtype.kind == "f" else means.round()


def _chunks(shape: list[int]) -> tuple[int, ...]:
    return (1,) * (len(shape) - 2) + tuple(min(size, CHUNK_SIDE) for size in shape[-2:])


def _attributes(picture: Picture, order: list[int], levels: int, version: int) -> Attributes:
    letters = "".join(picture.axes[axis] for axis in order)
    attributes = deepcopy(_kept(picture)) or _new_attributes(picture, letters, version)
    scales = specified(attributes)["multiscales"][0]
    scale, shift = composed(first_level(scales), len(letters))
    for axis, (start, step) in picture.placement.items():
        index = letters.index(axis)
        scale[index] /= 1 if _kept(picture) or axis not in picture.steps else step  # the picture's own steps are new
        shift[index], scale[index] = shift[index] + start * scale[index], step * scale[index]
    system = first_level(scales)[0].get("output") if "coordinateSystems" in scales else None
    scales["datasets"] = [_level(level, scale, shift, system) for level in range(levels)]
    scales.pop("metadata", None)  # how the input's pyramid was made
    scales |= {"type": "mean"} | ({"version": "0.4"} if version == 2 else {})
    if not system:
        kinds = (TYPES.get(letter) for letter in letters.replace("S", "S" if "C" in letters else "C"))
        pairs = zip(axes_of(scales), kinds, strict=True)
        scales["axes"] = [axis | ({"type": kind} if kind else {}) for axis, kind in pairs]
    # Some transformations refer to labels or to other arrays, which aren't copied.
    if steps := [step for step in scales.pop("coordinateTransformations", ()) if '"path"' not in json.dumps(step)]:
        scales["coordinateTransformations"] = steps
    specified(attributes)["multiscales"] = [scales]
    for channel in specified(attributes).get("omero", {}).get("channels", ()) if picture.is_variance else ():
        channel["window"] = _window(picture)
    return attributes


def _level(level: int, scale: Array, shift: Array, system: Attributes | str | None) -> Attributes:
    """From version 0.6 it has one transformation, which names the coordinate system that it maps to."""
    path, zoom = str(level), np.append(np.ones(len(scale) - 2), [2**level] * 2)
    moves = {"scale": scale * zoom, "translation": shift + scale * (zoom - 1) / 2}
    steps = [{"type": kind, kind: amounts.tolist()} for kind, amounts in moves.items()]
    if system:
        source = {"path": path} if isinstance(system, dict) else path
        steps = [{"type": "sequence", "input": source, "output": system, "transformations": steps}]
    return {"path": path, "coordinateTransformations": steps}


def _new_attributes(picture: Picture, letters: str, version: int) -> Attributes:
    units = {letter: {"unit": "second" if letter == "T" else "micrometer"} for letter in picture.steps}
    scales = {
        "name": picture.name,
        "axes": [{"name": letter.lower()} | units.get(letter, {}) for letter in letters],
        "datasets": [{"coordinateTransformations": [{"scale": [picture.steps.get(letter, 1) for letter in letters]}]}],
    }
    is_rgb = picture.colour == "rgb" and picture.size("S") == 3 and "C" not in letters
    channels = [
        {"label": channel.name or str(at), "color": channel.colour or "FFFFFF", "window": _window(picture)}
        for at, channel in enumerate(RGB if is_rgb else picture.channels)
    ]
    own = {"multiscales": [scales]} | ({"omero": {"channels": channels}} if channels else {})
    return _versioned(own, {} if version == 2 else {"ome": {}})


def _window(picture: Picture) -> Attributes:
    """The specification wants one of every channel."""
    top = 1 if picture.pixels.dtype.kind == "f" else int(np.iinfo(picture.pixels.dtype).max)
    return {"min": 0, "max": top, "start": 0, "end": top}


def _versioned(attributes: Attributes, like: Attributes) -> Attributes:
    """In the same version of the specification as `like`."""
    return {"ome": {"version": like["ome"].get("version", "0.5")} | attributes} if "ome" in like else attributes
