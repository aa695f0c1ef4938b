"""EXIF, carried between formats as one block of bytes in which nothing moves.

A maker's note holds offsets that only its maker can find, and they count from the start of the block.
"""

from __future__ import annotations

import json
import math
import struct
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from vbdeblur.core.notices import Notice
from vbdeblur.files.ifd import ASCII, Directory, Layout, Order, TagValue
from vbdeblur.files.picture import Picture, parse_record

PREFIX = b"Exif\0\0"
CAPTION, MAKE, MODEL, ORIENTATION, HISTORY, MAKER_NOTE = 270, 271, 272, 274, 37395, 37500
PHOTO, GPS, INTEROPERABILITY = DIRECTORIES = 34665, 34853, 40965
THUMBNAIL, THUMBNAIL_SIZE = 513, 514
SIZE_TAGS = {256: "X", 257: "Y", 40962: "X", 40963: "Y"}
POSITIONS = (37396, 41492)  # of the subject, in the pixels as they were stored
RESOLUTION, RESOLUTION_UNIT = (282, 283), 296
TURNED = (RESOLUTION, (41486, 41487))  # resolutions along x and y
# A TIFF's main tags that describe the photograph; the rest describe how one file stores it.
DESCRIPTIVE = {269, CAPTION, MAKE, MODEL, 285, 306, 315, 316, 18246, 18249, 33432, *range(40091, 40096)}
DESCRIPTIVE |= {33434, 33437, 34850, 34855, 36867, *range(37377, 37387), 50735}  # the exposure, as RAW files give it
FURTHEST_NOTE = 2**20  # a maker's note that lies further into a TIFF file is moved
DAMAGED = Notice("exif-damaged", "The EXIF data are damaged, and were left out.")
DAMAGE = (struct.error, KeyError, OverflowError, ValueError, OSError)
Tree = dict[int, Directory]  # the main directory under 0, and the others under their tags


def fields(data: bytes | None) -> dict[str, Any]:
    """A Picture's `exif`, and the fields that follow from it. Bad EXIF is no reason to refuse the pixels."""
    if not data:
        return {}
    data = data.removeprefix(PREFIX)
    try:
        layout, tree = _read(BytesIO(data))
    except DAMAGE:
        return {"notices": (DAMAGED,)}
    from_camera = MAKE in tree[0] or MODEL in tree[0]
    found: dict[str, Any] = {"exif": data, "tone": "camera" if from_camera else None}
    if orientation := layout.number(tree[0].get(ORIENTATION)):
        found["orientation"] = orientation
    if HISTORY in tree[0]:
        found["record"] = parse_record(tree[0][HISTORY].data.rstrip(b"\0"))
    x, y = (layout.ratio(tree[0].get(tag)) for tag in RESOLUTION)
    unit = layout.number(tree[0].get(RESOLUTION_UNIT), 2)
    return found | ({"resolution": (x, y, unit)} if x and y and unit in (1, 2, 3) else {})


def from_tiff(path: Path, offset: int | None = None, caption: bool = True) -> dict[str, Any]:
    """The same, less the orientation, from a TIFF file's first directory or the one at `offset`."""
    try:
        with path.open("rb") as file:
            layout, tree = _read(file, offset, {*DESCRIPTIVE, PHOTO, GPS} - {None if caption else CAPTION})
    except DAMAGE:
        return {"notices": (DAMAGED,)}
    return {name: value for name, value in fields(build(tree, layout.order)).items() if name != "orientation"}


def stored_tags(path: Path, wanted: set[int]) -> dict[int, bytes]:
    """Those that a file's first directory has, if it is a TIFF file."""
    try:
        with path.open("rb") as file:
            return {tag: entry.data for tag, entry in _read(file, None, wanted)[1][0].items()}
    except DAMAGE:
        return {}


def build(tree: Tree, order: Order = "<") -> bytes | None:
    """A block of these tags, with the maker's note where it was."""
    if not any(tree.values()):
        return None
    layout, note = Layout(order), tree.get(PHOTO, {}).get(MAKER_NOTE, TagValue(0, b""))
    block = BytesIO((b"II*\0" if order == "<" else b"MM\0*") + bytes(4))
    if stays := 16 <= note.offset <= FURTHEST_NOTE:
        block.seek(note.offset)
        block.write(note.data)
    main = _moved(tree[0]) | append_directories(block, layout, tree, stays)
    return _with_main(block, layout, main)


