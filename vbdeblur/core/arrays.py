"""Names for the array types used throughout, and arithmetic on regions and axes."""

from types import EllipsisType
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Region: TypeAlias = tuple[slice, ...]


def whole(shape: Shape) -> Region:
    return tuple(slice(0, size) for size in shape)


def shape_of(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def relative(region: Region, outer: Region) -> Region:
    """`region`, counted from the corner of `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, outer, strict=True))


def resolved(region: Region | EllipsisType, shape: Shape) -> Region:
    """With every bound a place in an image of that shape."""
    if region is ...:
        return whole(shape)
    return tuple(slice(*part.indices(n)[:2]) for part, n in zip(region, shape, strict=True))


def grown(region: Region, margin: int, shape: Shape) -> Region:
    """On each side, within an image of that shape."""
    return tuple(
        slice(max(0, part.start - margin), min(n, part.stop + margin)) for part, n in zip(region, shape, strict=True)
    )


def scaled(region: Region, factor: int) -> Region:
    return tuple(slice(factor * part.start, factor * part.stop) for part in region)


def profiles(values: Array) -> list[Array]:
    """For each axis, the sum over all the others."""
    return [values.sum(tuple(set(range(values.ndim)) - {axis})) for axis in range(values.ndim)]
