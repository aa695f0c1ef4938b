"""What the scripts that fit constants share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, whole
from vbdeblur.core.settings import Settings
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.source import ArraySource
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.planning import make_plan


def posed(stored: Array, kernel: Array, truth: Array, method: str) -> tuple[Likelihood, Array]:
    """A frame of one channel, measured by the same code as a user's image. With the truth in the likelihood's units."""
    source = ArraySource(stored[None])
    plan, block = make_plan(source, PSF(kernel), Settings(method=method)), source.read(whole(source.shape))
    (data,) = plan.observer.likelihoods(block, plan.observer.views(block), plan.spectra)
    return data, plan.observer.camera.units.decode(truth[None])[0].astype(np.float32)


class TrueErrors(NamedTuple):
    squared: Array
    busy: Array  # the tenth of the pixels at which the frame has most detail
    overshoots: Array  # where the result is far brighter than anything near it in the scene
    heights: Array  # by how much, squared

    @classmethod
    def of(cls, mean: Array, truth: Array, frame: Array, noise: Array) -> TrueErrors:
        over = (mean - ndimage.maximum_filter(truth, 7)).ravel()
        overshoots = np.flatnonzero(over > 6 * noise.ravel())
        detail = ndimage.uniform_filter(abs(ndimage.uniform_filter(frame, 3) - ndimage.uniform_filter(frame, 8)), 3)
        return cls(
            (mean - truth).ravel() ** 2,
            np.flatnonzero(detail >= np.quantile(detail, 0.9)),
            overshoots,
            over[overshoots] ** 2,
        )

    def cost(self, variance: Array) -> float:
        """Minus a log likelihood; more if this image's intervals are narrow, far too wide or miss a false source.

        The mean over many images would hide that.
        """
        ratios = self.squared / variance
        surprise = float(np.mean(np.log(variance) + 11 * np.log1p(ratios / 10))) / 2
        held = ratios < 1.96**2
        narrow = max(0.93 - held.mean(), 0) + max(0.88 - held[self.busy].mean(), 0)
        wide = max(np.log(0.4 * np.sqrt(variance.mean() / self.squared.mean())), 0)
        invented = np.count_nonzero(self.heights > 2.3**2 * variance[self.overshoots])
        return float(surprise + 25 * narrow + 8 * wide + np.log1p(invented))


def searched(cost: Callable[[Array], float], start: Array, factors: Sequence[float], worthwhile: float) -> Array:
    """Multiply or divide each value in turn by each factor, where that lowers the cost by a `worthwhile` amount."""
    best, least = start, cost(start)
    for factor in factors:
        for place in np.ndindex(best.shape):
            for change in (factor, 1 / factor):
                trial = best.copy()
                trial[place] *= change
                if (found := cost(trial)) < least - worthwhile:
                    best, least = trial, found
                    break
    return best