def updated(picture: Picture, with_record: bool = False, limit: int = 2**32) -> bytes | None:
    """The picture's block, true of its pixels as they now are, and at most `limit` bytes long."""
    record = {key: value for key, value in picture.record.items() if len(json.dumps(value)) < limit // 4}
    history = {HISTORY: TagValue(ASCII, json.dumps(record).encode() + b"\0")} if with_record else {}
    if not picture.exif:
        return build({0: history})
    block = BytesIO(picture.exif)
    (layout, start), tree = Layout.of(block), _read(block)[1]
    _erase_thumbnail(block, layout, layout.read(block, start)[1])
    orientation = layout.number(tree[0].pop(ORIENTATION, None), 1)
    for tag, offset in ((0, start), (PHOTO, layout.number(tree[0].get(PHOTO)))):
        if entries := tree.get(tag):
            _describe(entries, layout, picture, orientation)
            _enlarge(block, entries, layout, picture.scale)
        if entries is not None:
            block.seek(offset)
            block.write(layout.pack(entries, offset))
    data = _with_main(block, layout, tree[0] | history) if history else block.getvalue()
    if len(data) <= limit:
        return data
    tree.get(PHOTO, {}).pop(MAKER_NOTE, None)
    shorter = build(tree | {0: tree[0] | history}, layout.order)
    return shorter if shorter and len(shorter) <= limit else build({0: history})


def for_tiff(data: bytes | None) -> tuple[Order, Tree]:
    """A byte order, and the tags in it. That is little-endian, unless a maker's note was written for the other."""
    layout, tree = _read(BytesIO(data)) if data else (Layout(), {0: {}})
    if layout.order == "<" or MAKER_NOTE in tree.get(PHOTO, ()):
        return layout.order, tree
    return "<", {name: {tag: entry.swapped() for tag, entry in entries.items()} for name, entries in tree.items()}


def append_directories(file: IO[bytes], layout: Layout, tree: Tree, note_stays: bool) -> Directory:
    """Write all but the main directory at the end of `file`, and return the main one's pointers to them."""
    pointers: Directory = {}
    for tag in filter(tree.get, (INTEROPERABILITY, PHOTO, GPS)):
        entries = _moved(tree[tag])
        if note_stays and MAKER_NOTE in entries:
            entries[MAKER_NOTE] = tree[tag][MAKER_NOTE]
        if tag == PHOTO and INTEROPERABILITY in pointers:
            entries[INTEROPERABILITY] = pointers.pop(INTEROPERABILITY)
        pointers[tag] = layout.entry(_append(file, layout, entries))
    return pointers


def _read(file: IO[bytes], offset: int | None = None, wanted: Any = None) -> tuple[Layout, Tree]:
    layout, first = Layout.of(file)
    tree = {0: layout.read(file, offset or first, wanted)[0]}
    for parent, tag in ((0, PHOTO), (0, GPS), (PHOTO, INTEROPERABILITY)):
        if tag in tree.get(parent, ()):
            try:
                tree[tag] = layout.read(file, layout.number(tree[parent][tag]))[0]
            except DAMAGE:  # editors leave such pointers behind, and the other tags are sound
                del tree[parent][tag]
    return layout, tree


def _describe(entries: Directory, layout: Layout, picture: Picture, orientation: int) -> None:
    entries |= {tag: layout.entry(picture.size(axis)) for tag, axis in SIZE_TAGS.items() if tag in entries}
    for tag in POSITIONS if picture.placement or orientation > 1 else ():
        entries.pop(tag, None)
    for x, y in TURNED if orientation > 4 else ():
        if x in entries and y in entries:
            entries[x], entries[y] = entries[y], entries[x]


def _enlarge(block: BytesIO, entries: Directory, layout: Layout, scale: int) -> None:
    """The resolutions, where they lie."""
    for tag in (*TURNED[0], *TURNED[1]) if scale > 1 else ():
        if 0 < (ratio := scale * layout.ratio(entries.get(tag))) < 2**31:
            below = 2**31 // math.ceil(ratio)
            entries[tag] = entries[tag]._replace(data=struct.pack(f"{layout.order}II", round(ratio * below), below))
            block.seek(entries[tag].offset)
            block.write(entries[tag].data)


def _erase_thumbnail(block: BytesIO, layout: Layout, offset: int) -> None:
    """It shows the picture before it was turned, cropped or restored."""
    try:
        tags = layout.read(block, offset)[0] if offset else {}
    except DAMAGE:
        return
    start, size = layout.number(tags.get(THUMBNAIL)), layout.number(tags.get(THUMBNAIL_SIZE))
    end = block.seek(0, 2)
    if 8 < start < end <= start + size + 1:
        block.truncate(start)
    elif 8 < start < end:
        block.seek(start)
        block.write(bytes(size))


def _moved(entries: Directory) -> Directory:
    return {tag: entry._replace(offset=0) for tag, entry in entries.items() if tag not in DIRECTORIES}


def _append(file: IO[bytes], layout: Layout, entries: Directory) -> int:
    file.write(bytes(file.seek(0, 2) % 2))
    start = file.tell()
    file.write(layout.pack(entries, start))
    return start


def _with_main(block: BytesIO, layout: Layout, entries: Directory) -> bytes:
    start = _append(block, layout, entries)
    block.seek(4)
    block.write(layout.entry(start).data)
    return block.getvalue()
