"""Hand an image to `vbdeblur.blind`, which is imported only when a PSF is to be found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vbdeblur.core.arrays import Region, shape_of, whole
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.source import ArraySource, Source
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import mirror_spec
from vbdeblur.pipeline.parts import Image, Raster, has_depth, split


def estimate_blur(
    image: Image,
    start: str | Sequence[PSF],
    cores: int,
    progress: Callable[[float], None] | None = None,
    bottom_up: bool = False,
    window: Region | None = None,
    linear_light: bool | None = None,
) -> PSF:
    """Estimate one PSF from the subject, or else `window`, of the middle plane; or from a stack's beads.

    `start` is a spec such as "auto", or the PSFs that were given, to be refined. A formula's angle is as displayed.
    """
    from vbdeblur.blind import estimate_psf

    if not isinstance(start, str) and len(start) > 1:
        raise UsageError("a refined PSF serves all the channels: give one PSF")
    if start == "auto" and image.subject is None and has_depth(image):
        from vbdeblur.blind.beads import psf_of_stack

        if measured := psf_of_stack(split(image, [3])[0]):
            return measured
    parts = split(image, [2])
    plane: Source = parts[len(parts) // 2]
    if image.subject is not None:
        window = _heart_of_subject(image)
    is_whole = not window or window == whole(plane.shape)
    if window and not is_whole:
        plane = ArraySource.of(plane, window)
    with using_cores(cores):
        first = start if isinstance(start, str) else start[0]
        found = estimate_psf(plane, first, progress, linear_light, is_whole)
    return _mirrored(found) if bottom_up else found


def with_light_decided(psfs: Sequence[PSF], settings: Settings) -> Settings:
    """Unless the user or the file said, only an estimate can say that its blur acted under the sRGB curve."""
    if settings.linear_light is not None:
        return settings
    return replace(settings, linear_light=bool(psfs[0].linear_light))


def with_subject(image: Image, subject: Raster | tuple[int, ...]) -> Image:
    """`subject` is a mask, or a box as x, y, width and height."""
    if not isinstance(subject, tuple) and len(subject.shape) > 1:
        return replace(image, subject=subject)
    box, height, width = np.array(subject), image.size("Y"), image.size("X")
    if box.shape != (4,) or (box % 1).any() or box.min() < 0 or box[2:].min() < 1:
        raise UsageError("the subject must be a mask, or a corner and a size in pixels: x, y, width, height")
    x, y, columns, rows = map(int, box)
    if x + columns > width or y + rows > height:
        raise DeblurError(f"the subject {x},{y},{columns},{rows} is outside the image, {width} wide and {height} high")
    from vbdeblur.pipeline.subject import LazyMask, in_box

    return replace(image, subject=LazyMask((height, width), partial(in_box, np.s_[y : y + rows, x : x + columns])))


def _heart_of_subject(image: Image) -> Region:
    """Its box less a margin, which would mix in the sharp background."""
    from vbdeblur.pipeline.subject import outline_of

    box = outline_of(image)[1]
    margins = (max(0, min(n // 12, (n - 48) // 2)) for n in shape_of(box))
    return tuple(slice(span.start + margin, span.stop - margin) for span, margin in zip(box, margins, strict=True))


def _mirrored(psf: PSF) -> PSF:
    return replace(psf, spec=psf.spec and mirror_spec(psf.spec), rivals=tuple(map(_mirrored, psf.rivals)))
