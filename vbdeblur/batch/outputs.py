"""Name every input's outputs, and find whatever stands in their way, before any work is done."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path

from vbdeblur.batch.inputs import Input, find_inputs
from vbdeblur.batch.request import Job, Outcome, Request
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.files.formats import (
    BY_EXTENSION,
    FITS,
    READ_ONLY,
    TIFF,
    UNREADABLE,
    extension_of,
    identify,
    output_format,
    stem_of,
)
from vbdeblur.files.picture import Picture
from vbdeblur.files.reading import open_picture
from vbdeblur.files.writing import check_holds, default_format
from vbdeblur.pipeline.tiles import BLOCK_PIXELS, memory_needed


def plan_jobs(paths: Sequence[Path], request: Request) -> list[Job | Outcome]:
    """A job for each input; or its outcome, if it is to be skipped or cannot be done."""
    inputs = find_inputs(paths, request.recursive, request.side_files)
    if request.output and not request.output_is_folder:
        _check_output_file(request.output, len(inputs) > 1 or any(map(os.path.isdir, paths)), request.as_float)
        bases = [request.output.with_name(stem_of(request.output))]
    else:
        bases = _distinct_bases(inputs, request.output)
    read = {_identity(path) for path in (*(item.path for item in inputs), *request.side_files)} - {None}
    planned: list[Job | Outcome] = []
    for item, base in zip(inputs, bases, strict=True):
        try:
            if item.error:
                raise item.error
            planned.append(_plan(item.path, base, request, read))
        except Exception as error:
            planned.append(Outcome.failure(item.path, error))
    return planned


def _check_output_file(path: Path, many_inputs: bool, as_float: bool) -> None:
    if many_inputs:
        raise UsageError(f"-o '{path}' names one file: for several inputs or a folder, name a folder, such as out/")
    if not (kind := output_format(path)).floats and as_float:
        raise UsageError(f"{kind.name} cannot hold the values of --float: name a .tif, .fits or .npy file")


def _distinct_bases(inputs: Sequence[Input], output: Path | None) -> list[Path]:
    """What each input's output names start with: its stem, or as much more of its path as sets it apart."""

    def choices(number: int, item: Input) -> list[Path]:
        folder = output / item.subfolder if output else item.path.parent
        name, parent = item.path.name, Path(os.path.abspath(item.path)).parent.name
        stems = (stem_of(item.path), name, f"{parent}-{name}", f"{parent}-{name}-{number + 1}")
        if extension_of(item.path) in UNREADABLE:  # a RAW file must not take the stem from the JPEG beside it
            return [folder / stem for stem in stems[1:]]
        return [folder / (stem or "_") for stem in stems]

    def key(base: Path) -> tuple[str, str]:
        return os.path.realpath(base.parent), base.name.casefold()  # many file systems ignore case

    remaining = [choices(*numbered) for numbered in enumerate(inputs)]
    while True:
        keys = [key(bases[0]) for bases in remaining]
        counts = Counter(keys)
        clashing = [bases for bases, own in zip(remaining, keys, strict=True) if counts[own] > 1 and len(bases) > 1]
        if not clashing:
            return [bases[0] for bases in remaining]
        for bases in clashing:
            del bases[0]


def _plan(path: Path, base: Path, request: Request, read: Set[object]) -> Job | Outcome:
    picture = open_picture(path, axes=request.axes, hdu=request.hdu)
    restored = request.output
    if restored is None or request.output_is_folder:
        restored = Path(f"{base}.restored{_extension(path, picture, request.as_float)}")
    variance = Path(f"{base}.variance{'.fits' if output_format(restored) is FITS else '.tif'}")
    wanted = {
        "variance": request.settings.variance and variance,
        "psf": request.finds_psf and Path(f"{base}.psf.tif"),
        "preview": request.preview and Path(f"{base}.preview.png"),
        "restored": restored,
    }
    outputs = {kind: name for kind, name in wanted.items() if name}
    for name in outputs.values():
        if _identity(name) in read:
            raise DeblurError(f"'{name}' is an input, and is never overwritten: choose another name with -o")
    if os.path.lexists(restored) and request.skip_existing:
        return Outcome(path, "skipped", {kind: name for kind, name in outputs.items() if name.exists()})
    if not request.overwrite:
        _check_free(outputs, path)
    if not request.as_float:
        check_holds(restored, picture)
    stale = not request.settings.variance and variance.exists()
    notes = (
        Notice("stale-variance", f"'{variance}' is from an earlier run, and does not describe this result."),
    ) * stale
    return Job(path, outputs, math.prod(picture.pixels.shape), _bytes_needed(picture), notes)


def _extension(path: Path, picture: Picture, as_float: bool) -> str:
    source = identify(path)
    kind = (source if source.floats else TIFF) if as_float else default_format(picture, source)
    own = extension_of(path)
    return own if own in kind.extensions and own not in READ_ONLY else kind.extensions[0]


def _check_free(outputs: dict[str, Path], source: Path) -> None:
    """A variance map with no image marks unfinished work. Beside an image in another format, it belongs to that."""
    restored, variance = outputs["restored"], outputs.get("variance")
    if os.path.lexists(restored):
        raise DeblurError(f"'{restored}' exists: add --overwrite to replace it, or --skip-existing")
    if variance and variance.exists():
        for extension in BY_EXTENSION:
            other = restored.with_name(stem_of(restored) + extension)
            if _identity(other) not in (None, _identity(source)):
                raise DeblurError(f"'{variance}' exists, and goes with '{other}': add --overwrite, or use -o")
    elif taken := next(filter(os.path.lexists, outputs.values()), None):  # such as a measured STEM.psf.tif
        raise DeblurError(f"'{taken}' exists: add --overwrite to replace it, or use -o")


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for any two names of one file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _bytes_needed(picture: Picture) -> int:
    """At most: a stack is reckoned as a volume."""
    values, samples = math.prod(picture.pixels.shape), picture.size("S")
    tile = min(values // samples, BLOCK_PIXELS[2 if picture.is_flat else 3])
    held = 0 if getattr(picture.pixels, "by_region", False) else 3 * values * picture.pixels.dtype.itemsize
    return memory_needed((tile,), min(samples, 3)) + held
