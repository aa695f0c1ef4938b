"""Stores in the version and layout of their input, each image with a pyramid for viewers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from vbdeblur.files import ome
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import Reordered
from vbdeblur.files.zarr.reader import RECORD, TYPES, XML, Attributes, axes_of, specified, transform
from vbdeblur.pipeline.parts import Raster

CHUNK_SIDE = 512  # a pyramid ends at the level that fits in one chunk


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
    if place and place.count == len(pictures):
        names, others = [picture.native["zarr"].path for picture in pictures], place.others
    elif len(pictures) > 1:
        names, others = list(map(str, range(len(pictures)))), {"": _versioned({"bioformats2raw.layout": 3}, version)}
    else:
        names, others = [""], {}
    for name, attributes in others.items():
        zarr.create_group(store, path=name, zarr_format=version, attributes=attributes)
    groups = [zarr.create_group(store, path=name, zarr_format=version) for name in names]
    orders = [sorted(range(len(each.axes)), key=lambda axis: "TCSZYX".find(each.axes[axis])) for each in pictures]
    pyramids = list(map(_pyramid, groups, pictures, orders))
    if all("ome" in picture.native and ome.layout(picture) is not None for picture in pictures):
        zarr.open_group(store, path=str(Path(XML).parent), zarr_format=version)
        (path / XML).write_bytes(ome.document(pictures, in_tiff=False))
    yield [Reordered(levels[0], order) for levels, order in zip(pyramids, orders, strict=True)]
    for levels in pyramids:
        for larger, smaller in pairwise(levels):
            _halve(larger, smaller)


def _pyramid(group: Any, picture: Picture, order: list[int]) -> list[Any]:
    """Its empty levels, with the picture's axes in `order`, which is the specification's."""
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
    place, letters = picture.native.get("zarr"), "".join(picture.axes[axis] for axis in order)
    if place and place.axes == picture.axes:
        attributes = deepcopy(place.attributes)
        scales = specified(attributes)["multiscales"][0]
        scale, shift = transform(scales, "scale", 1)[order], transform(scales, "translation", 0)[order]
        axes = [axes_of(scales)[axis] for axis in order]
    else:
        sizes = dict(zip("XYZ", (picture.voxel or ())[::-1], strict=False))
        scale, shift = np.array([sizes.get(letter, 1000) / 1000 for letter in letters]), np.zeros(len(letters))
        axes = [{"name": letter.lower()} | ({"unit": "micrometer"} if letter in sizes else {}) for letter in letters]
        channels = [
            {"label": channel.name or str(at), **_display(picture)} for at, channel in enumerate(picture.channels)
        ]
        scales = {"name": picture.name}
        attributes = _versioned(
            {"multiscales": [scales]} | ({"omero": {"channels": channels}} if channels else {}), version
        )
    for axis, letter in zip(axes, letters.replace("S", "S" if "C" in letters else "C"), strict=True):
        axis |= {"type": TYPES[letter]} if letter in TYPES else {}
    shift[-2:] += scale[-2:] * (picture.corner or (0, 0))
    datasets = []
    for level in range(levels):
        zoom = np.append(np.ones(len(letters) - 2), [2**level] * 2)
        moves = {"scale": scale * zoom, "translation": shift + scale * (zoom - 1) / 2}
        steps = [{"type": kind, kind: amounts.tolist()} for kind, amounts in moves.items()]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    scales.pop("metadata", None)  # how the input's pyramid was made
    scales |= {"axes": axes, "datasets": datasets, "type": "mean"} | ({"version": "0.4"} if version == 2 else {})
    specified(attributes)["multiscales"] = [scales]
    for channel in specified(attributes).get("omero", {}).get("channels", ()) if picture.is_variance else ():
        channel["window"] = _display(picture)["window"]
    return attributes | {RECORD: picture.record}


def _display(picture: Picture) -> Attributes:
    """The specification wants these of every channel."""
    top = 1 if picture.pixels.dtype.kind == "f" else int(np.iinfo(picture.pixels.dtype).max)
    return {"color": "FFFFFF", "window": {"min": 0, "max": top, "start": 0, "end": top}}


def _versioned(attributes: Attributes, version: int) -> Attributes:
    return attributes if version == 2 else {"ome": {"version": "0.5"} | attributes}
