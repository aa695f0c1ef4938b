"""Score sets of weights through `vbdeblur.restore`, on seeded cases from pictures that they were not trained on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vbdeblur
from training.cameras import Lens, SimulatedShot, shoot
from training.examples import EXACT, IN_LIGHT
from training.scenes import Scenes
from vbdeblur.core.arrays import Array
from vbdeblur.solvers.unrolled import network

SCENES: dict[str, Callable[[Scenes, np.random.Generator, int], Array]] = {
    "grey": lambda scenes, rng, side: scenes.plain(rng, side).mean(2),
    "colour": Scenes.plain,
    "small print": Scenes.small_print,
    "stripes": Scenes.striped,
    "soft": Scenes.soft,
}
STREAM = 2**20  # of random numbers, which no worker of the training has


def cases(pictures: Sequence[Path], count: int, seed: int) -> Iterator[tuple[str, SimulatedShot]]:
    """`count` of each kind of scene, under the training's own range of blurs and cameras."""
    scenes = Scenes(pictures, bundled=False)
    for index in range(count):
        for number, (name, scene_of) in enumerate(SCENES.items()):
            rng = np.random.default_rng([seed, STREAM, index, number])
            in_light = rng.random() < IN_LIGHT
            lens = Lens.random(rng, rng.random() < EXACT[in_light])
            yield (
                name,
                shoot(np.atleast_3d(scene_of(scenes, rng, lens.side + max(lens.true.shape))), lens, in_light, rng),
            )


def score(shot: SimulatedShot, weights: Path) -> tuple[float, float]:
    """The PSNR, and the share of the pixels that lie in their 95% intervals."""
    with patch.object(network, "FOLDER", weights):
        result = vbdeblur.restore(
            shot.stored, shot.lens.told, method="vb:patch", axes="SYX", linear_light=shot.linear_light, jobs=1
        )
    white = 255 if shot.stored.dtype == np.uint8 else float(shot.truth.max())
    squared = (result.mean.clip(0, white) - shot.truth.clip(0, white)) ** 2
    assert result.variance is not None
    return 10 * np.log10(white**2 / squared.mean()), float(np.mean(squared <= 1.96**2 * result.variance))


def table(names: Sequence[str], scores: Array) -> Iterator[str]:
    """`scores` is cases × (the shipped weights, the others) × (PSNR, coverage). The error is the mean gain's."""
    yield f"{'':12}{'cases':>6}{'shipped':>9}{'given':>8}{'gain, dB':>17}{'worst':>7}{'95% coverage':>16}"
    for name in (*SCENES, "all"):
        own = scores[[name in (each, "all") for each in names]]
        gains, (psnr, coverage) = own[:, 1, 0] - own[:, 0, 0], own.mean(0).T
        gain = f"{gains.mean():+.3f} ± {gains.std() / np.sqrt(max(len(gains) - 1, 1)):.3f}"
        covered = f"{coverage[0]:9.3f}{coverage[1]:7.3f}"
        yield f"{name:12}{len(own):6}{psnr[0]:9.2f}{psnr[1]:8.2f}{gain:>17}{gains.min():+7.2f}{covered}"
