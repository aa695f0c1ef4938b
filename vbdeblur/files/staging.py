"""Outputs appear whole or not at all: each is written under a hidden name, and renamed when all are ready."""

from __future__ import annotations

import os
import platform
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import is_zarr

# A draft's name says whose it is, so that those of a killed run can be told from those of one still going.
PREFIX = f".vbdeblur-{zlib.crc32(platform.node().encode()):08x}-"


@contextmanager
def staged(*paths: Path, may_replace: Callable[[Path], bool] = lambda path: True) -> Iterator[dict[Path, Path]]:
    """Yield a draft for each path. On success they take their names, in order; on failure they are removed.

    A name that is taken by then, by a file that may not be replaced, is a failure.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path in paths:
            drafts[path] = _hidden_beside(path)
            if path.is_dir() and not is_zarr(path):
                raise DeblurError(f"cannot write '{path}': it is a folder")
            with naming(path):
                if not path.parent.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                drafts[path].touch(0o600 if path.exists() else 0o666)  # until it takes the old file's permissions
        yield drafts
        _publish(drafts, may_replace)
    finally:
        for draft in drafts.values():
            _remove(draft)


def _publish(drafts: dict[Path, Path], may_replace: Callable[[Path], bool]) -> None:
    for path, draft in drafts.items():
        if draft.is_file() and os.path.lexists(path):  # some file systems report a full disk only now
            with naming(path), draft.open("r+b") as file:
                os.fsync(file.fileno())
    added: list[Path] = []
    for path, draft in drafts.items():
        with naming(path):
            if os.path.lexists(path) and may_replace(path):
                _replace(draft, path)
            elif _add(draft, path):
                added.append(path)
            else:
                for ours in added:
                    _remove(ours)
                raise DeblurError(f"'{path}' appeared during the work, and was kept: is another run writing it?")


def _add(draft: Path, path: Path) -> bool:
    """Whether the name was free. Of two runs that try at once, only one can make the link."""
    try:
        os.link(draft, path)
    except OSError:  # it exists; or this is a folder, or a file system without links
        if os.path.lexists(path):
            return False
        draft.rename(path)
    return True


def _replace(draft: Path, path: Path) -> None:
    """Nobody may read the new file who could not read the old."""
    with suppress(OSError):
        old = path.stat()
        draft.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
        if old.st_gid != draft.stat().st_gid:
            os.chown(draft, -1, old.st_gid)
        draft.chmod(stat.S_IMODE(old.st_mode))
    if draft.is_dir():
        aside = path.rename(_hidden_beside(path))
        draft.rename(path)
        _remove(aside)
    else:
        draft.replace(path)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f"{PREFIX}{os.getpid()}-{os.urandom(4).hex()}.part")


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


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
                    _remove(draft)


def _has_died(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
