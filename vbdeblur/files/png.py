"""PNG. The pixels go through imagecodecs, which keeps 16-bit colour; the other chunks are carried across here."""

from __future__ import annotations

import json
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from vbdeblur.errors import DeblurError
from vbdeblur.files import exif, iptc, xmp
from vbdeblur.files.picture import Picture, flat_picture, parse_record

SAMPLES = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by colour type
PALETTE = 3
HEADER_END = 33
TEXT = (b"tEXt", b"zTXt", b"iTXt")
COLOUR = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"mDCv", b"cLLi")
CARRIED = (*COLOUR, *TEXT, b"sCAL", b"pCAL")
LINEAR = struct.pack(">I", 100_000)  # a gamma of 1
SDR_CURVES = (1, 2, 6, 13, 14, 15)  # cICP's codes for sRGB and its like
XMP, IPTC, COMMENT, RECORD = b"XML:com.adobe.xmp", b"Raw profile type iptc", b"Comment", b"vbdeblur"
RAW_XMP, RAW_EXIF = b"Raw profile type xmp", b"Raw profile type exif"
REWRITTEN = (XMP, RAW_XMP, RAW_EXIF, RECORD)  # text that is brought up to date, and not copied
PLAIN = b"\0\0\0\0\0"  # after an iTXt keyword: not compressed, and in no language
MAX_PROFILE = 2**26
COMPRESSION = 3  # within a few percent of the default's size on photographs, in a third of the time


def read(path: Path) -> Picture:
    chunks = list(_chunks(path))
    first = dict(reversed(chunks))
    if b"acTL" in first:
        raise DeblurError("it is an animated PNG: split it into frames first")
    width, height, bits, colour_type = struct.unpack(">IIBB", first[b"IHDR"][:10])
    texts = {_keyword(*chunk): _text(*chunk) for chunk in chunks if _keyword(*chunk) in (*REWRITTEN, IPTC)}
    packet = texts.get(XMP) or _raw_profile(texts.get(RAW_XMP))
    rest: dict[str, Any] = {"orientation": xmp.orientation(packet), "xmp": packet or None}
    rest |= exif.fields(first.get(b"eXIf") or _raw_profile(texts.get(RAW_EXIF)))
    rest |= {"iptc": iptc.unwrapped(_raw_profile(texts.get(IPTC))), "record": parse_record(texts.get(RECORD, b""))}
    if first.get(b"gAMA") == LINEAR and not {b"iCCP", b"sRGB", b"cICP"} & first.keys():
        rest["tone"] = "linear"
    elif bits == 16 or first.get(b"cICP", b"\1\1")[1] not in SDR_CURVES:
        rest["tone"] = None
    if b"iCCP" in first:
        rest["icc"] = zlib.decompressobj().decompress(first[b"iCCP"].partition(b"\0")[2][1:], MAX_PROFILE)
    if b"pHYs" in first:
        x, y, metres = struct.unpack(">IIB", first[b"pHYs"])
        rest["resolution"] = ((x / 100, y / 100, 3) if metres else (x, y, 1)) if x and y else None
    carried = [(name, data) for name, data in chunks if name in CARRIED and _keyword(name, data) not in REWRITTEN]
    return flat_picture(
        height,
        width,
        SAMPLES[colour_type] + (b"tRNS" in first and colour_type < 4),
        np.uint16 if bits == 16 else np.uint8,
        lambda: imagecodecs.png_decode(path.read_bytes()),
        lossy=colour_type == PALETTE,
        native={"png": carried},
        **rest,
    )


def holds(picture: Picture, name: str) -> bool:
    plain = picture.is_flat and picture.colour != "cmyk" and not picture.premultiplied
    return plain and picture.pixels.dtype.kind == "u" and picture.pixels.dtype.itemsize <= 2


def write(path: Path, picture: Picture, name: str) -> None:
    chunks = list(picture.native.get("png", ()))
    if picture.icc:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.icc)))
    if block := exif.updated(picture):
        chunks.append((b"eXIf", block))
    if picture.iptc and not any(data.startswith(IPTC) for _, data in chunks):
        chunks.append((b"tEXt", IPTC + b"\0" + iptc.raw_profile(picture.iptc)))
    if picture.comment:
        chunks.append((b"iTXt", COMMENT + PLAIN + _as_utf8(picture.comment)))
    if picture.resolution:
        x, y, unit = picture.resolution
        counts = [round(count * {1: 1, 2: 1 / 0.0254, 3: 100}[unit]) for count in (x, y)]
        if all(0 < count < 2**31 for count in counts):
            chunks.append((b"pHYs", struct.pack(">IIB", *counts, unit != 1)))
    if text := xmp.updated(picture):
        chunks.append((b"iTXt", XMP + PLAIN + text))
    if picture.record:
        chunks.append((b"iTXt", RECORD + PLAIN + json.dumps(picture.record).encode()))
    encoded = memoryview(imagecodecs.png_encode(picture.flat(), level=COMPRESSION))
    with path.open("wb") as file:
        file.write(encoded[:HEADER_END])
        for kind, data in chunks:
            file.write(struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)))
        file.write(encoded[HEADER_END:])


def _keyword(name: bytes, data: bytes) -> bytes | None:
    return data.partition(b"\0")[0] if name in TEXT else None


def _raw_profile(text: bytes | None) -> bytes:
    """ImageMagick's convention: a name, a length, and then hexadecimal digits."""
    digits = re.findall(rb"[0-9a-fA-F]{2}", (text or b"").lstrip().split(b"\n", 2)[-1])
    return bytes.fromhex(b"".join(digits).decode())


def _text(name: bytes, data: bytes) -> bytes:
    """What a text chunk says; nothing, if it is damaged."""
    text = data.partition(b"\0")[2]
    packed = name == b"zTXt" or (name == b"iTXt" and text.startswith(b"\1"))
    text = text[2:].split(b"\0", 2)[-1] if name == b"iTXt" else text[packed:]
    try:
        return zlib.decompressobj().decompress(text, MAX_PROFILE) if packed else text
    except zlib.error:
        return b""


def _as_utf8(text: bytes) -> bytes:
    try:
        return text.rstrip(b"\0").decode().encode()
    except UnicodeDecodeError:
        return text.rstrip(b"\0").decode("latin-1").encode()


def _chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Every chunk but the pixels'. Pillow would decode those to reach the chunks after them."""
    end = path.stat().st_size
    with path.open("rb") as file:
        position = file.seek(8)
        while position + 8 <= end:
            size, name = struct.unpack(">I4s", file.read(8))
            if name == b"IEND":
                return
            if position + size + 12 > end:
                raise DeblurError("the PNG file is damaged: it is cut short")
            if name != b"IDAT":
                yield name, file.read(size)
            position = file.seek(position + size + 12)
