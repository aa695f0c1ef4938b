"""World coordinates: which keywords and HDUs hold them, and how they move when an image is cropped.

The header is edited in place, since one that wcslib has rewritten loses whatever wcslib doesn't know.
"""

from __future__ import annotations

import re
import warnings
from typing import Any

from astropy.io import fits

from vbdeblur.files.picture import Picture

DISTORTION_TABLES = ("WCSDVARR", "D2IMARR")
_SYSTEM = r"(?:(?:CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)\d|(?:CD|PC|PV|PS)\d_\d+|WCSAXES|WCSNAME|L(?:ON|AT)POLE)([A-Z]?)"
_OTHERS = r"[AB]P?_(?:\d+_\d+|ORDER)|(?:CPDIS|CQDIS|D2IMDIS|CNPIX|LTV|PPO|AMD[XY])\d+|D(?:P|Q|2IM)\d.*|LTM\d_\d|PLT\w+"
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


def crop(header: Any, others: list[Any], offsets: dict[int, int]) -> None:
    """Leave every pixel's coordinates as they were, when `offsets[n]` pixels are cut from the start of FITS axis n."""
    systems = {match[1] for key in header if (match := re.fullmatch(_SYSTEM, key))}
    for axis, offset in offsets.items():
        for system in systems:
            _add(header, f"CRPIX{axis}{system}", -offset)
        if "PLTRAH" in header:  # a scanned plate counts from its corner, and ignores CRPIX
            _add(header, f"CNPIX{axis}", offset)
        if any(key.startswith(("LTV", "LTM")) for key in header):
            _add(header, f"LTV{axis}", -offset)
        for table in others:
            if table.name in DISTORTION_TABLES and axis <= table.header["NAXIS"]:
                _add(table.header, f"CRVAL{axis}", -offset)
    for key in SECTIONS:
        header.remove(key, ignore_missing=True)


def _add(header: Any, key: str, amount: int) -> None:
    """Each of these is 0 where it is left out."""
    value = header.get(key) or 0
    header[key] = (float(value) if isinstance(value, str) else value) + amount
