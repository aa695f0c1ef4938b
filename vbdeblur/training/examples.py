"""What the network is trained on: the mixture's drafts of simulated photographs, and their errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.patch import patch_prior
from vbdeblur.solvers.patch.cells import Cells, to_cells
from vbdeblur.solvers.patch.coarse import Coarsening
from vbdeblur.solvers.patch.draft import Draft
from vbdeblur.training.cameras import Lens, photograph_of
from vbdeblur.training.scenes import Scenes, log_uniform

CROP = 48  # cells
REACH, PERIOD = 31, 128  # pixels: how far a change is felt in the residuals, and the grid on which that is computed
COLOUR_SHARE = 0.2
# Channels of `Example.cells`. The first 36 are images, four channels each.
MOVING, BORROWED, ERROR, FRAME, UNRESOLVED, HINTS, UNIT = (
    np.s_[..., a:b] for a, b in ((0, 16), (16, 24), (24, 28), (28, 32), (32, 36), (36, 44), (44, 45))
)
SIGNED, IMAGES, AXIAL, DIAGONAL = 28, 36, 42, 43


@dataclass(frozen=True)
class Example:
    cells: Array  # the unit is over the draft's RMS error; the error and the unresolved detail are in that too
    responses: Array  # as kernels

    @classmethod
    def of(cls, data: Likelihood, truth: Array, headroom: float) -> tuple[Example, Array]:
        """With the draft's mean, on the image's grid."""
        coarsening = Coarsening.suiting(data, headroom)
        draft, resolved = Draft.of(coarsening.of(data), patch_prior()), coarsening.shrink(truth)
        grid, inputs = draft.grid, Cells.of(draft, coarsening.ratio)
        error = resolved - draft.mean[grid.frame]
        unresolved = np.sqrt(coarsening.average((truth - coarsening.enlarge(resolved, truth.shape)) ** 2))
        size = np.sqrt(np.mean(error**2))
        targets = to_cells([grid.embed(a) for a in (error / size, np.ones_like(error), unresolved / size)])
        parts = inputs.moving, inputs.fixed[..., :8], targets, inputs.fixed[..., 8:], inputs.unit / size
        cells = np.concatenate(parts, 2).clip(-1e3, 1e3).astype(np.float16)
        cells = np.pad(cells, [*((0, max(CROP - n, 0)) for n in cells.shape[:2]), (0, 0)], "wrap")
        near = np.arange(-REACH, REACH + 1)
        kernels = np.stack(
            [grid.inverse(r).take(near, 0, mode="wrap").take(near, 1, mode="wrap") for r in draft.responses]
        )
        return cls(cells, kernels), coarsening.enlarge(draft.mean[grid.frame], truth.shape)

    def crop(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A random part, turned and flipped, with its responses as spectra. Parts at the rim come up more often."""
        top, left = (min(max(rng.integers(-2, n - CROP + 2), 0), n - CROP) for n in self.cells.shape[:2])
        cells, kernels = self.cells[top : top + CROP, left : left + CROP], self.responses
        order, signs = np.arange(4).reshape(2, 2), np.ones(cells.shape[2], np.float32)
        for axis in np.flatnonzero(rng.integers(2, size=2)).tolist():
            cells, kernels, order = np.flip(cells, axis), np.flip(kernels, axis + 1), np.flip(order, axis)
            signs[DIAGONAL] *= -1
        if rng.integers(2):
            cells, kernels, order = cells.swapaxes(0, 1), kernels.mT, order.T
            signs[AXIAL] *= -1
        if rng.random() < 0.25:
            signs[:SIGNED] *= -1
        channels = np.arange(len(signs))
        channels[:IMAGES] = (np.arange(0, IMAGES, 4)[:, None] + order.ravel()).ravel()
        padded = np.pad(kernels, [(0, 0), *[(0, PERIOD - 2 * REACH - 1)] * 2])
        return cells.take(channels, 2) * signs, fft.rfft2(np.roll(padded, (-REACH, -REACH), (1, 2))).real


def examples_from(scenes: Scenes, seed: int) -> list[Example]:
    """One grey photograph; or the luma of a colour one, and a chroma."""
    rng = np.random.default_rng([1, seed])
    lens = Lens.random(rng)
    side = lens.side + max(lens.true.shape)
    scene = scenes.colour(rng, side) if rng.random() < COLOUR_SHARE else scenes.grey(rng, side)[..., None]
    luma, *chromas = photograph_of(scene, lens, rng)
    headroom = log_uniform(rng, 1.7, 3.2)
    example, guide = Example.of(*luma, headroom)
    if not chromas:
        return [example]
    data, truth = chromas[rng.integers(2)]
    return [example, Example.of(replace(data, guide=guide), truth, headroom)[0]]
