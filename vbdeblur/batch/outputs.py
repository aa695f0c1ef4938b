"""Name every input's outputs, and find whatever stands in their way, before any work is done."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import closing
from functools import partial
from pathlib import Path

from vbdeblur.batch.inputs import Identity, Input, find_inputs, identity, may_crash
from vbdeblur.batch.processes import Apart
from vbdeblur.batch.request import Job, Outcome, Request
from vbdeblur.batch.stale import earlier_outputs, record_in
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.files.formats import (
    BMP,
    BY_EXTENSION,
    FITS,
    JPEG,
    RAW,
    WEBP,
    ZARR,
    identify,
    named_format,
    natural_order,
    output_format,
    stem_of,
)
from vbdeblur.files.picture import VARIANCE, Picture
from vbdeblur.files.reading import open_series
from vbdeblur.files.writing import check_holds, default_extension
from vbdeblur.pipeline.tiles import BLOCK_PIXELS, memory_needed


def plan_jobs(paths: Sequence[Path], request: Request) -> list[Job | Outcome]:
    """A job for each input; or its outcome, if it is to be skipped or cannot be done."""
    if request.stack and (single := next(filter(os.path.isfile, paths), None)):
        raise UsageError(f"--stack takes folders, and '{single}' is a file: name the folder that holds the planes")
    order = str if request.combine and _psfs_are_in_order_of_letters(request) else natural_order
    found = find_inputs(paths, request.recursive, request.side_files, request.stack, order)
    inputs = [item for item in found if not item.aside]
    sources = [*(item.path for item in inputs), *request.side_files]
    # A Zarr store is replaced with all that is in it, so the folders around an input count as read.
    read = {
        *map(identity, {*sources, *(folder for path in sources for folder in Path(os.path.realpath(path)).parents)})
    } - {None}
    shots = tuple(item.path for item in inputs) * request.combine
    if shots:  # one job, for the first; or the failure of an input that could not be found
        inputs = [next((item for item in inputs if item.error), inputs[0])]
    if request.output and not request.output_is_folder:
        many_inputs = not shots and (len(inputs) > 1 or inputs[0].path not in paths)
        _check_output_file(request.output, many_inputs, request.as_float)
        bases = [request.output.with_name(stem_of(request.output))]
    else:
        bases = _distinct_bases(inputs, request.output)
    planned: list[Job | Outcome] = [Outcome(item.path, "skipped", reason=item.aside) for item in found if item.aside]
    notices = tuple(request.unused_options(paths))
    with closing(Apart("the file is damaged: its decoder crashed")) as apart:
        for item, base in zip(inputs, bases, strict=True):
            try:
                if item.error:
                    raise item.error
                plan = partial(_plan, item.path, base, request, read, shots, notices)
                planned.append(apart.run(plan) if may_crash(item.path) else plan())
            except Exception as error:
                planned.append(Outcome.failure(item.path, error))
    return planned


def _psfs_are_in_order_of_letters(request: Request) -> bool:
    """Release 0.2.0 took a folder's shots as 1, 10, 2, and saved their PSFs so, with no options in the record."""
    record = record_in(Path(request.psfs[0]))
    return "source" in record and "options" not in record


def _check_output_file(path: Path, many_inputs: bool, as_float: bool) -> None:
    if many_inputs:
        raise UsageError(f"-o '{path}' names one file: for several inputs or a folder, name a folder, such as out/")
    if not (kind := output_format(path)).floats and as_float:
        raise UsageError(f"{kind.name} cannot hold the values of --float: name a .tif, .fits or .npy file")


def _distinct_bases(inputs: Sequence[Input], output: Path | None) -> list[Path]:
    """What each input's output names start with: its stem, or as much more of its path as sets it apart."""

    def choices(number: int, item: Input) -> list[Path]:
        path = Path(os.path.abspath(item.path)) if item.path.name in ("", "..") else item.path
        folder = output / item.subfolder if output else path.parent
        name, parent = path.name, Path(os.path.abspath(path)).parent.name
        stems = (stem_of(path), name, f"{parent}-{name}", f"{parent}-{name}-{number + 1}")
        return [folder / (stem or "_") for stem in stems]

    def key(base: Path) -> tuple[str, str]:
        return os.path.realpath(base.parent), base.name.casefold()  # many file systems ignore case

    remaining = [choices(*numbered) for numbered in enumerate(inputs)]
    # A RAW file, or one that will be refused, leaves the stem to the JPEG beside it.
    yielding = [named_format(item.path)[1] in (RAW, None) for item in inputs]
    taken = {key(bases[0]) for bases, yields in zip(remaining, yielding, strict=True) if not yields}
    remaining = [bases[yields and key(bases[0]) in taken :] for bases, yields in zip(remaining, yielding, strict=True)]
    while True:
        keys = [key(bases[0]) for bases in remaining]
        counts = Counter(keys)
        clashing = [bases for bases, own in zip(remaining, keys, strict=True) if counts[own] > 1 and len(bases) > 1]
        if not clashing:
            return [bases[0] for bases in remaining]
        for bases in clashing:
            del bases[0]


