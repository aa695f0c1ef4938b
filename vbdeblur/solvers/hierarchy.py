"""The hyperpriors that VB and Gibbs share: Gamma distributions on the noise precision ν and the strength θ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.gamma import Gamma
from vbdeblur.solvers.base import Findings
from vbdeblur.solvers.frozen import Model

MOSTLY_WHITE = 0.8  # as a share of the noise variance
QUIETEST_SHARE = 0.5  # of the noise variance that the spectrum shows


@dataclass(frozen=True)
class Hyperpriors:
    """None holds that parameter fixed."""

    precision: Gamma | None = None
    strength: Gamma | None = None
    highest_precision: float = np.inf

    @classmethod
    def vague(cls, model: Model, data: Likelihood) -> Hyperpriors:
        """Exponential, and so nearly flat: they matter only where the data would send ν or θ to infinity."""
        strength = Gamma(1, (1e-4 / model.precision) ** (model.prior.power / 2))
        # Coloured noise, such as a PSF's error, leaves no residual, since the scene absorbs it.
        if data.noise_known or data.spectra.white * model.precision < MOSTLY_WHITE:
            return cls(None, strength)
        return cls(Gamma(1, 1 / model.precision), strength, model.precision / QUIETEST_SHARE)


def pixels_seen(sample: Sequence[Likelihood]) -> int:
    return sum(int(np.count_nonzero(data.weights)) for data in sample)


def findings(
    method: str,
    model: Model,
    data: Likelihood,
    posteriors: dict[str, Gamma],
    history: dict[str, list[float]],
    converged: bool,
) -> Findings:
    """A fixed ν may also stand for smeared noise and the PSF's error, so it is not the noise to report."""
    noise = 1 / model.precision if "noise_precision" in posteriors else data.spectra.variance
    parameters = {"noise_precision": model.precision, "strength": model.strength, "centre": model.centre}
    return Findings(method, noise, parameters | posteriors, history, converged)
