"""From the paths on a command line to the images that they stand for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import extension_of, stem_of

OUTPUT_KINDS = ("restored", "variance", "preview", "psf")


@dataclass(frozen=True)
class Input:
    path: Path
    subfolder: Path = Path()  # below the folder that was named
    error: Exception | None = None  # why it can't be listed


def find_inputs(paths: Sequence[Path], recursive: bool, side_files: Sequence[Path]) -> list[Input]:
    """Each image once. Our own outputs and the call's PSF or mask are passed over, unless nothing else is named."""
    aside = {os.path.realpath(path) for path in side_files}

    def is_subject(path: Path) -> bool:
        return not _is_output(path) and os.path.realpath(path) not in aside

    named = [path for path in paths if not os.path.isfile(path) or is_subject(path)] or paths
    found: dict[str, Input] = {}
    for path in named:
        items = [Input(path)]
        if os.path.isdir(path):
            items = [item for item in _scan(path, recursive) if item.error or is_subject(item.path)]
        if not items:
            advice = "" if recursive else " (--recursive looks in its subfolders too)"
            items = [Input(path, error=DeblurError(f"the folder holds no images{advice}"))]
        for item in items:
            found.setdefault(os.path.join(os.path.realpath(item.path.parent), item.path.name), item)
    return list(found.values())


def _is_output(path: Path) -> bool:
    return stem_of(path).endswith(tuple(f".{kind}" for kind in OUTPUT_KINDS))


def _scan(root: Path, recursive: bool) -> Iterator[Input]:
    """Hidden names are skipped: among them are the `._a.png` files that macOS leaves beside images."""
    errors: list[OSError] = []
    for folder, subfolders, names in os.walk(root, onerror=errors.append):
        subfolders[:] = sorted(name for name in subfolders if recursive and not name.startswith("."))
        for name in sorted(names):
            if extension_of(Path(name)) and not name.startswith("."):
                yield Input(Path(folder, name), Path(folder).relative_to(root))
    yield from (Input(Path(error.filename), error=error) for error in errors)
