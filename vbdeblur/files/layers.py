"""Masks and noise images: files whose values go with another image's pixels."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from vbdeblur.files.formats import split_hdu
from vbdeblur.files.picture import Picture
from vbdeblur.files.reading import open_picture
from vbdeblur.pipeline.parts import Raster


def open_layer(path: Path) -> Picture:
    file, hdu = split_hdu(path)
    return open_picture(file, hdu=hdu)


def read_layer(path: Path) -> Raster:
    """One that was saved in colour, as paint programs do, counts as grey if it is."""
    return _values(open_layer(path))


def read_mask(path: Path, subject: Picture) -> Raster:
    """Paint of any colour is trusted, unless the colours can be a mask for each of the subject's."""
    picture = open_layer(path)
    values = _values(picture)
    if not (picture.is_flat and picture.colour == "rgb" and len(values.shape) == 3):
        return values
    painted = values[...] != 0
    return painted if subject.colour == "rgb" and painted.any(axis=(0, 1)).all() else painted.any(axis=2)


def _values(picture: Picture) -> Raster:
    if not (picture.is_flat and picture.size("S") > 1):
        return picture.pixels
    values = picture.flat()
    if picture.alpha:
        values = np.where(values[..., -1:] != 0, values[..., :-1], 0)
    return values[..., 0] if (values == values[..., :1]).all() else values
