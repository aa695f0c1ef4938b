"""`--combine`: the inputs, or the frames of one, are shots of one scene. They give one series, in the first's view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vbdeblur.batch.request import Request
from vbdeblur.batch.series import Series, prepare
from vbdeblur.combine.frames import Slab, frame_of, time_axis
from vbdeblur.combine.run import combine
from vbdeblur.combine.scratch import spool
from vbdeblur.combine.shot import Shot, World
from vbdeblur.combine.warp import same_size
from vbdeblur.errors import DeblurError, explain
from vbdeblur.files.picture import Picture
from vbdeblur.files.psf import Setting, load_psfs, split_psfs
from vbdeblur.files.reading import open_picture
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.pipeline.parts import Image
from vbdeblur.pipeline.progress import Progress


@dataclass(frozen=True)
class CombinedSeries(Series):
    """Its image is the shots' equivalent frame, and its PSF that frame's."""

    shot_psfs: tuple[PSF, ...] = ()

    @property
    def found(self) -> PSF:
        return PSF(same_size([psf.kernel for psf in self.shot_psfs]), "estimate", doubt=ESTIMATE_DOUBT)

    def psf_names(self, typed: tuple[str, ...]) -> tuple[str, ...]:
        specs = tuple(psf.spec for psf in self.shot_psfs if psf.spec)
        return typed if len(specs) < len(self.shot_psfs) else specs[:1] if len(set(specs)) == 1 else specs


def first_shot(paths: Sequence[Path], request: Request) -> Picture:
    """What the outputs are modelled on. A mistyped name or a wrong number of PSFs is refused before any work."""
    if absent := next((path for path in paths[1:] if not path.exists()), None):
        raise DeblurError(f"the shot '{absent}' does not exist")
    picture, count = _open(paths[0], request), len(paths)
    if count == 1:
        axis = time_axis(picture.axes, picture.pixels.shape)
        count, axes = picture.pixels.shape[axis], picture.axes.replace(picture.axes[axis], "")
        picture = replace(picture, pixels=Slab(picture.pixels, axis, 0), axes=axes)
    if not request.is_blind:
        split_psfs(request.psfs, count)
    return picture


def combine_series(paths: Sequence[Path], request: Request, cores: int, progress: Progress) -> Series:
    bare = replace(request, psfs=("auto",))  # since the PSFs go with the shots here, and not with the channels
    first = prepare(_open(paths[0], request), bare)
    picture = first_shot(paths, request)
    if len(paths) == 1:
        first.decode()
        axis = time_axis(first.image.axes, first.image.shape)
        frames = range(first.image.shape[axis])
        shots = [Shot(f"frame {index + 1}", partial(frame_of, first.image, axis, index)) for index in frames]
    else:
        shots = [Shot(f"'{path}'", partial(_image, path, bare), partial(_world, path, bare)) for path in paths]
    shots = [replace(shot, bottom_up=picture.bottom_up) for shot in shots]
    specs = () if request.is_blind else split_psfs(request.psfs, len(shots))
    psfs = load_psfs(specs, Setting.of(picture))
    found = combine(shots, psfs or request.psfs[0], first.settings, cores, request.refine_psf, progress)
    return CombinedSeries(picture, found.image, first.window, found.settings, (found.psf,), found.shot_psfs)


def _open(path: Path, request: Request) -> Picture:
    return open_picture(path, axes=request.axes, hdu=request.hdu)


def _image(path: Path, request: Request) -> Image:
    """A file that has to be decoded whole is decoded once, and then read from a copy."""
    try:
        image = prepare(_open(path, request), replace(request, region=None)).image
        image.pixels[tuple(slice(0, 1) for _ in image.axes)]  # before any threads ask
    except OSError as error:
        raise DeblurError(explain(error, path)) from error
    return image if getattr(image.pixels, "by_region", False) else replace(image, pixels=spool(image.pixels))


def _world(path: Path, request: Request) -> World | None:
    return _open(path, request).wcs
