"""What the network is trained on: simulated photographs, restored and posed just as real ones are, and kept on disk."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal
from skimage.registration import phase_cross_correlation

from training.fusion import blurs
from training.fusion.blurs import Rng
from training.fusion.shots import KINDS, Kind, LayeredShot, shoot
from training.scenes import Scenes
from vbdeblur.blind import estimate_psf, kernels, latent
from vbdeblur.blind.estimate import doubt_of
from vbdeblur.blind.fusion import Clues
from vbdeblur.blind.pyramid import Pyramid, luma
from vbdeblur.core.arrays import Array, whole
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.binning import binned
from vbdeblur.model.source import ArraySource
from vbdeblur.optics import families
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.planning import make_plan

SIDE, SEARCHED_SIDE = 256, 320  # pixels: the search needs more to go on
SCORES = (1.8, 2.1), (4, 1.7), (7.5, 1.6)  # a median and a spread: of a wrong kernel, a right Gaussian and any other
SMOOTH = 0.02  # of `kernels.unlike_gaussian`: under this, a kernel counts as a Gaussian
TRACED = 0.55  # of the trails are fitted to the edges, as the search's are, so that even a wrong one looks right


class Example(NamedTuple):
    """Channels are first, and white is 1. See `vbdeblur.blind.fusion.fuse`."""

    picture: Array
    restored: Array
    truth: Array
    misfit: Array
    covariance: Array  # of the true blur, in cells of 4 pixels
    clues: Array

    def save(self, path: Path) -> None:
        draft = path.with_name(f"draft-{path.name}")
        np.savez(draft, **{name: planes.astype(np.float16) for name, planes in self._asdict().items()})
        draft.rename(path)

    @classmethod
    def load(cls, path: Path) -> Example:
        with np.load(path) as stored:
            return cls(**stored)


def example_from(scenes: Scenes, rng: Rng, searched: bool) -> Example:
    """Under the PSF that the search finds, which is slow; or else under a simulated error of the true one, or none."""
    kind = KINDS[rng.choice(len(KINDS), p=[each.share for each in KINDS])]
    alone = not searched and rng.random() < kind.alone
    shot = shoot(scenes, rng, SEARCHED_SIDE if searched else SIDE, rng.random() < (0.7 if alone else 0.35), kind)
    source, truth = ArraySource(np.moveaxis(shot.stored, 2, 0)), np.moveaxis(shot.truth, 2, 0) / 255
    covariance = binned(np.moveaxis(shot.covariance, 2, 0), 4)
    if alone:
        picture = source.values / 255
        return Example(picture, picture, truth, np.zeros((3, *source.shape)), covariance, np.array(Clues()))
    psf = estimate_psf(source, "auto") if searched else _mistaken(rng, shot, source, kind)
    psf = replace(psf, linear_light=bool(psf.linear_light))  # as if stars had not given it
    plan, block = make_plan(source, psf, Settings(linear_light=psf.linear_light)), source.read(whole(source.shape))
    assert plan.fusion
    picture, restored, misfit = plan.fusion.inputs(block, plan.observer, plan.fusion.solved(block, plan.under_psf))
    restored = restored.clip(0, 1)
    return Example(
        picture, restored, _aligned(truth, restored, picture), misfit, covariance, np.array(plan.fusion.clues)
    )


def _mistaken(rng: Rng, shot: LayeredShot, source: ArraySource, kind: Kind) -> PSF:
    """With a score as the search gives: the higher, the less the error."""
    is_found = shot.kernel.size > 9 and rng.random() < kind.found
    is_smooth = kernels.unlike_gaussian(shot.kernel) < SMOOTH
    score = min(rng.lognormal(*np.log(SCORES[is_found * (2 - is_smooth)])), 18)
    error = rng.lognormal(0, 0.6) * (0.08 if is_smooth else 0.3 / (1 + score) ** 1.5)
    kernel = shot.kernel.astype(float)
    if is_found:
        kernel = blurs.found(rng, kernel, min(error, 0.15))
    else:
        kernel = blurs.spurious(rng) if kernel.size <= 9 else blurs.mistaken(rng, kernel)
    if kind.layers is blurs.microscope and not is_found:  # the bodies' own roundness is taken for blur
        spread = kernels.spread(shot.kernel) * rng.uniform(1.05, 1.9)
        kernel = families.gauss(spread) if rng.random() < 0.6 else families.disk(2 * spread)
    if kind.pages == 1 and not is_found:  # and part of the blur of print for its own weight
        kernel = families.gauss(kernels.spread(shot.kernel) * rng.uniform(0.55, 1))
    in_light = bool(shot.in_light != (rng.random() < (0.15 if shot.in_light else 0.05)))
    if not blurs.is_round(kernel) and kernels.unlike_gaussian(kernel) > SMOOTH and rng.random() < TRACED:
        crop = Pyramid(source).crop(1, SIDE, in_light)
        kernel = kernels.centre(latent.detail(kernels.reframe(kernel, 3).astype(np.float32), crop, 1e-4, 4))
    return PSF(
        kernel,
        "estimate",
        None,
        doubt_of(score, kernels.extent(kernel)),
        score,
        linear_light=in_light,
        is_partial=rng.random() < kind.partial,
    )


def _aligned(truth: Array, restored: Array, picture: Array) -> Array:
    """A kernel's origin is arbitrary, so the truth moves to a restoration that is good apart from its place."""
    window = np.outer(*(signal.windows.tukey(n, 0.3) for n in truth.shape[1:]))
    edges = (window * (grey - ndimage.gaussian_filter(grey, 5)) for grey in map(luma, (restored, truth)))
    shift = phase_cross_correlation(*edges, upsample_factor=10, normalization=None)[0]
    if not 0.15 < abs(shift).max() < 8:
        return truth
    spectrum, inner = fft.fft2(np.pad(truth, [(0, 0), (16, 16), (16, 16)], "symmetric")), np.s_[..., 16:-16, 16:-16]
    moved = fft.ifft2(ndimage.fourier_shift(spectrum, (0, *shift))).real[inner].clip(0, 1)

    def least_error(target: Array) -> float:
        errors = (ndimage.uniform_filter(luma(each - target) ** 2, 25) for each in (restored, picture))
        return float(np.minimum(*errors)[inner].mean())

    return moved if least_error(moved) < 0.95 * least_error(truth) else truth
