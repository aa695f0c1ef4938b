"""python -m vbdeblur.bench.photometry: measured flux against true flux, for stars and for beads."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import signal

from vbdeblur.api import restore
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.files.psf import Setting, load_psfs

RATIOS = (3, 5, 10, 30, 100, 300, 1000)  # of signal to noise, for the flux of one point on the background alone
BACKGROUND = 400.0  # photons
WIDTH = 0.5  # of a point, in pixels: it lies anywhere between them


class PointGrid(NamedTuple):
    spec: str
    shape: Shape
    spacing: Shape
    aperture: Shape


TRIALS = {
    "Stars": PointGrid("moffat:3.5,3", (560, 560), (28, 28), (9, 9)),
    "Beads": PointGrid(
        "widefield:na=1.2,wavelength=520,index=1.33,pixel=130,step=400", (24, 192, 192), (24, 24, 24), (9, 9, 9)
    ),
}


class Row(NamedTuple):
    ratio: float  # the mean of the measured fluxes, over the true one
    doubt: float  # its standard error
    errors: float  # the RMS error of a flux, over its error bar


def measure(survey: PointGrid, signal_to_noise: float, method: str = "vb") -> Row:
    axes, rng = "ZYX"[-len(survey.shape) :], np.random.default_rng(round(signal_to_noise))
    (psf,) = load_psfs([survey.spec], Setting(axes, survey.shape))
    flux = signal_to_noise * float(BACKGROUND / (psf.kernel**2).sum()) ** 0.5
    scene, labels = np.zeros(survey.shape), np.zeros(survey.shape, int)
    for label, box in enumerate(_apertures(survey), 1):
        scene[box], labels[box] = flux * _point(survey.aperture, rng), label
    counts = rng.poisson(BACKGROUND + signal.fftconvolve(scene, psf.kernel, "same")).astype(np.float32)
    table = restore(counts, psf, axes=axes, method=method).measure(labels)
    errors = table["sum"] - BACKGROUND * table["pixels"] - flux
    scaled = errors / table["sum_sd"]
    return Row(1 + errors.mean() / flux, errors.std() / len(errors) ** 0.5 / flux, np.mean(scaled**2) ** 0.5)


def _apertures(survey: PointGrid) -> Iterator[tuple[slice, ...]]:
    lines = zip(survey.shape, survey.spacing, survey.aperture, strict=True)
    return product(
        *([slice(at, at + side) for at in range((gap - side) // 2, n - side, gap)] for n, gap, side in lines)
    )


def _point(shape: Shape, rng: np.random.Generator) -> Array:
    lines = np.ix_(*(np.arange(n) - n // 2 + rng.uniform(-0.5, 0.5) for n in shape))
    light = np.exp(sum(line**2 for line in lines) / (-2 * WIDTH**2))
    return np.asarray(light / light.sum())


def main() -> None:
    print("| Signal to noise |", *(f"{name}: flux / true | Error / error bar |" for name in TRIALS))
    print("|---" * (1 + 2 * len(TRIALS)) + "|")
    for ratio in RATIOS:
        rows = (measure(survey, ratio) for survey in TRIALS.values())
        print(f"| {ratio} |", *(f"{row.ratio:.3f} ± {row.doubt:.3f} | {row.errors:.2f} |" for row in rows), flush=True)


if __name__ == "__main__":
    main()
