"""A folder with a file for each plane, as one stack."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, product
from pathlib import Path

from vbdeblur.core.arrays import Array
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import DeblurError, explain
from vbdeblur.files import ome
from vbdeblur.files.description import Channel
from vbdeblur.files.formats import extension_of, is_output, stem_of
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import from_planes
from vbdeblur.files.reading import open_picture

LABELS = {"T": "t tp time frame", "Z": "z slice plane", "C": "c ch channel w"}  # that come before a number in a name
AXIS_OF = {label: axis for axis, labels in LABELS.items() for label in labels.split()}


def read(folder: Path) -> Picture:
    names = [path for path in folder.iterdir() if extension_of(path) and not (path.name[0] == "." or is_output(path))]
    if not names:
        raise DeblurError("the folder holds no images")
    axes, shape, paths = _arrange(names)
    planes = {index: _open(path) for index, path in paths.items()}
    first = planes[(0,) * len(shape)]
    for index, plane in planes.items():
        if not plane.is_flat or _kind(plane) != _kind(first):
            unlike = f"is {_kind(plane)}, and the first is {_kind(first)}" if plane.is_flat else "is a stack itself"
            raise DeblurError(f"its files are not the planes of one stack: '{paths[index].name}' {unlike}")

    @lru_cache(1)
    def whole_plane(index: tuple[int, ...]) -> Array:
        try:
            return _open(paths[index]).flat()
        except DeblurError as error:
            raise DeblurError(f"'{paths[index].name}': {error}") from error

    flat = {axis: first.size(axis) for axis in "YXS" if axis in "YX" or first.size(axis) > 1}
    pixels = from_planes(
        (*shape, *flat.values()), first.pixels.dtype, len(shape), lambda at, y, x: whole_plane(at)[y, x]
    )
    along = [tuple(at * (axis == "C") for axis in axes) for at in range(shape[axes.index("C")] if "C" in axes else 1)]
    channels = tuple((planes[index].channels or [Channel()])[0] for index in along)
    stack = replace(first, pixels=pixels, axes=axes + "".join(flat), name=folder.name, channels=channels)
    return ome.newly_described(
        replace(stack, lossy=False, ceiling=None, native={}, notices=(), record={}), ome.new_root()
    )


def _open(path: Path) -> Picture:
    try:
        return open_picture(path)
    except (DeblurError, OSError) as error:
        raise DeblurError(f"'{path.name}': {explain(error, path)}") from error


def _kind(plane: Picture) -> str:
    shape = describe_shape((plane.size("Y"), plane.size("X")))
    return f"{shape} {plane.pixels.dtype.name} {plane.colour}{' with alpha' * plane.alpha}"


def _arrange(paths: list[Path]) -> tuple[str, tuple[int, ...], dict[tuple[int, ...], Path]]:
    """The axes and their sizes, and the file at each index, from the numbers that differ among the names."""
    pieces = [re.split(r"([0-9]+)", stem_of(path).casefold()) for path in sorted(paths)]
    paths, words = sorted(paths), pieces[0][::2]
    if odd := next((path for path, own in zip(paths, pieces, strict=True) if own[::2] != words), None):
        raise DeblurError(
            f"the planes' names must differ only in numbers, but there are '{paths[0].name}' and '{odd.name}'"
        )
    columns = [[int(own[place]) for own in pieces] for place in range(1, len(pieces[0]), 2)]
    varying = [
        (re.findall("[a-z]+", f"_ {word}")[-1:], column)
        for word, column in zip(words, columns, strict=False)
        if len(set(column)) > 1
    ]
    numbers = {AXIS_OF.get("".join(label), "Z"): column for label, column in varying}
    if len(numbers) < len(varying):
        raise DeblurError("several numbers differ among the planes' names: mark them as in cell_t1_z2_c0.tif")
    axes = "".join(axis for axis in LABELS if axis in numbers)
    values = [sorted(set(numbers[axis])) for axis in axes]
    found = {tuple(numbers[axis][place] for axis in axes): path for place, path in enumerate(paths)}
    if len(found) < len(paths):
        raise DeblurError("two of its files have the same numbers in their names: keep one for each plane")
    if len(found) < math.prod(map(len, values)):
        gap = next(place for place in product(*values) if place not in found)
        raise DeblurError(
            f"the plane {', '.join(f'{axis}={at}' for axis, at in zip(axes, gap, strict=True))} has no file"
        )
    for axis, steps in zip(axes, values, strict=True):
        gaps = [after - before for before, after in pairwise(steps)]
        if axis != "C" and max(gaps) > min(gaps):  # channels may be numbered by their wavelengths
            what = "time point" if axis == "T" else "plane"
            raise DeblurError(f"a {what} is missing after number {steps[gaps.index(max(gaps))]}")
    shape = tuple(map(len, values))
    return axes, shape, dict(zip(product(*map(range, shape)), map(found.__getitem__, product(*values)), strict=True))
