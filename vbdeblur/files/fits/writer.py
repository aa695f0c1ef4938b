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
from vbdeblur.files.fits import coordinates, history
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import Reordered
from vbdeblur.files.raw import RawRaster
from vbdeblur.pipeline.parts import Raster

BLOCK = 2880
# These describe the stored values or the file, and would be false of ours.
STALE = ("BLANK", "BSCALE", "BZERO", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "INHERIT", "NEXTEND", "EXTEND")


def holds(picture: Picture, name: str) -> bool:
    return picture.pixels.dtype != np.float16


@contextmanager
def create(path: Path, pictures: Sequence[Picture]) -> Iterator[list[Raster]]:
    (picture,) = pictures
    axes = picture.axes if "fits" in picture.native else picture.axes.replace("S", "").replace("Y", "SY")
    order = [picture.axes.index(axis) for axis in axes if axis in picture.axes]
    shape, dtype = tuple(picture.pixels.shape[axis] for axis in order), picture.pixels.dtype
    header, others = _header(picture)
    # astropy lays the file out around one pixel, and the image then takes that pixel's place.
    hdus, small = fits.HDUList([fits.PrimaryHDU(np.zeros((1,) * len(shape), dtype), header), *others]), BytesIO()
    hdus.writeto(small, output_verify="silentfix+ignore")
    small.seek(0)
    header = fits.Header.fromfile(small)
    header.update({f"NAXIS{number}": size for number, size in enumerate(shape[::-1], 1)})
    with path.open("r+b") as file:
        start = file.write(header.tostring().encode("ascii", "replace"))
        file.truncate(file.seek(start + math.ceil(math.prod(shape) * dtype.itemsize / BLOCK) * BLOCK))
        file.write(small.read()[BLOCK:])
        raster = _Offset if header.get("BZERO") else RawRaster
        yield [Reordered(raster(file, start, shape, dtype.newbyteorder(">")), order)]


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
    if "fits" in picture.native and picture.corner:
        numbers = (len(picture.axes) - picture.axes.index(axis) for axis in "YX")
        coordinates.crop(header, others, dict(zip(numbers, picture.corner, strict=True)))
    if picture.is_variance and (unit := header.get("BUNIT")):
        header["BUNIT"] = _squared(str(unit))
    history.add_record(header, picture.record)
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
