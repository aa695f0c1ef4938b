"""`vb:patch`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.settings import Settings
from vbdeblur.solvers.base import Findings, Posterior


@dataclass(frozen=True)
class PatchFit:
    findings: Findings

    def solve(self, data: Likelihood) -> Posterior:
        grid = Grid(data.values.shape, data.kernel.shape, 8)
        transfer, noise = grid.transfer(data.kernel), data.spectra.noise(grid.laplacian)
        posterior = 1 / (power(transfer) / noise + 1 / data.spectra.scene(grid.laplacian))
        mean = grid.filter(grid.extend(data.values), posterior * transfer.conj() / noise)[grid.frame]
        return Posterior(mean, np.full_like(mean, grid.mean(posterior)))


def estimate(sample: Sequence[Likelihood], settings: Settings) -> PatchFit:
    return PatchFit(Findings("vb:patch", sample[0].spectra.white))