def _names(base: Path, restored: Path, request: Request) -> dict[str, Path]:
    """Each kind of output that is wanted, and its name. The image comes last, so that it marks finished work."""
    numbers = _beside(restored)
    wanted = {
        "variance": request.settings.variance and numbers,
        "psf": request.finds_psf and ".tif",
        "preview": request.preview and ".png",
        "draws": request.draws and numbers,
        "measures": request.measure and ".csv",
    }
    return {kind: Path(f"{base}.{kind}{ending}") for kind, ending in wanted.items() if ending} | {"restored": restored}


def _beside(restored: Path) -> str:
    """The extension for arrays of floats that go with the image."""
    kind = output_format(restored)
    return kind.extensions[0] if kind in (FITS, ZARR) else ".tif"


def _plan(
    path: Path, base: Path, request: Request, read: Set[object], shots: tuple[Path, ...], notices: tuple[Notice, ...]
) -> Job | Outcome:
    if shots:
        from vbdeblur.batch.shots import first_shot

        pictures = [first_shot(shots, request)]
    else:
        pictures = open_series(path, axes=request.axes, hdu=request.hdu, frames=request.frames)
    pictures = [picture.enlarged(request.settings.scale) for picture in pictures]
    restored, float_output = _image_names(path, base, pictures, request)
    outputs = _names(base, restored, request)
    for name in filter(None, (*outputs.values(), float_output)):
        if identity(name) in read:
            raise DeblurError(f"'{name}' is an input, and is never overwritten: choose another name with -o")
    done = next(filter(os.path.lexists, (restored, float_output or restored)), None)
    if done and request.skip_existing:
        existing = {kind: name for kind, name in outputs.items() if name.exists()} | {"restored": done}
        return Outcome(path, "skipped", existing, reason=f"{done} exists")
    if done and not request.overwrite:
        raise DeblurError(f"'{done}' exists: add --overwrite to replace it, or --skip-existing")
    leftover = None if request.overwrite else _check_free(outputs, path)
    kind = check_holds(restored, *(picture.blank(as_float=request.as_float) for picture in pictures))
    if kind in (JPEG, WEBP, BMP) and pictures[0].pixels.dtype.itemsize > 1 and request.settings.variance:
        sentence = f"The image was scaled to {kind.name}'s 8 bits; its variance is still in the input's units."
        notices += (Notice("depth-reduced", sentence),)
    earlier = tuple(earlier_outputs(base, not request.output_is_folder, read))
    values, needed = sum(math.prod(each.pixels.shape) for each in pictures), max(map(_bytes_needed, pictures))
    return Job(path, outputs, values, needed, notices, float_output, leftover, shots, earlier)


def _image_names(path: Path, base: Path, pictures: Sequence[Picture], request: Request) -> tuple[Path, Path | None]:
    """The restored image's name, and the one that it takes if it has to be floats."""
    chosen = request.output if not request.output_is_folder else None
    if request.extension and not chosen:
        chosen = Path(f"{base}.restored{request.extension}")
    if chosen:
        return chosen, chosen if output_format(chosen).floats else None
    source = identify(path)
    choices = (request.as_float, request.as_float or pictures[0].is_measurement)
    usual, floats = (Path(f"{base}.restored{default_extension(path, source, pictures[0], each)}") for each in choices)
    return usual, floats


def _check_free(outputs: dict[str, Path], source: Path) -> Identity | None:
    """Only our own variance map may be there already, with no image beside it: that is unfinished work."""
    restored, variance = outputs["restored"], outputs.get("variance")
    leftover = variance if variance and _is_variance_of(variance, source) else None
    for other in (restored.with_name(stem_of(restored) + extension) for extension in BY_EXTENSION if leftover):
        if identity(other) not in (None, identity(source)):
            raise DeblurError(f"'{variance}' exists, and goes with '{other}': add --overwrite, or use -o")
    for name in outputs.values():
        if name != leftover and os.path.lexists(name):
            raise DeblurError(f"'{name}' exists: add --overwrite to replace it, or use -o")
    return identity(leftover) if leftover else None


def _is_variance_of(path: Path, source: Path) -> bool:
    return (VARIANCE | {"source": os.path.basename(os.path.abspath(source))}).items() <= record_in(path).items()


def _bytes_needed(picture: Picture) -> int:
    """At most: a stack is reckoned as a volume."""
    values, samples = math.prod(picture.pixels.shape), picture.size("S")
    tile = min(values // samples, BLOCK_PIXELS[2 if picture.is_flat else 3])
    held = (
        0
        if getattr(getattr(picture.pixels, "stored", picture.pixels), "by_region", False)
        else 3 * values * picture.pixels.dtype.itemsize
    )
    return memory_needed((tile,), min(samples, 3)) + held
