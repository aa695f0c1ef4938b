"""GeoTIFF's and GDAL's tags: where the pixels are on the Earth, and what their values mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from vbdeblur.files.picture import Picture

TIE_POINTS, MATRIX, GDAL, NODATA, POLYNOMIALS = 33922, 34264, 42112, 42113, 50844
TAGS = (33550, TIE_POINTS, MATRIX, 34735, 34736, 34737, GDAL, NODATA, POLYNOMIALS)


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
            value = _shifted(code, np.ravel(value), *picture.corner or (0, 0))
        yield code, kind, len(value), value, True


def _shifted(code: int, numbers: Any, row: int, column: int) -> list[Any]:
    """For a picture that starts at this row and column of the original."""
    if code == TIE_POINTS:
        numbers = numbers.reshape(-1, 6) - (column, row, 0, 0, 0, 0)
    elif code == MATRIX:
        numbers = numbers.reshape(4, 4) @ [[1, 0, 0, column], [0, 1, 0, row], [0, 0, 1, 0], [0, 0, 0, 1]]
    elif code == POLYNOMIALS:
        numbers = numbers - np.pad([row, column], (2, len(numbers) - 4))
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
