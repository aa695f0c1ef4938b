"""Try a kernel out, by restoring a crop under it with the default method.

That method's prior knows what sharp pictures look like, which a spectrum doesn't: a scene may have any.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from vbdeblur.blind import kernels
from vbdeblur.blind.pyramid import Crop, Pyramid
from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.noise import Noise
from vbdeblur.model.spectrum import Spectra, fit_spectra
from vbdeblur.operators.convolution import Convolution
from vbdeblur.solvers import load_solver
from vbdeblur.solvers.base import residual_of

SIDE = 144  # pixels, of a crop that is enough
SPAN = 4  # of a crop's values, which the solver takes to be about 1
RIM = 8  # pixels, in which a restoration is partly a guess
MISFIT = 0.4  # the weight of the residual, which grows under a kernel that is wider than the finest detail
STEP, MOST = 1.09, 8  # between the sizes that are tried, unless there would be more than so many
TIE = 0.01  # of the cost
WIDER = 0.25  # is added to it for a kernel e times wider: that rings, where one too narrow only does less good
NARROW = 2.5  # pixels of standard deviation: a wider kernel is tried at a coarser scale


class Trial:
    """The noise is measured once, under a `kernel` that is no wider than the true one."""

    def __init__(self, crop: Crop, kernel: Array) -> None:
        self.crop, self.values = crop, crop.values / SPAN
        self.weights = (crop.usable * (np.median(crop.slope) / crop.slope) ** 2).astype(np.float32)
        self.noise = fit_spectra([self.values], kernel, None, [self.weights], exact_psf=True).variance

    def spectra(self, kernel: Array) -> Spectra:
        return fit_spectra([self.values], kernel, Noise(self.noise, doubt=0), [self.weights])

    def restored(self, kernel: Array, spectra: Spectra, added: Array | float = 0) -> tuple[Array, Array]:
        """The posterior mean and its residual, with that `added` to the data."""
        operator = Convolution(kernel, self.values.shape)
        data = Likelihood(self.values + added, self.weights, operator, spectra, True, (0, 0))
        posterior = load_solver("vb:patch")([data], Settings(variance=False)).solve(data)
        return posterior.mean, residual_of(data, posterior)

    def cost(self, kernel: Array) -> float:
        """The log of the gradients' L1 norm over their L2 norm (Krishnan et al. 2011), and some of the residual's.

        Too narrow a kernel leaves the edges soft, and too wide a one gives them echoes.
        """
        mean, residual = self.restored(kernel, self.spectra(kernel))
        edges, misfit = (
            (each * self.crop.weights)[RIM:-RIM, RIM:-RIM] for each in (np.hypot(*np.gradient(mean)), residual)
        )
        total, length, left = (float(norm) + 1e-20 for norm in (edges.sum(), *map(np.linalg.norm, (edges, misfit))))
        return math.log(total / length) + MISFIT * math.log(left)


def sharpest_size(pyramid: Pyramid, linear: bool, kernel_of: Callable[[float], Array], *limits: float) -> float:
    """Between the `limits`. A kernel must be in proportion to its size."""
    least, most = min(limits), max(limits)
    sizes = np.geomspace(least, most, min(MOST, 1 + math.ceil(math.log(most / least, STEP))))
    scale = min(1, max(NARROW / kernels.spread(kernel_of(least)), SIDE / min(pyramid.shape)))
    trial = Trial(pyramid.crop(scale, SIDE, linear), kernel_of(scale * least))
    costs = np.array(thread_map(lambda size: trial.cost(kernel_of(scale * size)), sizes.tolist()))
    costs += WIDER * np.log(sizes)
    return float(np.average(sizes, weights=np.exp((costs.min() - costs) / TIE)))
