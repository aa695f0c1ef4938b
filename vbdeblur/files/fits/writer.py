"""An image in the primary HDU, under the header that it came with."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from astropy.io import fits

from vbdeblur.files.fits import coordinates, history
from vbdeblur.files.picture import Picture

# These describe the stored values or the file, and would be false of ours.
STALE = ("BLANK", "BSCALE", "BZERO", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "INHERIT", "NEXTEND", "EXTEND")


def holds(picture: Picture, name: str) -> bool:
    return picture.pixels.dtype != np.float16


def write(path: Path, picture: Picture, name: str) -> None:
    header = picture.native.get("fits", fits.Header()).copy()
    others = [hdu.copy() for hdu in picture.native.get("fits_hdus", ())]
    for key in STALE:
        header.remove(key, ignore_missing=True, remove_all=True)
    if "fits" in picture.native and picture.corner:
        numbers = (len(picture.axes) - picture.axes.index(axis) for axis in "YX")
        coordinates.crop(header, others, dict(zip(numbers, picture.corner, strict=True)))
    if picture.is_variance and (unit := header.get("BUNIT")):
        header["BUNIT"] = _squared(str(unit))
    history.add_record(header, picture.record)
    pixels = picture.pixels[...]
    if "S" in picture.axes and "fits" not in picture.native:
        pixels = np.moveaxis(pixels, picture.axes.index("S"), 0)
    with path.open("wb") as file:
        fits.HDUList([fits.PrimaryHDU(pixels, header), *others]).writeto(file, output_verify="silentfix+ignore")


def _squared(text: str) -> str:
    """In the standard's syntax, or else astropy's; a unit that neither knows stays as it was spelt."""
    from astropy import units

    for syntax in ("fits", "generic"):
        try:
            return (units.Unit(text) ** 2).to_string(syntax)
        except (ValueError, TypeError):
            continue
    return f"{text}**2" if text.isalpha() else f"({text})**2"
