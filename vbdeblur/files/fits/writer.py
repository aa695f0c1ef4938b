"""An image in the primary HDU, under the header that it came with. Its pixels can be filled in by region."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from vbdeblur.core.arrays import Array
from vbdeblur.files.fits import axes, beam, coordinates, history
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import Reordered
from vbdeblur.pipeline.parts import Raster
from vbdeblur.pipeline.rasters import RawRaster

BLOCK, CARD = 2880, 80
SPARE_CARDS = 16  # for END, and for what is added to the record once the pixels are restored
# These describe the stored values or the file, and would be false of ours.
STALE = ("BLANK", "BSCALE", "BZERO", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "INHERIT", "NEXTEND", "EXTEND")


def holds(picture: Picture, name: str) -> bool:
    return picture.pixels.dtype != np.float16


@contextmanager
def create(path: Path, pictures: Sequence[Picture]) -> Iterator[list[Raster]]:
    (picture,) = pictures
    letters = picture.axes if "fits" in picture.native else picture.axes.replace("S", "").replace("Y", "SY")
    order = [picture.axes.index(axis) for axis in letters if axis in picture.axes]
    shape, dtype = tuple(picture.pixels.shape[axis] for axis in order), picture.pixels.dtype
    header, others = _header(picture)
    if "fits" not in picture.native:
        axes.describe(header, picture, "".join(picture.axes[axis] for axis in order))
    # astropy lays the file out around one pixel, and the image then takes that pixel's place.
    hdus, small = fits.HDUList([fits.PrimaryHDU(np.zeros((1,) * len(shape), dtype), header), *others]), BytesIO()
    hdus.writeto(small, output_verify="silentfix+ignore")
    small.seek(0)
    header = fits.Header.fromfile(small)
    header.update({f"NAXIS{number}": size for number, size in enumerate(shape[::-1], 1)})
    cards = header.tostring(endcard=False, padding=False).rstrip()
    cards += " " * (-len(cards) % CARD)
    start = math.ceil((len(cards) + len(history.cards(picture.record)) + SPARE_CARDS * CARD) / BLOCK) * BLOCK
    with path.open("r+b") as file:
        file.truncate(file.seek(start + math.ceil(math.prod(shape) * dtype.itemsize / BLOCK) * BLOCK))
        file.write(small.read()[BLOCK:])
        raster = _Offset if header.get("BZERO") else RawRaster
        yield [Reordered(raster(file, start, shape, dtype.newbyteorder(">")), order)]
        cards = (cards + history.cards(picture.record)).ljust(start - CARD) + "END".ljust(CARD)
        assert len(cards) == start
        file.seek(0)
        file.write(cards.encode("ascii", "replace"))


class _Offset(RawRaster):
    """Integers of a signedness that FITS lacks. Subtracting BZERO from them flips their top bit."""

    def __getitem__(self, region: Any) -> Array:
        return self._flipped(super().__getitem__(region))

    def __setitem__(self, region: Any, values: Any) -> None:
        super().__setitem__(region, self._flipped(np.asarray(values, self.dtype)))

    def _flipped(self, values: Array) -> Array:
        return values ^ (self.dtype.type(1) << (8 * self.dtype.itemsize - 1))


def _header(picture: Picture) -> tuple[Any, list[Any]]:
    """With the HDUs that go after it."""
    header = picture.native.get("fits", fits.Header()).copy()
    others = [hdu.copy() for hdu in picture.native.get("fits_hdus", ())]
    for key in STALE:
        header.remove(key, ignore_missing=True, remove_all=True)
    if "fits" in picture.native and picture.placement:
        numbered = {len(picture.axes) - picture.axes.index(axis): own for axis, own in picture.placement.items()}
        coordinates.regrid(header, others, numbered)
    if picture.is_variance and (unit := header.get("BUNIT")):
        header["BUNIT"] = _squared(str(unit))
    beam.retire(header)
    return header, others


def _squared(text: str) -> str:
    """In the standard's syntax, or else astropy's; a unit that neither knows stays as it was spelt."""
    from astropy import units

    for syntax in ("fits", "generic"):
        try:
            return (units.Unit(text) ** 2).to_string(syntax)
        except (ValueError, TypeError):
            continue
    return f"{text}**2" if text.isalpha() else f"({text})**2"
