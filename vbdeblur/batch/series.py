"""One image of an input, with all that is needed to restore it. Most files hold one; a microscope's may hold many."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vbdeblur.batch.request import Request
from vbdeblur.core.arrays import Region, scaled, whole
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.errors import DeblurError
from vbdeblur.files.aids import read_mask, read_noise
from vbdeblur.files.picture import Picture
from vbdeblur.files.reading import open_series
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.estimating import estimate_blur, with_subject
from vbdeblur.pipeline.parts import Image, split
from vbdeblur.pipeline.run import Progress

LINEAR_LIGHT = {"linear": False, "srgb": True, "camera": True, None: None}  # by `Picture.tone`
STALE = 2  # times a stated saturation: a cautious level and a flat field together stay under this


@dataclass(frozen=True)
class Series:
    picture: Picture
    image: Image
    window: Region  # the rows and columns to restore
    settings: Settings
    psfs: tuple[PSF, ...]  # none while they are still to be estimated
    shots: int = 0  # that were merged into the image

    @property
    def scale(self) -> int:
        """Of the result over the picture. Where shots were merged on a finer grid, the image has that already."""
        return self.settings.scale * self.image.size("X") // self.picture.size("X")

    @property
    def extent(self) -> Region:
        """The window in the result, along every axis."""
        spans = dict(zip("YX", scaled(self.window, self.settings.scale), strict=True))
        return tuple(map(spans.get, self.image.axes, whole(self.picture.pixels.shape)))

    @property
    def found(self) -> PSF:
        """What is saved of an estimate."""
        return self.psfs[0]

    def decode(self) -> None:
        """Once, before any threads ask."""
        self.picture.pixels[tuple(slice(0, 1) for _ in self.picture.axes)]

    def with_saturation(self) -> Series:
        """The header's level, unless the values run far past it: scaling or summing frames leaves a stale one."""
        level = self.picture.saturation
        if level is None or self.settings.saturation is not None:
            return self
        values = self.picture.pixels[whole(self.picture.pixels.shape)]
        if values.max(initial=0, where=np.isfinite(values)) > STALE * level:
            return self
        return replace(self, settings=replace(self.settings, saturation=level))

    def with_estimate(self, spec: str, cores: int, progress: Progress) -> Series:
        self.decode()
        start, linear_light = self.psfs or spec, self.settings.linear_light
        if linear_light is None:
            linear_light = LINEAR_LIGHT[self.picture.tone]
        found = estimate_blur(self.image, start, cores, progress, self.picture.bottom_up, self.window, linear_light)
        if self.settings.linear_light is not None and found.is_from_scene:
            found = replace(found, linear_light=self.settings.linear_light)
        return replace(self, psfs=(found,))

    def psf_names(self, typed: tuple[str, ...]) -> tuple[str, ...]:
        """What to give --psf for the PSFs that were used, where `typed` stands for those that have no spec."""
        return tuple(psf.spec or typed[index % len(typed)] for index, psf in enumerate(self.psfs))


def open_all(path: Path, request: Request) -> tuple[list[Series], list[Notice]]:
    """A series that the call doesn't fit, such as a snapshot among stacks, must not cost the others."""
    found, refused = [], []
    for picture in open_series(path, axes=request.axes, hdu=request.hdu, frames=request.frames):
        try:
            found.append(prepare(picture, request))
        except DeblurError as error:
            refused.append((f"{picture.series[0]} ('{picture.name}')", error))
    if not found:
        raise refused[0][1]
    return found, [Notice("series-left-out", f"Series {name} was left out: {error}.") for name, error in refused]


def prepare(picture: Picture, request: Request) -> Series:
    settings, psfs = request.settings, () if request.is_blind else request.psfs_for(picture)
    mask = read_mask(request.mask, picture) if request.mask else None
    noise = read_noise(request.noise, picture) if request.noise else None
    outline = read_mask(request.subject_mask, picture) if request.subject_mask else None
    aids = (notice for aid in (mask, noise, outline) if aid for notice in aid.notices)
    picture = replace(picture, notices=(*picture.notices, *aids))
    plane = picture if any(psf.ndim > 2 for psf in psfs) else _as_section(picture)
    if settings.scale > 1 and plane is not picture:
        raise DeblurError("it is a vertical section, and --scale makes only Y and X finer")
    image = plane.image(mask.pixels if mask else None, noise.pixels if noise else None)
    if outline:
        image = with_subject(image, outline.pixels)
    elif isinstance(request.subject, tuple):
        image = with_subject(image, request.subject)
    # An estimate has the last word, whether it is new or saved, unless the file's values are light already.
    is_estimate = request.finds_psf or (bool(psfs) and psfs[0].is_from_scene)
    if settings.linear_light is None and (request.combine or not is_estimate or picture.tone == "linear"):
        settings = replace(settings, linear_light=LINEAR_LIGHT[picture.tone])
    if psfs:
        split(image, [psf.ndim for psf in psfs])  # which refuses those that don't fit
    return Series(picture, image, _window(request.region, image), settings, psfs)


def _as_section(picture: Picture) -> Picture:
    """A vertical scan is one row deep. What a 2-D PSF blurs is then its plane of Z and X."""
    is_section = picture.size("Y") == 1 < picture.size("Z")
    return replace(picture, axes=picture.axes.translate(str.maketrans("ZY", "YZ"))) if is_section else picture


def _window(region: tuple[int, int, int, int] | None, image: Image) -> Region:
    height, width = image.size("Y"), image.size("X")
    x, y, columns, rows = region or (0, 0, width, height)
    if x + columns > width or y + rows > height:
        raise DeblurError(f"the region {x},{y},{columns},{rows} is outside the image, {width} wide and {height} high")
    return slice(y, y + rows), slice(x, x + columns)
