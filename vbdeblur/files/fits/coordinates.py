"""World coordinates: which keywords and HDUs hold them, and how they move when an image is cropped or enlarged.

The header is edited in place, since one that wcslib has rewritten loses whatever wcslib doesn't know.
"""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from typing import Any

from astropy.io import fits

from vbdeblur.files.picture import Picture

DISTORTION_TABLES = ("WCSDVARR", "D2IMARR")
_SYSTEM = r"(?:(?:CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)\d|(?:CD|PC|PV|PS)\d_\d+|WCSAXES|WCSNAME|L(?:ON|AT)POLE)([A-Z]?)"
_OTHERS = r"[AB]P?_(?:\d+_\d+|ORDER)|(?:CPDIS|CQDIS|D2IMDIS|CNPIX|LTV|PPO|AMD[XY])\d+|D(?:P|Q|2IM)\d.*|LTM\d_\d|PLT\w+"
PIXEL_SIZES = "[XY]PIXELSZ|[XY]PIXSZ|PIXSIZE[12]|PIXSCAL[E12]|PIXELSCL|SECPIX[12]?"
SECTIONS = ("DATASEC", "TRIMSEC", "BIASSEC", "CCDSEC", "AMPSEC", "DETSEC")  # IRAF's, which count the old pixels


def is_keyword(key: str) -> bool:
    return bool(re.fullmatch(f"{_SYSTEM}|{_OTHERS}", key))


def tables(header: Any, hdus: Any) -> list[Any]:
    """Copies of the HDUs that hold the header's distortions, and the values of its -TAB axes."""
    names = {str(header[key]).upper() for key in header if re.fullmatch(r"PS\d_0[A-Z]?", key)}
    if any(key.startswith(("CPDIS", "CQDIS", "D2IM")) for key in header):
        names |= set(DISTORTION_TABLES)
    return [hdu.copy() for hdu in hdus[1:] if hdu.name in names]


def celestial(picture: Picture) -> Any:
    """None if the image has none, or if wcslib can't make sense of them."""
    from astropy.wcs import WCS

    header = picture.native["fits"]
    hdus = fits.HDUList([fits.PrimaryHDU(), *picture.native["fits_hdus"]])
    try:
        with warnings.catch_warnings(action="ignore"):
            wcs = WCS(header, hdus, naxis=2)
    except (ValueError, KeyError, MemoryError):  # wcslib reports some bad headers as a lack of memory
        return None
    if not wcs.has_celestial:
        return None
    wcs.pixel_shape = picture.size("X"), picture.size("Y")
    return wcs


def regrid(header: Any, others: list[Any], placement: dict[int, tuple[float, float]]) -> None:
    """Leave every point's coordinates as they were, on new pixels: see `Picture.placement`, here by FITS's numbers."""
    systems = {match[1] for key in header if (match := re.fullmatch(_SYSTEM, key))}
    for axis, (start, step) in placement.items():
        offset = 1 - (1 + start) / step  # FITS counts from 1, so the old pixel p is the new p / step + offset
        for system in systems:
            _change(header, f"CRPIX{axis}{system}", 1 / step, offset)
            _stretch(header, axis, system, step)
        if "PLTRAH" in header and axis < 3:  # a scanned plate counts from its corner, and ignores CRPIX
            _change(header, f"CNPIX{axis}", 1 / step, (1 - 1 / step) / 2 - offset)
        if any(key.startswith(("LTV", "LTM")) for key in header):
            _change(header, f"LTV{axis}", 1 / step, offset)
            _multiply(header, f"LTM{axis}_\\d", 1 / step, f"LTM{axis}_{axis}")
        for table in others:
            if table.name in DISTORTION_TABLES and axis <= table.header["NAXIS"]:
                _change(table.header, f"CRVAL{axis}", 1 / step, offset)
                _multiply(table.header, f"CDELT{axis}", 1 / step, f"CDELT{axis}")
    if (step := placement.get(1, (0, 1))[1]) < 1:
        _shrink_pixels(header, others, step)
    for key in SECTIONS if 1 in placement else ():
        header.remove(key, ignore_missing=True)


def _stretch(header: Any, axis: int, system: str, step: float) -> None:
    """It is a column of CD that takes the step. CDELT scales a row of PC, so its other entries give that back."""
    if any(re.fullmatch(rf"CD\d_\d{system}", key) for key in header):
        _multiply(header, rf"CD\d_{axis}{system}|CDELT{axis}{system}", step)
        return
    _multiply(header, f"CDELT{axis}{system}", step, f"CDELT{axis}{system}")
    _multiply(header, rf"PC{axis}_\d{system}", 1 / step)
    _multiply(header, rf"PC\d_{axis}{system}", step)


def _shrink_pixels(header: Any, others: list[Any], step: float) -> None:
    """Distortions are in pixels, and so are some programs' own keywords."""
    for key in header:
        if match := re.fullmatch(r"[AB]P?_(\d+)_(\d+)", key):
            _change(header, key, step ** (int(match[1]) + int(match[2]) - 1))
    for table in others:
        if table.name in DISTORTION_TABLES:
            table.data = table.data / step
    _multiply(header, "[AB]_DMAX", 1 / step)
    _multiply(header, PIXEL_SIZES, step)
    _multiply(header, "PIXAR_(SR|A2)", step**2)


def _multiply(header: Any, keys: str, factor: float, implied: str | None = None) -> None:
    """The numbers whose keys match. The `implied` one is 1 where it is left out."""
    if factor != 1:
        header.update({implied: 1.0} if implied and implied not in header else {})
        for key in filter(re.compile(keys).fullmatch, set(header)):
            with suppress(TypeError, ValueError):  # it is no number
                _change(header, key, factor)


def _change(header: Any, key: str, factor: float, offset: float = 0.0) -> None:
    """It is 0 where it is left out. A whole number stays one if it can."""
    old = header.get(key) or 0
    new = factor * float(old) + offset
    header[key] = round(new) if isinstance(old, int) and abs(new - round(new)) < 1e-9 else new
