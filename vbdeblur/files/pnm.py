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
    pixels, samples = picture.flat(), picture.size("S")
    netpbmfile.imwrite(
        path,
        pixels,
        magicnumber="P7" if picture.alpha else "P6" if samples == 3 else "P5",
        maxval=picture.ceiling or np.iinfo(pixels.dtype).max,
        tupltype=TUPLE_TYPES.get(samples),
        comment=json.dumps(picture.record) if picture.record else None,
    )
