"""From a maker's array, with whatever axes it has, to series that OME can describe."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import from_planes, reordered

MAX_SERIES = 2**16
Index = dict[str, int]


def split(
    sizes: Index, dtype: Any, read: Callable[[Index, slice, slice], Array], frame: str = "YX"
) -> Iterator[tuple[Index, Picture]]:
    """A series for each index along the axes other than TZCYXS, such as the stage's positions, with that index.

    `read` gives some rows and columns of the frame at an index. `frame` names those: in a vertical scan, Z and X.
    """
    inner = {axis: sizes.get(axis, 1) for axis in "TZCYXS" if sizes.get(axis, 1) > 1 or axis in "YX" + frame}
    outer = {axis: size for axis, size in sizes.items() if axis not in set("TZCYXS")}
    if (count := math.prod(outer.values())) > MAX_SERIES:
        raise DeblurError(f"it holds {count:,} series, and the limit is {MAX_SERIES:,}")
    stored, rgb = "".join(sorted(inner, key=(frame + "S").find)), inner.get("S") == 3

    def plane(fixed: Index, index: tuple[int, ...], rows: slice, columns: slice) -> Array:
        return read(fixed | dict(zip(stored, index, strict=False)), rows, columns)

    for place in product(*map(range, outer.values())):
        fixed = dict(zip(outer, place, strict=True))
        pixels = from_planes(
            tuple(map(inner.__getitem__, stored)), dtype, stored.index(frame[0]), partial(plane, fixed)
        )
        picture = Picture(pixels, stored, "rgb" if rgb else "grey", tone=None if rgb else "linear")
        yield fixed, reordered(picture, "".join(inner))


def label(name: str, index: Index) -> str:
    return " ".join([name, *(f"{axis}={at}" for axis, at in index.items())]).strip()
