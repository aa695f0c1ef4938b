"""What the correction network is trained on: the mixture's drafts of simulated photographs, and their errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.patch import patch_prior
from vbdeblur.solvers.patch.fit import PatchFit

CROP, REACH = 96, 40  # REACH is how far a correction is felt in the residuals
PERIOD = 128
# Places in `Example.maps`.
SIGNED, RESIDUALS, DEVIATION, HINTS, ERROR, FRAME = [0, 1, 2, 8], [1, 2], 3, [4, 5, 6], 7, 9


@dataclass(frozen=True)
class Example:
    maps: Array  # over the draft's RMS error
    responses: Array  # as kernels

    @classmethod
    def of(cls, data: Likelihood, truth: Array) -> Example:
        grid, mean, draft = PatchFit.of(data, patch_prior(), Settings()).draft(data)
        error = truth - mean[grid.frame]
        maps = np.stack([draft.detail, *draft.residuals, draft.deviation, *draft.hints, grid.embed(error), draft.trend])
        maps = np.concatenate([maps / np.sqrt(np.mean(error**2)), [grid.embed(np.ones_like(error))]])
        near = np.arange(-REACH, REACH + 1)
        return cls(maps.astype(np.float16), np.stack([grid.inverse(r)[np.ix_(near, near)] for r in draft.responses]))

    def crop(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A random part, turned and flipped, with its responses as spectra. Parts at the rim come up more often."""
        top, left = (min(max(rng.integers(-8, n - CROP + 8), 0), n - CROP) for n in self.maps.shape[1:])
        turns, flip = int(rng.integers(4)), rng.choice([-1, 1])
        maps, kernels = (
            np.rot90(a, turns, (1, 2))[:, ::flip].astype(np.float32)
            for a in (self.maps[:, top : top + CROP, left : left + CROP], self.responses)
        )
        if rng.random() < 0.3:
            maps[[*SIGNED, ERROR]] *= -1
        padded = np.pad(kernels, [(0, 0), *[(0, PERIOD - 2 * REACH - 1)] * 2])
        return maps, fft.rfft2(np.roll(padded, (-REACH, -REACH), (1, 2))).real
