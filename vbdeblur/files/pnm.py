"""PBM, PGM, PPM and PAM, through netpbmfile: Pillow rescales those that are not 8-bit."""

from __future__ import annotations

import json
from pathlib import Path

import netpbmfile
import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files import png
from vbdeblur.files.picture import Picture, flat_picture

TUPLE_TYPES = {2: "GRAYSCALE_ALPHA", 4: "RGB_ALPHA"}

holds = png.holds


def read(path: Path) -> Picture:
    with netpbmfile.NetpbmFile(path) as file:
        height, width, samples, ceiling = file.height, file.width, file.depth, int(file.maxval)
        if file.frames > 1:
            raise DeblurError(f"it holds {file.frames} images: split it, or save the stack as TIFF")
        ink = file.magicnumber in ("P1", "P4")  # in a bitmap, 1 is black
    dtype = np.uint8 if ceiling < 256 else np.uint16

    def load() -> Array:
        values = netpbmfile.imread(path).astype(dtype)
        return 255 * (1 - values) if ink else values

    return flat_picture(
        height, width, samples, dtype, load, lossy=ink, ceiling=None if ink or ceiling in (255, 65535) else ceiling
    )


def write(path: Path, picture: Picture, name: str) -> None:
    """Not by netpbmfile, which cuts a comment short, and can miss a failure of its last write."""
    pixels, samples = picture.flat(), picture.size("S")
    height, width, ceiling = *pixels.shape[:2], picture.ceiling or np.iinfo(pixels.dtype).max
    comment = f"# {json.dumps(picture.record)}\n" * bool(picture.record)
    if picture.alpha:
        sizes = f"WIDTH {width}\nHEIGHT {height}\nDEPTH {samples}\nMAXVAL {ceiling}"
        header = f"P7\n{comment}{sizes}\nTUPLTYPE {TUPLE_TYPES[samples]}\nENDHDR\n"
    else:
        header = f"{'P6' if samples == 3 else 'P5'}\n{comment}{width} {height}\n{ceiling}\n"
    with path.open("wb") as file:
        file.write(header.encode())
        file.write(pixels.astype(">u2" if ceiling > 255 else "u1").data)
