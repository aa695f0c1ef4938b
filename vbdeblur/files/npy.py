"""NumPy's own files."""

from __future__ import annotations

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from vbdeblur.files.picture import Deferred, Picture, bare_picture


def read(path: Path) -> Picture:
    with path.open("rb") as file:
        shape, _, dtype = (read_array_header_1_0 if read_magic(file) == (1, 0) else read_array_header_2_0)(file)
    return bare_picture(Deferred(shape, dtype, lambda: np.load(path, allow_pickle=False)))


def holds(picture: Picture, name: str) -> bool:
    return True


def write(path: Path, picture: Picture, name: str) -> None:
    with path.open("wb") as file:
        # Given a real file, NumPy writes past Python, and can miss a failure of its last write.
        np.save(SimpleNamespace(write=file.write), picture.pixels[...])
