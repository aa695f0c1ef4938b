"""`vb:patch`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.arrays import Array
from vbdeblur.linalg.cg import conjugate_gradients
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.settings import Settings
from vbdeblur.solvers.base import Findings, Posterior
from vbdeblur.solvers.patch_step import PatchStep

C=dict(caps=(1e9,1.5),steps=(8,3,3,3),gamma=1,ref=3e-2,u=1)

class Problem:
    def __init__(self, data: Likelihood) -> None:
        self.grid = grid = Grid(data.values.shape, data.kernel.shape, 8)
        self.transfer = grid.transfer(data.kernel)
        self.passed = power(self.transfer)
        self.scene, self.noise = data.spectra.scene(grid.laplacian), data.spectra.noise(grid.laplacian)
        self.values, self.trust = grid.extend(data.values), grid.embed(np.minimum(data.weights,1))
        gain = self.passed / (self.passed + self.noise / self.scene)
        self.flat = grid.mean(gain * (1 - gain) * self.noise) / grid.mean(gain * (1 - gain))
        self.x = grid.forward(self.values)
        self.x *= self.transfer.conj()/(self.passed+C.get('soft',10)*self.noise/self.scene)

    def solve(self, centre, prior, steps):
        grid, H = self.grid, self.transfer
        back, pull = H.conj(), self.flat / prior
        inverse = 1 / (self.passed + pull)
        residual = back * grid.forward(self.trust * (self.values - grid.inverse(H * self.x))) + pull * (centre - self.x)
        self.x = conjugate_gradients(
            lambda d: back * grid.forward(self.trust * grid.inverse(H * d)) + pull * d,
            lambda r: inverse * r, self.x, residual, steps, 1e-12, grid.dot).x
        seen = grid.inverse(H * self.x)
        return grid.forward(seen + self.trust * (self.values - seen)) - H * centre


@dataclass(frozen=True)
class PatchFit:
    findings: Findings
    caps: tuple
    steps: tuple

    def solve(self, data: Likelihood) -> Posterior:
        p = Problem(data); grid=p.grid
        z = np.full(grid.shape, data.values.mean(), np.float32)
        for turn,(cap,step) in enumerate(zip(self.caps,self.steps)):
            prior, centre = np.minimum(p.scene,cap), grid.forward(z)
            r = p.solve(centre, prior, C['steps'][turn])
            m = z + grid.inverse(r * p.transfer.conj()/(p.passed+p.noise/prior))
            z, v = step.apply(m, z, None, [s.start - o + k for s,o,k in zip(grid.frame,data.origin,[(0,0),(2,2),(0,2),(2,0)][turn])])
        return Posterior(z[grid.frame], v[grid.frame])


def estimate(sample: Sequence[Likelihood], settings: Settings) -> PatchFit:
    data = sample[0]
    grid = Grid((64,64), data.kernel.shape)
    scene, noise = data.spectra.scene(grid.laplacian), data.spectra.noise(grid.laplacian)
    seen = power(grid.transfer(data.kernel))/noise
    error = grid.mean(1/(seen+1/scene))
    caps = [c*error for c in C['caps']]
    unit = C['u']*float(data.spectra.scene(np.float32([0.3]))[0]/C['ref'])**C['gamma']
    steps = [PatchStep.prepare(grid, 1/(seen+1/np.minimum(scene,c)), np.minimum(scene,c), unit) for c in caps]
    return PatchFit(Findings("vb:patch", sample[0].spectra.white,{'unit':unit,'rank':steps[0].signal.shape[1]}),caps,steps)
