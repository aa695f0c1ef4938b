"""Restore a blurred subject within a sharp frame.

At a subject's edge, a pixel mixes its smeared light with a background that was never blurred. Only pixels that show no
such sharp detail are given to the solver. Its result then counts as far as those pixels saw each point of the scene,
and the input makes up the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, signal

from vbdeblur.core.arrays import Array, Region
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.source import ArraySource
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.parts import Image, Part, split, whole
from vbdeblur.pipeline.plan import Restored

RIM = 0.25  # of the blur's extent: so far inside a subject's outline, its light is mixed with the background's
# Under a doubtful PSF, what overshoots the input's range nearby is a halo. Doubts, and the overshoot that each allows.
SLACK = (0.05, 0.12, 0.25), (5, 0.1, 0)
SEEN = (0.25, 0.7)  # of a point's light: where the result starts to count, and where it counts in full


def outline_of(image: Image) -> tuple[Array, Region]:
    """Where the subject is in a plane, and the rows and columns that hold it."""
    layer = image.layer("subject")
    assert layer
    values = np.nan_to_num(layer.read(whole(image.shape))) != 0
    inside = np.asarray(values.any(tuple(axis for axis, name in enumerate(image.axes) if name not in "YX")))
    if not inside.any():
        raise DeblurError("the subject's mask is empty: it must be non-zero on the subject")
    return inside, ndimage.find_objects(inside.astype(np.int8))[0]


@dataclass(frozen=True)
class Subject:
    image: Image  # in which all but the subject's blurred pixels are missing
    shares: Array  # of the solver's result, in each pixel of a plane
    reach: int  # the side of the window whose range a restored pixel keeps near
    slack: float  # how far it may go past that, as a share of it

    @classmethod
    def of(cls, image: Image, psf: PSF) -> Subject:
        from vbdeblur.blind import kernels, sharp_places

        if psf.ndim != 2:
            raise UsageError("a subject is a part of a plane, so it needs a 2-D PSF")
        inside, box = outline_of(image)
        kernel = psf.operator(inside.shape).kernel
        planes = split(image, [2])
        rim = 2 * max(3, round(RIM * kernels.extent(kernel))) + 1
        trusted = ndimage.minimum_filter(inside, rim, mode="nearest")
        if len(planes) == image.size("C"):  # in a series, the sharp places move
            trusted[box] &= ~sharp_places(ArraySource.of(planes[len(planes) // 2], box), kernel)
        if not trusted.any():
            raise DeblurError("the subject is too small for this PSF, or sharper than it allows")
        # The frame's own edge is no edge of the subject.
        around = np.pad(trusted[box], [(n // 2, (n - 1) // 2) for n in kernel.shape], "edge")
        for axis, (span, n) in enumerate(zip(box, kernel.shape, strict=True)):
            lines = np.moveaxis(around, axis, 0)
            lines[: n // 2] &= span.start == 0
            lines[len(lines) - (n - 1) // 2 :] &= span.stop == inside.shape[axis]
        seen = signal.fftconvolve(around.astype(np.float32), kernel[::-1, ::-1].astype(np.float32), "valid")
        shares = np.zeros(inside.shape, np.float32)
        shares[box] = ndimage.gaussian_filter(np.interp(seen, SEEN, (0, 1)), 1) * inside[box]
        return cls(
            replace(image, subject=trusted), shares, kernels.extent(kernel) | 1, float(np.interp(psf.doubt, *SLACK))
        )

    def misses(self, region: Region) -> bool:
        return not self.shares[region].any()

    def blend(self, part: Part, region: Region, result: Restored, noise: float) -> Restored:
        """Beside the subject a pixel is the input's own, and as uncertain as its `noise` makes it."""
        own = part.from_image(part.image.pixels[part.locate(region)]).astype(float)
        share = self.shares[region]
        mean = np.where(np.isfinite(own) | (share == 0), own, result.mean)
        change = np.where(share > 0, self._without_halos(result.mean, own) - mean, 0)
        variance = result.variance
        if variance is not None:
            variance = share * np.where(share > 0, variance, 0) + (1 - share) * (noise**2 + share * change**2)
        flags = {name: flag & (share == 1) for name, flag in result.flags.items()}
        return replace(result, mean=mean + share * change, variance=variance, flags=flags)

    def _without_halos(self, restored: Array, own: Array) -> Array:
        seen = np.where(np.isfinite(own), own, restored)
        low, high = (each(seen, self.reach, axes=(1, 2)) for each in (ndimage.minimum_filter, ndimage.maximum_filter))
        return restored.clip(low - self.slack * (high - low), high + self.slack * (high - low))
