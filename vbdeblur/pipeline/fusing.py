"""The last stage under a PSF that may be wrong, or hold for part of the frame only: see `vbdeblur.blind.fusion`.

A large picture's blur is wide, so the network sees it binned. Its trust then blends the two images at their own size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.fusion import Clues, Fused, fuse
from vbdeblur.blind.pyramid import Scaling, luma
from vbdeblur.blind.survey import WithoutSharp, in_region
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.binning import binned, enlarged
from vbdeblur.model.observer import Observer
from vbdeblur.model.source import Block, Source
from vbdeblur.pipeline.finer import interpolated
from vbdeblur.pipeline.plan import Plan, Restored

REACH = 64  # the network's pixels that a tile needs around it
LONGEST = 16  # the network's pixels: the standard deviation of a smoothing that fits within that reach
SPREAD, SIDE = 3, 700  # bins leave the blur this standard deviation and the frame this shorter side, at least
CLEAN = 0.015  # of white: fainter noise is not worth changing a sharp picture for
FINEST = 0.0025  # of white: the network can't tell a level more closely, least of all beside clipped ones
SHADOWS = 0.1, 0.2  # of white: under the first, colour is held to what was near; over the second, it is free
FADE = 2  # the standard deviation, in the network's pixels, over which a restoration fades into the sharp places
STILL_BLURRED = 2.5, 0.5  # a standard deviation in the network's pixels, under a restoration trusted less than this


def with_fusion(plan: Plan, source: Source, sample: Sequence[Block], variance: bool) -> Plan:
    """The network needs the solver's variance, even where the user wants no `variance`."""
    scaling = Scaling.of(np.concatenate([block.values.ravel() for block in sample]), source.dtype)
    spread, psf, report = kernels.spread(plan.observer.kernel), plan.psf, plan.report
    step = max(1, min(int(spread / SPREAD), min(source.shape) // SIDE))
    sharp = psf.kernel.size == 1 and not (psf.fringes or plan.fine) and _is_clean(sample[0], report.noise, scaling)
    report = replace(report, method="none", network=False, sharp=True) if sharp else replace(report, network=True)
    places = (source.sharp, source.shape) if isinstance(source, WithoutSharp) else None
    clues = Clues(psf.score, psf.is_partial, kernels.unlike_gaussian(plan.observer.kernel))
    return replace(plan, report=report, fusion=Fusion(scaling, step, spread, clues, sharp, variance, places))


def _is_clean(block: Block, noise: float, scaling: Scaling) -> bool:
    """Fine foliage has the spectrum of noise, but the network would change it little."""
    if noise < CLEAN * scaling.span or not np.isfinite(block.values).all():
        return noise < CLEAN * scaling.span
    picture = scaling.shown(scaling.scaled(block.values))
    return bool((fuse(picture).mean - picture).std() < CLEAN)


@dataclass(frozen=True)
class Fusion:
    scaling: Scaling
    step: int  # pixels a side, in each of the network's
    spread: float  # the kernel's standard deviation along its longest axis
    clues: Clues
    sharp: bool  # the picture is left as it is, and the network only says how far that may be from the scene
    variance: bool
    sharp_places: tuple[Array, Shape] | None  # a map of them, over a frame of that shape

    @property
    def halo(self) -> int:
        return REACH * self.step

    def restore(self, block: Block, observer: Observer, solve: Callable[[Block], Restored]) -> Restored:
        result = self._as_it_is(block, solve) if self.sharp else self._fused(block, observer, self.solved(block, solve))
        return result if self.variance else replace(result, variance=None)

    def solved(self, block: Block, solve: Callable[[Block], Restored]) -> Restored:
        """The solver is spared the sharp places, and the picture stands in for its result there."""
        if self.sharp_places is None:
            return solve(block)
        sharp = in_region(*self.sharp_places, block.region) & np.isfinite(block.values)
        if sharp.all():  # then it is of no use
            return solve(block)
        result = solve(replace(block, values=np.where(sharp, np.float32("nan"), block.values)))
        scale, shape = result.mean.shape[-1] // sharp.shape[-1], result.mean.shape
        share = (2 * ndimage.gaussian_filter(sharp.astype(np.float32), FADE * self.step, axes=(1, 2))).clip(0, 1)
        share = enlarged(np.maximum(share, sharp) * np.isfinite(block.values), scale, shape)
        mean = result.mean + share * np.nan_to_num(enlarged(block.values, scale, shape) - result.mean)
        flags = {name: flag & ~sharp for name, flag in result.flags.items()}
        return replace(result, mean=mean, variance=(1 - share) * result.variance, flags=flags)

    def _as_it_is(self, block: Block, solve: Callable[[Block], Restored]) -> Restored:
        """Only holes are filled."""
        known = np.isfinite(block.values)
        result = Restored(block.values, np.zeros((), np.float32), True) if known.all() else solve(block)
        mean = np.where(known, block.values, result.mean).astype(np.result_type(block.values, np.float32))
        result = replace(result, mean=mean, flags={"missing": ~known})
        if not self.variance:
            return result
        picture = self.scaling.shown(self.scaling.scaled(mean))
        fused = fuse(picture)
        error = fused.variance + ndimage.uniform_filter((fused.mean - picture) ** 2, 3, axes=(1, 2)).clip(0)
        return replace(result, variance=np.where(known, error * self.scaling.span**2, np.asarray(result.variance)))

    def _fused(self, block: Block, observer: Observer, solved: Restored) -> Restored:
        assert solved.variance is not None
        picture, restored, misfit = self.inputs(block, observer, solved)
        fused = self._at_size(picture, restored, misfit, bool(observer.camera.units.white))
        if len(picture) == 3 and not self.scaling.black:
            fused = fused._replace(mean=_without_false_colour(fused.mean, picture, self.spread))
        mean, variance = self.scaling.stored(fused.mean), (fused.variance + FINEST**2) * self.scaling.span**2
        # The solver alone knows what lies in a hole, and what never went through the blur.
        scale, shape = mean.shape[-1] // block.values.shape[-1], mean.shape
        hole, exact = (enlarged(solved.flags[name], scale, shape) for name in ("missing", "unblurred"))
        # Nor has the network seen what is finer than its bins.
        least = np.maximum(hole, fused.trust * (self.step * scale > 1)) * solved.variance
        mean, variance = np.where(exact, solved.mean, mean), np.maximum(variance, least)
        blurred = binned((fused.spread > STILL_BLURRED[0]) & (fused.trust < STILL_BLURRED[1]), scale) > 0.5
        flags = {name: flag for name, flag in solved.flags.items() if name != "unexplained"}
        flags["blurred"] = np.broadcast_to(blurred, block.values.shape)
        return replace(solved, mean=mean, variance=variance, flags=flags)

    def inputs(self, block: Block, observer: Observer, solved: Restored) -> tuple[Array, Array, Array]:
        """What `fuse` takes. The restoration is on the result's grid, and the rest on the data's."""
        scale = solved.mean.shape[-1] // block.values.shape[-1]
        coarse, unknown = binned(solved.mean, scale), solved.flags["missing"] | solved.flags["hot"]
        recorded = (observer.defringer(block) if observer.defringer else block).values
        picture = self.scaling.scaled(np.where(unknown, coarse, recorded))
        residual = self.scaling.shown(picture) - self.scaling.shown(self._blurred(coarse, block, observer))
        deviation = np.sqrt(luma(binned(np.asarray(solved.variance), scale))) / self.scaling.span
        misfit = luma(~unknown * residual), deviation, np.full_like(deviation, self.spread / self.step)
        return picture, self.scaling.scaled(solved.mean), np.stack(misfit)

    def _blurred(self, restored: Array, block: Block, observer: Observer) -> Array:
        """As the camera would record it, over its span."""
        operator, units = observer.operator.crop(block.region), observer.camera.units
        black = units.decode(np.zeros((len(restored), 1, 1)))  # a field doesn't keep an even scene quite even
        light = [operator.apply(np.pad(plane, operator.reach, "edge")) for plane in units.decode(restored) - black]
        return self.scaling.scaled(units.encode(np.stack(light) + black))

    def _at_size(self, picture: Array, restored: Array, misfit: Array, in_light: bool) -> Fused:
        """The network's result, as fine as `restored` is."""
        scale = restored.shape[-1] // picture.shape[-1]
        step = self.step * scale
        low, high = binned(self.scaling.shown(picture), self.step), binned(self.scaling.shown(restored), step)
        fused = fuse(low, high, binned(misfit, self.step), self.clues)
        rest, fine = fused.mean - low - fused.trust * (high - low), interpolated(picture, scale)
        if not in_light:  # a blur under the tone curve brightens whole areas, and any other leaves them alone
            rest -= _longest_waves(rest)
        if step == 1:
            return fused._replace(mean=fine + fused.trust * (restored - fine) + rest)
        crop = np.s_[..., : restored.shape[1], : restored.shape[2]]
        zoom = partial(ndimage.zoom, zoom=(1, step, step), order=1, mode="nearest", grid_mode=True)
        error, trust, blur = (zoom(planes)[crop] for planes in (fused.variance, fused.trust[None], fused.blur))
        unseen = ndimage.uniform_filter((fine - interpolated(low, step)[crop]) ** 2, step | 1, axes=(1, 2)).clip(0)
        mean = fine + trust * (restored - fine) + interpolated(rest, step)[crop]
        return Fused(mean, error + (1 - trust) * unseen, trust[0], blur)


def _longest_waves(planes: Array) -> Array:
    coarse = ndimage.gaussian_filter(binned(planes, 4), LONGEST / 4, axes=(1, 2))
    return ndimage.uniform_filter(enlarged(coarse, 4, planes.shape), 5, axes=(1, 2))


def _without_false_colour(mean: Array, picture: Array, spread: float) -> Array:
    """Where a ripple takes a shadow's strong channels to black, a weak one would be left as a colour of its own."""
    cell, grey = 4 * max(1, int(spread / 4)), luma(mean)
    tints, reach = binned(picture - luma(picture), cell), 2 * int(2 * spread / cell) + 3
    most = 2 * ndimage.maximum_filter(tints, reach, axes=(1, 2)).clip(0) + CLEAN / 2
    most = enlarged(most, cell * mean.shape[-1] // picture.shape[-1], mean.shape)
    excess = (mean - grey - most).clip(0) * np.interp(grey, SHADOWS, (1, 0)).astype(np.float32)
    return np.asarray(mean - excess + luma(excess))
