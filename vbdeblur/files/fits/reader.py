"""One image of a FITS file, with its header and the HDUs that the header depends on."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.fits import axes, bayer, beam, coordinates, history
from vbdeblur.files.picture import Deferred, Picture, bare_picture


def read(path: Path, choice: int | str | None) -> Picture:
    with fits.open(path, memmap=False) as hdus:
        images = [index for index, hdu in enumerate(hdus) if _is_image(hdu)]
        index, *passed_over = matches = _choose(hdus, images, choice)
        hdu = hdus[index]
        header, others = _header(hdus, index)
        shape, blank = hdu.shape, _blank(hdu.header)
        dtype = _with_nans(hdu.section[(slice(0, 1),) * len(shape)], blank).dtype.newbyteorder("=")

    def load() -> Array:
        with fits.open(path, memmap=False) as hdus:
            return _with_nans(hdus[index].data, blank).astype(dtype, copy=False)

    picture = bare_picture(
        Deferred(shape, dtype, load),
        bottom_up=header.get("ROWORDER") != "TOP-DOWN",
        tone="linear",
        saturation=level if isinstance(level := header.get("SATURATE"), int | float) and level > 0 else None,
        native={"fits": header, "fits_hdus": others},
        record=history.last_record(header),
    )
    if passed_over:
        sentence = f"The file holds images in HDUs {_listed(matches)}; only {index} was read: choose with --hdu."
        picture = replace(picture, notices=(Notice("more-images", sentence),))
    picture = replace(picture, notices=picture.notices + beam.notices(header))
    return bayer.in_colour(axes.described(picture))


def _is_image(hdu: Any) -> bool:
    return hdu.is_image and len(hdu.shape) >= 2 and hdu.name not in coordinates.DISTORTION_TABLES


def _header(hdus: Any, index: int) -> tuple[Any, list[Any]]:
    """With what it inherits from the primary header; and the HDUs to write after it."""
    header, primary = hdus[index].header.copy(strip=True), hdus[0].header.copy(strip=True)
    for card in (*header.cards, *primary.cards):  # surveys write some that break the standard
        card.verify("silentfix+ignore")
    apart = []
    if index and header.get("INHERIT") is False:
        primary["EXTNAME"] = ("ORIGINAL", "the primary header, which is not inherited")
        apart = [fits.ImageHDU(header=primary)]
    elif index:
        # Keywords from two coordinate systems would make a third, and another image's describe only that image.
        own_place = _is_image(hdus[0]) or any(map(coordinates.is_keyword, header))
        inherited = [card for card in primary.cards if not (own_place and coordinates.is_keyword(card.keyword))]
        header.extend(inherited, unique=True)
    return header, apart + coordinates.tables(header, hdus) + beam.tables(hdus)


def _choose(hdus: Any, images: list[int], choice: int | str | None) -> list[int]:
    """Several may have one name, as the chips of a camera do."""
    if not images:
        raise DeblurError("the FITS file holds no image")
    matches = [index for index in images if choice is None or str(choice).upper() in (str(index), hdus[index].name)]
    if not matches:
        raise DeblurError(f"HDU {choice} is not an image: the file's images are in HDU {_listed(images)}")
    return matches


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
