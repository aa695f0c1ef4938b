"""Fit the weights with which `vb` chooses its prior, and print them: python -m training.choice PHOTOGRAPHS"""

from __future__ import annotations

import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from PIL import Image
from scipy import optimize, signal, special

from training.calibrating import posed
from training.lights import SCENES, KnownFrame, exposure, galaxy, nebula, stars
from vbdeblur.bench.sweep.cases import random_blur
from vbdeblur.bench.sweep.scenes import code, page
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.solvers import load_solver
from vbdeblur.solvers.automatic import RIVALS, Looks, lead_of_emission, looks_of

CASES = 350  # of each kind
# The network erases faint stars and digs pits beside bright ones, which squared error hardly shows.
FOR_STARS = 6.0  # dB
FOR_PHOTOGRAPHS = 2.0  # likewise: the other prior's intervals are too narrow on them
MOST_AT_STAKE = 7.0  # dB


def light(index: int) -> KnownFrame:
    shot = exposure(3, index, 96 + index % 5 * 32)
    if index % 11 or shot.counts.max() < 60:
        return shot
    scale = 250 / np.quantile(shot.counts, 0.9995)
    return shot._replace(
        counts=(scale * shot.counts).round().clip(0, 255).astype("u1"), truth=(scale * shot.truth).clip(0, 255)
    )


def photograph(index: int, paths: list[Path]) -> KnownFrame:
    """Or a page; some by night, and some as a counting camera would record them."""
    rng = np.random.default_rng([4, index])
    kernel, side = random_blur(rng, rng.choice([1.5, 5, 9]), False)[1], int(rng.integers(128, 260))
    shape = side + kernel.shape[0] - 1, side + kernel.shape[1] - 1
    if index % 3:
        picture = Image.open(paths[rng.integers(len(paths))]).convert("F")
        span = int(min(picture.size) * rng.uniform(0.3, 1))
        left, top = (int(rng.integers(n - span + 1)) for n in picture.size)
        scene = np.asarray(picture.resize(shape[::-1], box=(left, top, left + span, top + span))).clip(0) / 255
    else:
        scene = (page, code)[index % 15 == 0](rng, shape)
        scene = 1 - scene if rng.random() < 0.6 else scene
    scene = scene ** rng.choice([1, 1, 2.2])
    blurred, truth = (
        signal.fftconvolve(scene, kernel, "valid").clip(0),
        scene[len(kernel) // 2 :, kernel.shape[1] // 2 :][:side, :side],
    )
    if rng.random() < 0.2:
        photons = 10 ** rng.uniform(1.5, 3.5)
        return KnownFrame("", rng.poisson(photons * blurred).astype("u2") + 100, kernel, photons * truth + 100)
    stored = 255 * blurred + rng.choice([0, 1, 3, 10]) * rng.normal(size=blurred.shape)
    stored = stored.round().clip(0, 255).astype("u1")
    if rng.random() < 0.3:
        stored = iio.imread(iio.imwrite("<bytes>", stored, extension=".jpg", quality=int(rng.integers(65, 96))))
    return KnownFrame("", stored.astype(rng.choice(["u1", "u1", "u1", "f4"])), kernel, 255 * truth)


def pictures_in(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).iterdir() if path.suffix in Image.registered_extensions())


def row_of(shot: KnownFrame, bonus: float) -> list[float]:
    """Its looks, the lead of `vb:emission`, and by how many dB that prior is better."""
    data, truth = posed(shot.counts, shot.kernel, shot.truth, "vb:patch")
    patch, emission = (
        np.mean((load_solver(rival)([data], Settings()).solve(data).mean - truth) ** 2) for rival in RIVALS
    )
    return [
        *looks_of([data], shot.counts.itemsize == 1),
        lead_of_emission([data]),
        10 * np.log10(patch / emission) + bonus,
    ]


def main() -> None:
    paths = pictures_in(sys.argv[1])
    with using_cores(1):
        rows = [
            row_of(light(i), FOR_STARS * (SCENES[i % len(SCENES)] in (stars, nebula, galaxy))) for i in range(CASES)
        ]
        rows += [row_of(photograph(i, paths), -FOR_PHOTOGRAPHS) for i in range(CASES)]
    features, better = np.array(rows)[:, :-1], np.array(rows)[:, -1]
    stakes = abs(better).clip(max=MOST_AT_STAKE)

    def cost(weights: np.ndarray) -> float:
        return float(-stakes @ special.log_expit(np.sign(better) * (features @ weights)) + weights @ weights / 2)

    weights = optimize.minimize(cost, np.zeros(features.shape[1])).x.round(2)
    wrong = (features @ weights > 0) != (better > 0)
    print(f"{Looks(*weights[:-1].tolist())}, {weights[-1]}")
    print(f"{np.count_nonzero(wrong & (stakes > 1))} of {len(rows)} choices lose over 1 dB", file=sys.stderr)


if __name__ == "__main__":
    main()
