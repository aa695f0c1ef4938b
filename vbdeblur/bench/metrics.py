"""How near a restoration is to the truth, and how truthful its variance map is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special
from skimage.metrics import structural_similarity
from skimage.registration import phase_cross_correlation

from vbdeblur.bench.problems import BenchProblem
from vbdeblur.core.arrays import Array, Region

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
BOXES = (3, 9, 27)  # pixels a side
CEILING = 1e20  # 200 dB: stands for a perfect result, since JSON has no infinity


@dataclass(frozen=True)
class Score:
    psnr: float  # dB
    isnr: float  # dB gained on the blurred image
    ssim: float
    coverage: dict[float, float]  # the share of the truth inside each of the LEVELS' intervals; empty with no variance
    sum_coverage: dict[int, float]  # the same at 95%, for sums over each of the BOXES; empty with no draws
    error: Array  # result − truth


def score(problem: BenchProblem, mean: Array, variance: Array | None = None, draws: Array | None = None) -> Score:
    truth, scored = _aligned(problem, mean)
    error = mean - truth
    psnr = _psnr(error[scored], problem.peak)
    isnr = psnr - _psnr((problem.blurred - problem.truth.astype(float))[scored], problem.peak)
    ssim = structural_similarity(
        truth[scored], mean[scored].astype(float), data_range=problem.peak, channel_axis=problem.channel_axis
    )
    coverage = {}
    if variance is not None:
        squared, allowed = error[scored] ** 2, variance[scored]
        coverage = {level: float(np.mean(squared <= special.chdtri(1, 1 - level) * allowed)) for level in LEVELS}
    sums = {} if draws is None else {side: _sum_coverage(error, draws - mean, side, scored) for side in BOXES}
    return Score(psnr, isnr, float(ssim), coverage, sums, error.astype(np.float32))


def _sum_coverage(error: Array, drawn: Array, side: int, scored: Region) -> float:
    """Student's t allows for the draws being few."""
    variance = np.mean(ndimage.uniform_filter(drawn, side, axes=(1, 2)) ** 2, 0)
    inside = ndimage.uniform_filter(error, side, axes=(0, 1)) ** 2 <= special.stdtrit(len(drawn), 0.975) ** 2 * variance
    return float(inside[scored].mean())


def _psnr(error: Array, peak: float) -> float:
    return float(-10 * np.log10(max(float(np.mean((error / peak) ** 2)), 1 / CEILING)))


def _aligned(problem: BenchProblem, mean: Array) -> tuple[Array, Region]:
    """The truth and the part of it to score.

    A shifted PSF and an image shifted back explain the data equally well. So for blind restoration the truth is
    moved onto the result, and the rim that the move leaves unknown is not scored.
    """
    truth = problem.truth.astype(float)
    if not problem.blind:
        return truth, (slice(None),)
    greys = [np.atleast_3d(image).mean(axis=2) for image in (mean, truth)]
    # Edges locate the shift, and the taper hides the frame's own.
    taper = np.sqrt(np.outer(*map(np.hanning, truth.shape[:2])))
    moved, still = (taper * ndimage.gaussian_laplace(grey, 1.5) for grey in greys)
    rim = min(max(problem.kernel.shape[-2:]) // 2 + 1, min(truth.shape[:2]) // 4)
    shift = phase_cross_correlation(moved, still, upsample_factor=8, normalization=None)[0].clip(-rim, rim)
    return ndimage.shift(truth, [*shift, 0][: truth.ndim], mode="mirror"), (slice(rim, -rim),) * 2
