"""Outputs appear whole or not at all: each is written under a hidden name, and renamed when all are ready."""

from __future__ import annotations

import os
import platform
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vbdeblur.errors import DeblurError

# A draft's name says whose it is, so that those of a killed run can be told from those of one still going.
PREFIX = f".vbdeblur-{zlib.crc32(platform.node().encode()):08x}-"


@contextmanager
def staged(*paths: Path) -> Iterator[dict[Path, Path]]:
    """Yield a draft for each path. On success they take their names, in order; on failure they are removed."""
    drafts: dict[Path, Path] = {}
    try:
        for path in paths:
            drafts[path] = path.with_name(f"{PREFIX}{os.getpid()}-{os.urandom(4).hex()}.part")
            with naming(path):
                if not path.parent.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                drafts[path].touch()
            if path.is_dir():
                raise DeblurError(f"cannot write '{path}': it is a folder")
        yield drafts
        for path, draft in drafts.items():
            with naming(path):
                draft.replace(path)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Report a failure to write under the output's name, not its draft's."""
    try:
        yield
    except OSError as error:
        raise DeblurError(f"cannot write '{path}': {error.strerror or error}") from error


def remove_drafts(folders: Iterable[Path]) -> None:
    """Remove this process's drafts, and those whose process on this machine has died."""
    for folder in folders:
        with suppress(OSError):
            for draft in folder.glob(f"{PREFIX}*.part"):
                owner = draft.name.removeprefix(PREFIX).partition("-")[0]
                if owner.isdigit() and (int(owner) == os.getpid() or _has_died(int(owner))):
                    draft.unlink(missing_ok=True)


def _has_died(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
