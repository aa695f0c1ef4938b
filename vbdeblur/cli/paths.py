"""Checks on the files that `psf`, `blur` and `bench` are given by name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vbdeblur.errors import DeblurError, UsageError, explain


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None], overwrite: bool) -> None:
    """Before any work: no output may be an input or another output, nor exist unless it may be replaced."""
    paths = [path for path in outputs if path]
    read = [name for name in inputs if name and os.path.exists(name)]
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise UsageError(f"'{paths[-1]}' is named for two outputs: give each its own name")
    for path in paths:
        if path.is_dir():
            raise UsageError(f"'{path}' is a folder: name a file")
        if path.exists() and any(map(path.samefile, read)):
            raise DeblurError(f"'{path}' is an input, and is never overwritten: choose another name")
        if os.path.lexists(path) and not overwrite:
            raise DeblurError(f"'{path}' exists: add --overwrite to replace it")


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Name the input in whatever is wrong with it."""
    try:
        yield
    except UsageError:
        raise
    except (DeblurError, OSError) as error:
        raise DeblurError(f"{path}: {explain(error, path)}") from error
