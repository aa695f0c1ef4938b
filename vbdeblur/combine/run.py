"""Register the shots and merge them, a few at a time, into an image that is restored like any other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from vbdeblur.combine.burst import GROUP, Burst
from vbdeblur.combine.given import GivenBlurs
from vbdeblur.combine.merge import Merged, Target, resolves_aliases
from vbdeblur.combine.output import MeanDistortion, as_image
from vbdeblur.combine.placed import Placed
from vbdeblur.combine.register import Reference
from vbdeblur.combine.shot import Shot
from vbdeblur.combine.warp import Warp
from vbdeblur.core.arrays import Array, Region, grown, scaled
from vbdeblur.core.settings import Keep, Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.noise import Noise
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.optics.finer import fine_kernel
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.estimating import with_light_decided
from vbdeblur.pipeline.parts import Image

MANY = 4 * GROUP  # from this many shots, it pays to merge the sharpest first and match the rest to those
MARGIN = 48  # pixels that are merged around a window, for its restoration to draw on
STAGES = 0.1, 0.3, 0.9  # the progress after ranking the shots, after the sharpest of them, and after the rest


@dataclass(frozen=True)
class Combined:
    image: Image  # like the first shot, with its noise
    psf: PSF  # of that image
    settings: Settings  # for restoring it
    shot_psfs: tuple[PSF, ...]  # as given, or as estimated: zero for a shot that was not used
    used: int  # shots
    scale: int  # of the image over the shots. `settings.scale` has the rest of what was asked for.


def combine(
    shots: Sequence[Shot],
    psfs: Sequence[PSF] | str,
    settings: Settings,
    cores: int,
    refine: bool = False,
    keep: Keep | None = None,
    window: Region | None = None,
    progress: Callable[[float], None] | None = None,
) -> Combined:
    """`psfs` is one PSF for all the shots or one for each, which `refine` improves; or a spec such as "auto".

    With a `window`, the shots are matched on that part of the first, and little more than it is merged.
    """
    if not isinstance(psfs, str):
        if any(psf.kernel.ndim != 2 or psf.matrix for psf in psfs):
            raise UsageError("to combine shots, give each one 2-D PSF: not a volume, a field or a matrix")
        psfs = list(psfs) * (len(shots) // len(psfs))
    with using_cores(cores):
        if psfs != "auto" and (refine or isinstance(psfs, str)) and len(shots) <= GROUP:
            from vbdeblur.combine.estimate import estimate_alone  # given PSFs need nothing of `blind`

            psfs, refine = estimate_alone(Burst(shots, None, settings, window), psfs), False
        blurs: GivenBlurs
        if isinstance(psfs, str):
            from vbdeblur.combine.estimate import EstimatedBlurs

            burst = Burst(shots, None, replace(settings, linear_light=bool(settings.linear_light)), window)
            blurs = EstimatedBlurs(burst, psfs)
        else:
            burst = Burst(shots, [psf.kernel for psf in psfs], with_light_decided(psfs, settings), window)
            blurs = GivenBlurs(burst, psfs, refine)
        is_weighted = not isinstance(psfs, str) and len(set(psfs)) > 1
        tell = progress or (lambda share: None)
        return _Run(
            burst, blurs, burst.choose(keep, is_weighted, lambda share: tell(STAGES[0] * share)), tell
        ).combined()


class _Run:
    """The `chosen` shots are in order of sharpness."""

    def __init__(
        self, burst: Burst, blurs: GivenBlurs, chosen: Sequence[int], progress: Callable[[float], None]
    ) -> None:
        self.burst, self.blurs, self.chosen, self.progress = burst, blurs, chosen, progress
        self.anchors = sorted(list(dict.fromkeys([burst.view, *chosen]))[:GROUP])
        burst.hold(self.anchors)
        self.reference = Reference(burst.first, burst.window)
        dark_skies = [_is_dark_sky(plane) for plane in self.reference.coarsest.thumbnail.values]
        self.target = Target(
            grown(burst.window, MARGIN, burst.first.shape), np.reshape(dark_skies, burst.first.variances.shape)
        )
        self.distortion, self.near, self.done = MeanDistortion(burst.first.shape), Warp(), 0

    def combined(self) -> Combined:
        burst, anchors = self.burst, self._place_anchors()
        self.progress(STAGES[1])
        if set(self.chosen) <= set(self.anchors):
            merged = self._group({number: anchors[number] for number in anchors if number in self.chosen})
        else:
            del anchors
            burst.release()
            merged = self._merge(sorted(self.chosen))
        if merged is None:
            raise DeblurError(f"none of the shots that were kept could be used. {burst.notices()[0]}")
        used, scale = self.distortion.count, self.target.scale
        flow = self.distortion.flow() if used > GROUP else None
        image = as_image(merged, burst.first, scale, flow)
        psf, shot_psfs = self.blurs.results(merged, image, scale)
        is_rough = scale == 1 and burst.settings.noise is None and burst.first.image.noise is None
        settings = replace(burst.settings, noise=None, saturation=None, scale=burst.settings.scale // scale)
        settings = replace(settings, noise_is_rough=is_rough, was_eight_bit=burst.first.parts[0].dtype == np.uint8)
        return Combined(image, replace(psf, notices=(*psf.notices, *burst.notices())), settings, shot_psfs, used, scale)

    def _place_anchors(self) -> dict[int, Placed]:
        """The first shot and the sharpest others. They settle the reference for the rest, and the grid."""
        burst, blurs, scale = self.burst, self.blurs, self.burst.settings.scale
        anchors = blurs.for_anchors(burst.place(self.anchors, self.reference, self.near))
        merged = cache(lambda: Merged(list(anchors.values()), self.target))
        has_more = not set(self.chosen) <= set(self.anchors)
        if has_more and (blurs.needs_reference or self.reference.is_faint or len(self.chosen) >= MANY):
            self.reference = Reference(burst.first, burst.window, merged())
            blurs.learn(merged(), list(anchors.values()), self.reference)
        if scale > 1:
            if blurs.needs_reference:
                blurs.settle(merged())
            window = grown(burst.window, MARGIN // scale, burst.first.shape)
            fine = Target(window, self.target.dark_skies, scale, self._gradients(anchors[burst.view]))
            if resolves_aliases([self._at_scale(*each, scale) for each in anchors.items()], fine):
                self.target = fine
        return anchors

    def _merge(self, numbers: Sequence[int]) -> Merged | None:
        """An equivalent frame is a shot too, so many are merged in stages. Three make a majority."""
        if len(numbers) <= GROUP:
            placed = self.burst.place(numbers, self.reference, self.near, self.blurs.for_shot)
            self.near = next(
                (Warp(each.warp.matrix) for each in reversed(placed.values()) if not each.warp.world), self.near
            )
            self.done += len(numbers)
            self.progress(STAGES[1] + (STAGES[2] - STAGES[1]) * self.done / len(self.chosen))
            return self._group(placed)
        size = GROUP ** math.floor(math.log(len(numbers) - 0.5, GROUP))
        parts = np.array_split(numbers, max(3, math.ceil(len(numbers) / size)))
        found = [merged for part in parts if (merged := self._merge(part.tolist()))]
        target = Target(scaled(self.target.window, self.target.scale), self.target.dark_skies)
        return Merged(found, target) if len(found) > 1 else next(iter(found), None)

    def _group(self, placed: dict[int, Placed]) -> Merged | None:
        for number, each in placed.items():
            self.blurs.used(number, each)
            self.distortion.add(each.warp)
        shots = [self._at_scale(number, each, self.target.scale) for number, each in placed.items()]
        return Merged(shots, self.target) if shots else None

    def _at_scale(self, number: int, placed: Placed, scale: int) -> Placed:
        if scale == 1:
            return placed
        return replace(placed, own_kernel=fine_kernel(self.blurs.psf_of(number, placed), scale), scale=scale)

    def _gradients(self, first: Placed) -> float:
        """Their variance in a scene whose power falls as 1 / f², and is this one's halfway to the Nyquist frequency."""
        pixels = first.read(len(first.variances) // 2, self.burst.crop)
        kernel, weights = self.blurs.psf_of(self.burst.view, first).kernel, np.array(pixels.present.all(0), float)
        spectra = fit_spectra([pixels.values.mean(0)], kernel, Noise(float(first.variances.mean()), doubt=0), [weights])
        return float(spectra.scene(np.ones(())))


def _is_dark_sky(plane: Array) -> bool:
    low, usual, high = np.quantile(plane, [0.05, 0.5, 1])
    return bool(high - usual > 8 * (usual - low))
