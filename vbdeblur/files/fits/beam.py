"""A radio map's beam. It states the map's resolution, so it is false of any image that is made from the map."""

from __future__ import annotations

import re
from typing import Any

from vbdeblur.core.notices import Notice

# The usual keywords, then Obit's and CASA's.
RENAMED = {"BMAJ": "OBMAJ", "BMIN": "OBMIN", "BPA": "OBPA"}
RENAMED |= {"CLEANBMJ": "OCLNBMJ", "CLEANBMN": "OCLNBMN", "CLEANBPA": "OCLNBPA", "CASAMBM": "OCASAMBM"}
TABLE, OLD_TABLE = "BEAMS", "OLDBEAMS"  # CASA's, with a beam for each plane
# Readers also take the beam from the history that AIPS and CASA write.
IN_HISTORY = {"BMAJ": "major", "BMIN": "minor", "BPA": "angle", "restoring beam": "original beam"}
RETIRED = Notice(
    "beam-changed",
    "The header's beam is not the result's, so it was renamed, as in OBMAJ: values per beam are still per that beam.",
)


def notices(header: Any) -> tuple[Notice, ...]:
    in_history = any("BMAJ" in line or "restoring beam" in line for line in header.get("HISTORY", ()))
    return (RETIRED,) * (in_history or any(key in header for key in RENAMED))


def tables(hdus: Any) -> list[Any]:
    """Copies of the tables of beams, under a name that no reader takes for the image's own."""
    copies = [hdu.copy() for hdu in hdus[1:] if hdu.name in (TABLE, OLD_TABLE) and not hdu.is_image]
    for table in copies:
        table.name = OLD_TABLE
    return copies


def retire(header: Any) -> None:
    """It is kept under other names, since it still defines a unit such as Jy/beam."""
    if not notices(header):
        return
    for old, new in RENAMED.items():
        if old in header:
            header[new] = header[old], f"the input's {old}, which defines BUNIT"
            header.remove(old, remove_all=True)
    for card in header.cards:
        if card.keyword == "HISTORY":
            card.value = re.sub("|".join(IN_HISTORY), lambda match: IN_HISTORY[match[0]], card.value)
