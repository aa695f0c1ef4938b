"""EXIF, carried between formats as one block of bytes."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

from PIL.ExifTags import IFD, Base
from PIL.Image import Exif
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from vbdeblur.core.notices import Notice

PREFIX = b"Exif\0\0"
# The main directory's tags that describe the photograph; the rest describe how one file stores it.
DESCRIPTIVE = (Base.ImageDescription, Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright)
DIRECTORIES = (IFD.Exif, IFD.GPSInfo)
DAMAGED = Notice("exif-damaged", "The EXIF data are damaged, and were left out.")


def parse(data: bytes | None) -> Exif:
    exif = Exif()
    if data:
        exif.load(data)
    return exif


def fields(data: bytes | None) -> dict[str, Any]:
    """A Picture's `orientation`, and its `exif` without one. Bad EXIF is no reason to refuse the pixels."""
    found: dict[str, Any] = {}
    try:
        exif = parse(data)
        found["orientation"] = exif.pop(Base.Orientation, 1)
        found["exif"] = exif.tobytes().removeprefix(PREFIX) if exif else None
    except Exception:
        found["notices"] = (DAMAGED,)
    return found


def from_tiff(path: Path, offset: int, byte_order: str, big: bool, description: bool) -> dict[str, Any]:
    """The same, from the directory at `offset` in a TIFF file."""
    stored, kept = Exif(), Exif()
    stored.bigtiff, stored.endian = big, byte_order
    try:
        with path.open("rb") as file:
            stored.load_from_fp(file, offset)
            kept.update({tag: stored[tag] for tag in DESCRIPTIVE[not description :] if tag in stored})
            kept.update({tag: _directory(stored, tag) for tag in DIRECTORIES if tag in stored})
        return {"exif": kept.tobytes().removeprefix(PREFIX) if kept else None}
    except Exception:
        return {"notices": (DAMAGED,)}


def tiff_tags(data: bytes, big: bool) -> list[tuple[int, int, int, Any, bool]]:
    """Tags for tifffile. It writes no directories, so each is a placeholder under the code before its own."""
    exif = parse(data)
    # Pillow reads these as Latin-1, so that gives back their bytes.
    texts = {tag: exif[tag].encode("latin-1") for tag in DESCRIPTIVE if isinstance(exif.get(tag), str)}
    tags: list[tuple[int, int, int, Any, bool]] = [(int(tag), 2, 0, text, True) for tag, text in texts.items()]
    return tags + [(tag - 1, 16 if big else 4, 1, 0, True) for tag in DIRECTORIES if exif.get_ifd(tag)]


def append_to_tiff(path: Path, data: bytes) -> None:
    """Add the directories to the end of a little-endian TIFF, and point their placeholders at them."""
    import tifffile

    exif = parse(data)
    with tifffile.TiffFile(path) as tiff:
        tags, big = tiff.pages.first.tags, tiff.is_bigtiff
        entries = {tag: tags[tag - 1].offset for tag in DIRECTORIES if tag - 1 in tags}
    with path.open("r+b") as file:
        header = file.read(16 if big else 8)
        for tag, entry in entries.items():
            directory = ImageFileDirectory_v2(header, group=tag)
            directory.update(_directory(exif, tag))
            file.write(bytes(file.seek(0, 2) % 2))
            start = file.tell()
            file.write(directory.tobytes(start))
            file.seek(entry)
            file.write(struct.pack("<HHQQ", tag, 16, 1, start) if big else struct.pack("<HHII", tag, 4, 1, start))


def _directory(exif: Exif, tag: int) -> dict[int, Any]:
    """Its tags, less the one that is an offset into the old file."""
    return {key: value for key, value in exif.get_ifd(tag).items() if key != IFD.Interop}
