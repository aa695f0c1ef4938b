"""Outputs of an earlier run that a new one leaves beside its own. They are named, and never deleted."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from vbdeblur.batch.inputs import identity
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import FITS, FORMATS, READ_ONLY, ZARR
from vbdeblur.files.picture import Record
from vbdeblur.files.reading import open_picture

IMAGES = [".ome.tif", *(end for kind in FORMATS if not kind.output for end in kind.extensions if end not in READ_ONLY)]
ARRAYS = (".tif", FITS.extensions[0], ZARR.extensions[0])
ENDINGS = {"restored": IMAGES, "variance": ARRAYS, "draws": ARRAYS, "measures": [".csv"], "preview": [".png"]}
UNRECORDED = (".bmp", ".npy", ".pnm", ".pgm", ".ppm", ".pam")  # whose record is missing, or is not read


def earlier_outputs(base: Path, named_by_user: bool, read: Set[object]) -> Iterator[tuple[str, Path]]:
    """The kind and the name of each that starts with `base`. Files that this run reads are none of them."""

    def existing(endings: Iterable[str]) -> Iterator[Path]:
        paths = (Path(f"{base}{ending}") for ending in endings)
        return (path for path in paths if os.path.exists(path) and identity(path) not in read)

    for kind, endings in ENDINGS.items():
        yield from ((kind, path) for path in existing(f".{kind}{ending}" for ending in endings))
    # These names may just as well be the user's own.
    yield from (("psf", path) for path in existing([".psf.tif"]) if "method" in record_in(path))
    for path in existing(IMAGES):
        if (named_by_user and path.suffix in UNRECORDED) or "method" in record_in(path):
            yield "restored", path


def stale_notices(earlier: Iterable[tuple[str, Path]], written: Iterable[Path]) -> Iterator[Notice]:
    fresh = set(map(identity, written))
    for kind, path in earlier:
        if identity(path) not in fresh:
            code = "stale-variance" if kind == "variance" else "stale-output"
            yield Notice(code, f"'{path}' is from an earlier run, and does not go with this result.")


def record_in(path: Path) -> Record:
    """Empty, unless the file is one of our outputs."""
    try:
        return open_picture(path).record
    except (DeblurError, OSError):
        return {}
