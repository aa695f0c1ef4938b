"""FITS, through astropy. One image is read, with its header and the primary one's."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.picture import Deferred, Picture, bare_picture

try:
    from astropy.io import fits
except ImportError as error:
    raise DeblurError("FITS files need astropy: install it with pip install 'vbdeblur[fits]'") from error

# These describe the stored values or the file, and would be false of ours.
STALE = ("BLANK", "BSCALE", "BZERO", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "INHERIT", "NEXTEND", "EXTEND")


def read(path: Path, choice: int | str | None) -> Picture:
    with fits.open(path, memmap=False) as hdus:
        images = [index for index, hdu in enumerate(hdus) if hdu.is_image and len(hdu.shape) >= 2]
        index = _choose(hdus, images, choice)
        hdu = hdus[index]
        header = hdu.header.copy(strip=True)
        if index:
            header.extend(hdus[0].header, unique=True)
        shape, blank = hdu.shape, _blank(hdu.header)
        dtype = _with_nans(hdu.section[(slice(0, 1),) * len(shape)], blank).dtype.newbyteorder("=")

    def load() -> Array:
        with fits.open(path, memmap=False) as hdus:
            return _with_nans(hdus[index].data, blank).astype(dtype, copy=False)

    notes: tuple[Notice, ...] = ()
    if choice is None and len(images) > 1:
        notes = (
            Notice(
                "more-images",
                f"The file holds images in HDUs {_listed(images)}; only {index} was read: choose with --hdu.",
            ),
        )
    pixels = Deferred(shape, dtype, load)
    return bare_picture(pixels, bottom_up=True, native={"fits": header}, notices=notes)


def holds(picture: Picture, name: str) -> bool:
    return picture.pixels.dtype != np.float16


def write(path: Path, picture: Picture, name: str) -> None:
    header = picture.native.get("fits", fits.Header()).copy()
    for key in STALE:
        header.remove(key, ignore_missing=True, remove_all=True)
    for key in list(header):
        if match := re.fullmatch(r"(?:CRPIX([12])[A-Z]?|LTV([12]))", key):
            header[key] = float(header[key]) - picture.corner[-int(match[1] or match[2])]
    if picture.record.get("content") == "variance" and (unit := header.get("BUNIT")):
        header["BUNIT"] = f"{unit}**2" if str(unit).isalpha() else f"({unit})**2"
    for key, value in picture.record.items():
        header.add_history(f"vbdeblur {key}: {json.dumps(value)}")
    pixels = picture.pixels[...]
    if "S" in picture.axes and "fits" not in picture.native:
        pixels = np.moveaxis(pixels, picture.axes.index("S"), 0)
    with path.open("wb") as file:
        fits.PrimaryHDU(pixels, header).writeto(file, output_verify="silentfix+ignore")


def _choose(hdus: Any, images: list[int], choice: int | str | None) -> int:
    if not images:
        raise DeblurError("the FITS file holds no image")
    matches = [index for index in images if choice is None or str(choice).upper() in (str(index), hdus[index].name)]
    if not matches:
        raise DeblurError(f"HDU {choice} is not an image: the file's images are in HDU {_listed(images)}")
    return matches[0]


def _listed(indices: list[int]) -> str:
    return ", ".join(map(str, indices))


def _blank(header: Any) -> float | None:
    """The value that marks a missing pixel in an image of integers."""
    return header["BLANK"] + header.get("BZERO", 0) if header["BITPIX"] > 0 and "BLANK" in header else None


def _with_nans(values: Array, blank: float | None) -> Array:
    """astropy turns blanks into NaN in all but unsigned images."""
    if blank is None or values.dtype.kind == "f":
        return values
    return np.where(values == blank, np.float32("nan"), values)
