"""NumPy's own files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from vbdeblur.files.picture import Deferred, Picture, bare_picture


def read(path: Path) -> Picture:
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    return bare_picture(Deferred(mapped.shape, mapped.dtype, lambda: np.load(path, allow_pickle=False)))


def holds(picture: Picture, name: str) -> bool:
    return True


def write(path: Path, picture: Picture, name: str) -> None:
    with path.open("wb") as file:
        np.save(file, picture.pixels[...])
