"""`--combine`: the inputs, or the frames of one, are shots of one scene. They give one series, in the first's view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vbdeblur.batch.request import Request
from vbdeblur.batch.series import Series, prepare
from vbdeblur.batch.stale import record_in
from vbdeblur.combine.inputs import Slab, frame_of
from vbdeblur.combine.run import combine
from vbdeblur.combine.shot import Shot, World
from vbdeblur.core.arrays import scaled
from vbdeblur.core.axes import time_axis
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError, explain
from vbdeblur.files.formats import SER, VIDEO, named_format, natural_order
from vbdeblur.files.picture import Picture
from vbdeblur.files.psf import Setting, Spec, load_psfs, split_psfs
from vbdeblur.files.rasters import slabs
from vbdeblur.files.reading import open_picture
from vbdeblur.operators.kernels import same_size
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.parts import Image
from vbdeblur.pipeline.progress import Progress
from vbdeblur.pipeline.rasters import scratch


@dataclass(frozen=True)
class CombinedSeries(Series):
    """Its image is the shots' equivalent frame, and its PSF that frame's."""

    shot_psfs: tuple[PSF, ...] = ()

    @property
    def found(self) -> PSF:
        return replace(
            self.psfs[0],
            kernel=same_size([psf.kernel.astype("float32", copy=False) for psf in self.shot_psfs]),
            nodes=None,
        )

    def psf_names(self, typed: tuple[str, ...]) -> tuple[str, ...]:
        specs = tuple(psf.spec for psf in self.shot_psfs if psf.spec)
        return typed if len(specs) < len(self.shot_psfs) else specs[:1] if len(set(specs)) == 1 else specs


def first_shot(paths: Sequence[Path], request: Request) -> Picture:
    """What the outputs are modelled on. A mistyped name or a wrong number of PSFs is refused before any work."""
    if absent := next((path for path in paths[1:] if not path.exists()), None):
        raise DeblurError(f"the shot '{absent}' does not exist")
    if not _are_series(paths):
        if request.frames:
            raise UsageError("--frames chooses among the frames of one file: with several shots, name those you want")
        picture, count = _open(paths[0], request), len(paths)
    else:
        pictures = [_open(path, request) for path in paths]
        axes = [time_axis(each.axes, each.pixels.shape) for each in pictures]
        picture, count = pictures[0], sum(each.pixels.shape[axis] for each, axis in zip(pictures, axes, strict=True))
        flat = picture.axes.replace(picture.axes[axes[0]], "")
        picture = replace(picture, pixels=Slab(picture.pixels, axes[0], 0), axes=flat, frames=None)
    if not request.is_blind:
        split_psfs(request.psfs, count)
    return picture


def combine_series(paths: Sequence[Path], request: Request, cores: int, progress: Progress) -> Series:
    bare = replace(request, psfs=("auto",))  # since the PSFs go with the shots here, and not with the channels
    first = prepare(_open(paths[0], request), bare)
    picture = replace(first_shot(paths, request), notices=first.picture.notices)
    if _are_series(paths):
        series = [first, *(prepare(_open(path, request), bare) for path in paths[1:])]
        names = [f" of '{path}'" * (len(paths) > 1) for path in paths]
        shots = [shot for each, name in zip(series, names, strict=True) for shot in _frames(each, name)]
    else:
        shots = [Shot(f"'{path}'", partial(_image, path, bare), partial(_world, path, bare)) for path in paths]
    shots = [replace(shot, bottom_up=picture.bottom_up) for shot in shots]
    setting = Setting.of(picture)
    specs = () if request.is_blind else _psfs_by_name(paths, request, split_psfs(request.psfs, len(shots), setting))
    psfs = load_psfs(specs, setting)
    if len(psfs) > 1 and psfs[0].origin != "estimate":
        picture = replace(picture, notices=(*picture.notices, *_doubts_of_order(paths)))
    choices = request.refine_psf, request.keep, first.window
    found = combine(shots, psfs or request.psfs[0], first.settings, cores, *choices, progress)
    window = scaled(first.window, found.scale)
    return CombinedSeries(picture, found.image, window, found.settings, (found.psf,), found.used, found.shot_psfs)


def _are_series(paths: Sequence[Path]) -> bool:
    """Whether the shots are the inputs' frames."""
    return len(paths) == 1 or all(named_format(path)[1] in (SER, VIDEO) for path in paths)


def _frames(series: Series, name: str) -> Iterator[Shot]:
    """They are numbered as --frames counts them."""
    series.decode()
    picture, axis = series.picture, time_axis(series.image.axes, series.image.shape)
    first_field = picture.native.get("first_field")

    def frame(index: int) -> Image:
        return _spooled(frame_of(series.image, axis, index))

    for index, number in enumerate(picture.frames[1] if picture.frames else range(series.image.shape[axis])):
        field = None if first_field is None else (first_field + number) % 2
        yield Shot(f"frame {number}{name}", partial(frame, index), field=field)


def _psfs_by_name(paths: Sequence[Path], request: Request, specs: Sequence[Spec]) -> Sequence[Spec]:
    """A saved estimate names its shots, so they may be given in another order."""
    saved, names = record_in(Path(request.psfs[0])).get("shots", []), [path.name for path in paths]
    is_same_set = len(specs) == len(saved) == len(set(names)) and set(saved) == set(names)
    return [specs[saved.index(name)] for name in names] if is_same_set else specs


def _doubts_of_order(paths: Sequence[Path]) -> Iterator[Notice]:
    """A shell expands * as 1, 10, 2. Shots that are named keep their order, which may not be that of their PSFs."""
    names = list(map(str, paths))
    if sorted(names) == names != sorted(names, key=natural_order):
        start = ", ".join(path.name for path in paths[:3])
        sentence = f"The shots were taken in the order given ({start}, ...), which is not that of their numbers"
        yield Notice("shot-order", f"{sentence}: if their PSFs go by the numbers, name their folder instead.")


def _open(path: Path, request: Request) -> Picture:
    return open_picture(path, axes=request.axes, hdu=request.hdu, frames=request.frames)


def _image(path: Path, request: Request) -> Image:
    """A file that has to be decoded whole is decoded once, and then read from a copy."""
    try:
        image = prepare(_open(path, request), replace(request, region=None)).image
        image.pixels[tuple(slice(0, 1) for _ in image.axes)]  # before any threads ask
    except OSError as error:
        raise DeblurError(explain(error, path)) from error
    return image if getattr(image.pixels, "by_region", False) else _spooled(image)


def _spooled(image: Image) -> Image:
    copy = scratch(image.pixels.shape, image.pixels.dtype)
    for region in slabs(copy.shape):
        copy[region] = image.pixels[region]
    return replace(image, pixels=copy)


def _world(path: Path, request: Request) -> World | None:
    wcs = _open(path, request).wcs
    if wcs:
        from astropy.utils import data

        data.conf.allow_internet = False  # or changing between frames may fetch leap seconds and the Earth's rotation
    return wcs
