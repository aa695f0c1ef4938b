"""From the paths on a command line to the images that they stand for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import VIDEO, extension_of, identify, is_output, is_zarr, natural_order

Identity = tuple[int, int, int]
Order = Callable[[str], Any]  # a key for sorting names


@dataclass(frozen=True)
class Input:
    path: Path
    subfolder: Path = Path()  # below the folder that was named
    error: Exception | None = None  # why it can't be listed
    aside: str | None = None  # why it is passed over, though it was named


def find_inputs(
    paths: Sequence[Path],
    recursive: bool,
    side_files: Sequence[Path],
    stack: bool = False,
    order: Order = natural_order,
) -> list[Input]:
    """Each image once. Our own outputs and the call's PSF or mask are passed over, unless nothing else is named."""
    side = {os.path.realpath(path) for path in side_files}

    def aside(path: Path) -> str | None:
        if os.path.realpath(path) in side:
            return "it is the call's own PSF, mask or other aid"
        return "its name is that of an output; name it alone to restore it" if is_output(path) else None

    all_aside = all(map(aside, paths))
    found: dict[str, Input] = {}
    for path in paths:
        items = [Input(path, aside=None if all_aside or not os.path.exists(path) else aside(path))]
        if os.path.isdir(path) and not is_zarr(path):
            items = [item for item in _scan(path, recursive, order) if item.error or not aside(item.path)]
            if stack:
                items = [item if item.error else Input(item.path.parent, item.subfolder.parent) for item in items]
        if not items:
            advice = "" if recursive else " (--recursive looks in its subfolders too)"
            items = [Input(path, error=DeblurError(f"the folder holds no images{advice}"))]
        for item in items:
            found.setdefault(os.path.join(os.path.realpath(item.path.parent), item.path.name), item)
    return list(found.values())


def may_crash(path: Path) -> bool:
    """Whether the file's decoder is to be kept out of the command's own process."""
    try:
        return identify(path).fragile
    except (DeblurError, OSError):
        return False


def identity(path: Path) -> Identity | None:
    """The same for any two names of one file, and another once it is replaced."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns


def _scan(root: Path, recursive: bool, order: Order) -> Iterator[Input]:
    """Hidden names are skipped: among them are the `._a.png` files that macOS leaves beside images.

    So are clips, which a camera leaves among its photographs.
    """
    errors: list[OSError] = []
    for folder, subfolders, names in os.walk(root, onerror=errors.append):
        stores = [name for name in subfolders if is_zarr(Path(folder, name))]
        subfolders[:] = [name for name in sorted({*subfolders} - {*stores}, key=order) if recursive and name[0] != "."]
        for name in sorted(names + stores, key=order):
            if extension_of(Path(name)) not in ("", *VIDEO.extensions) and not name.startswith("."):
                yield Input(Path(folder, name), Path(folder).relative_to(root))
    yield from (Input(Path(error.filename), error=error) for error in errors)
