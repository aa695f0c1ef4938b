"""SER, the uncompressed video of planetary cameras: a header, the frames, and perhaps their times."""

from __future__ import annotations

import struct
from functools import lru_cache
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.demosaic import demosaiced, pattern_of
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import from_planes
from vbdeblur.pipeline.rasters import RawRaster

HEADER = struct.Struct("<18x6i136x")
MONO, RGB, BGR = 0, 100, 101
MOSAICS = {8: "RGGB", 9: "GRBG", 10: "GBRG", 11: "BGGR"}
TICK = 1e-7  # seconds


def read(path: Path) -> Picture:
    if path.stat().st_size < HEADER.size:
        raise DeblurError("it is damaged: it ends within its header")
    with path.open("rb") as file:
        colour, flag, width, height, bits, promised = HEADER.unpack(file.read(HEADER.size))
    if colour not in (MONO, RGB, BGR, *MOSAICS):
        raise DeblurError(f"its colours (SER's code {colour}) are not grey, RGB or a Bayer mosaic of those")
    if min(width, height) < 1 or not 1 <= bits <= 16 or promised < 0:
        raise DeblurError(f"it is damaged: its header gives {promised:,} frames of {width} x {height}, in {bits} bits")
    frame, size = (height, width, 3 if colour >= RGB else 1), 1 + (bits > 8)
    length = size * height * width * frame[2]
    if not (held := (path.stat().st_size - HEADER.size) // length):
        raise DeblurError(f"it is damaged: it ends before its first frame of {width} x {height} does")
    count = min(promised, held) or held  # a capture that was cut off may never have written the number
    stored = RawRaster(path.open("rb"), HEADER.size, (count, *frame), f"<u{size}")
    swapped = size > 1 and _is_big_endian(stored[0:1, height // 2 : height // 2 + 16, 0:4096, 0:1], flag)

    @lru_cache(2)
    def whole_frame(index: int) -> Array:
        values = stored[index : index + 1, :, :, :][0]
        values = values.byteswap() if swapped else values
        if colour in MOSAICS:
            return np.moveaxis(demosaiced(values[..., 0], pattern_of(MOSAICS[colour])), 0, -1)
        return values[..., 0] if colour == MONO else values[..., :: -1 if colour == BGR else 1]

    shape = (count, height, width) if colour == MONO else (count, height, width, 3)
    pixels = from_planes(shape, f"u{size}", 1, lambda at, rows, columns: whole_frame(at[0])[rows, columns], 0)
    cut = Notice("cut-short", f"Its header gives {promised:,} frames, and it holds {count:,}.")
    return Picture(
        pixels,
        "TYXS"[: len(shape)],
        "grey" if colour == MONO else "rgb",
        tone="linear",
        interval=_interval(path, HEADER.size + count * length, count),
        notices=(cut,) * (count != promised),
    )


def _is_big_endian(some: Array, flag: int) -> bool:
    """Programs disagree on what the flag means, so the order that makes the picture smoother is taken."""
    little, big = (abs(np.diff(values.astype(float), axis=2)).sum() for values in (some, some.byteswap()))
    return bool(flag if little == big else big < little)


def _interval(path: Path, offset: int, count: int) -> float | None:
    times = np.fromfile(path, "<i8", count, offset=offset)
    step = float(np.median(np.diff(times))) * TICK if len(times) == count > 1 else 0
    return step if step > 0 else None
