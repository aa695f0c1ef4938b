"""GeoTIFF's and GDAL's tags: where the pixels are on the Earth, and what their values mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from vbdeblur.files.picture import Picture

TIE_POINTS, MATRIX, GDAL, NODATA, POLYNOMIALS = 33922, 34264, 42112, 42113, 50844
PIXEL_SCALE, GEO_KEYS, PIXEL_IS_POINT = 33550, 34735, (1025, 0, 1, 2)
TAGS = (PIXEL_SCALE, TIE_POINTS, MATRIX, GEO_KEYS, 34736, 34737, GDAL, NODATA, POLYNOMIALS)


def read(tags: Any) -> dict[int, tuple[int, Any]]:
    return {code: (tags[code].dtype, tags[code].value) for code in TAGS if code in tags}


def written(picture: Picture) -> Iterator[tuple[int, int, int, Any, bool]]:
    """As tifffile's extra tags."""
    for code, (kind, value) in picture.native.get("map", {}).items():
        if code == NODATA and picture.nodata is None:
            continue
        if isinstance(value, str):
            value = (_bands(value, picture.is_variance) if code == GDAL else value).encode()
        else:
            value = _moved(code, np.ravel(value), picture)
        yield code, kind, len(value), value, True


def _moved(code: int, numbers: Any, picture: Picture) -> list[Any]:
    """For a picture that was cut from the original, or enlarged."""
    (row, step), (column, _) = (picture.placement.get(axis, (0, 1)) for axis in "YX")
    keys = np.ravel(picture.native["map"].get(GEO_KEYS, (0, ()))[1])
    is_point = any(tuple(keys[at : at + 4]) == PIXEL_IS_POINT for at in range(4, len(keys), 4))
    if code in (TIE_POINTS, MATRIX) and not is_point:  # they count from a pixel's corner
        row, column = row + (1 - step) / 2, column + (1 - step) / 2
    if code == PIXEL_SCALE:
        numbers = numbers * np.where(np.arange(len(numbers)) < 2, step, 1)
    elif code == TIE_POINTS:
        numbers = (numbers.reshape(-1, 6) - (column, row, 0, 0, 0, 0)) / (step, step, 1, 1, 1, 1)
    elif code == MATRIX:
        numbers = numbers.reshape(4, 4) @ [[step, 0, 0, column], [0, step, 0, row], [0, 0, 1, 0], [0, 0, 0, 1]]
    elif code == POLYNOMIALS:
        numbers = numbers - np.pad([row, column], (2, len(numbers) - 4)).astype(float)
        numbers[[2, 3, 7, 8]] /= step
    return numbers.ravel().tolist()


def _bands(xml: str, variance: bool) -> str:
    """The statistics are the input's. A variance has no offset, and its scale and unit are squared."""
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(xml)
        for item in list(root):
            role = item.get("role") if variance else None
            if role == "offset" or item.get("name", "").startswith("STATISTICS_"):
                root.remove(item)
            elif role in ("scale", "unittype"):
                item.text = repr(float(item.text or 1) ** 2) if role == "scale" else f"({item.text})^2"
    except (ElementTree.ParseError, ValueError):
        return xml
    return ElementTree.tostring(root, "unicode")
