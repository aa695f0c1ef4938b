"""An output's record, as HISTORY cards."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from astropy.io import fits

from vbdeblur.files.picture import Record

CARD_LETTERS = 72


def cards(record: Record) -> str:
    """As they are stored. The version comes last."""
    header = fits.Header()
    for key in sorted(record, key="version".__eq__):
        header.add_history(f"vbdeblur {key}: {json.dumps(record[key])}")
    return header.tostring(endcard=False, padding=False)


def last_record(header: Any) -> Record:
    """An image that was restored twice has two records, and each ends with its version."""
    text = "".join(str(line).ljust(CARD_LETTERS) for line in header.get("HISTORY", ()))
    record: Record = {}
    for entry in re.finditer(r"vbdeblur (\w+): ", text):
        if "version" in record:
            record = {}
        with suppress(ValueError):
            record[entry[1]] = json.JSONDecoder().raw_decode(text, entry.end())[0]
    return record
