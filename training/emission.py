"""Fit the constants of `vb:emission` to simulated scenes, and print them: python -m training.emission [prior]"""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from training.calibrating import TrueErrors, posed, searched
from training.lights import KnownFrame, exposure, volume
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import using_cores
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.priors.emission import FITTED, Constants, Prior
from vbdeblur.solvers.emission.fit import descended
from vbdeblur.solvers.emission.pointedness import pointedness
from vbdeblur.solvers.emission.uncertainty import ShapeWeights, posterior_mean, variance_terms

Case = tuple[Likelihood, Array, float]  # with the truth, in deviations of the noise, and the pointedness


def case_of(shot: KnownFrame) -> Case:
    data, truth = posed(shot.counts, shot.kernel, shot.truth, "vb:emission")
    return data, truth / data.spectra.variance**0.5, pointedness([data])


def fit_prior(cases: Sequence[Case]) -> Array:
    """A coordinate search for the least error in dB, both of the light and of its square root."""

    def error(table: Array) -> float:
        logs = []
        for data, truth, points in cases:
            constants = Constants(*np.average(table, 0, [1 - points, points]).tolist())
            mean = posterior_mean(descended(data, Prior(1, points, constants)))[0]
            roots = [np.sqrt((light - truth.min()).clip(0) + 1) for light in (mean, truth)]
            logs += [np.log10(np.mean((a - b) ** 2)) for a, b in ((mean, truth), roots)]
        return 10 * float(np.mean(logs))

    return searched(error, np.array(FITTED[2]), (1.8, 1.35), 0.02)  # less is not worth a sharper, less stable prior


def fit_variance(cases: Sequence[Case]) -> ShapeWeights:
    found = []
    for data, truth, points in cases:
        descent = descended(data, Prior.of(1, points, truth.ndim))
        flux, unexplained, *terms = np.reshape(variance_terms(descent), (-1, truth.size))
        found.append(
            (
                flux + unexplained,
                np.array(terms),
                TrueErrors.of(posterior_mean(descent)[0], truth, data.values, data.weights.clip(1e-9) ** -0.5),
            )
        )

    def cost(weights: Array) -> float:
        return float(np.mean([errors.cost(fixed + weights.astype("f4") @ terms) for fixed, terms, errors in found]))

    start = np.array([0.5, 0.3, 0.1, 0.01, 0.003, 1e-4, 0.05])
    return ShapeWeights(*(float(f"{weight:.2g}") for weight in searched(cost, start, (3, 3, 3, 1.7, 1.7, 1.3), 1e-4)))


def main() -> None:
    with using_cores():
        if "prior" in sys.argv:
            print(fit_prior([case_of(exposure(1, index, 128)) for index in range(70)]).round(3))
        print(2, fit_variance([case_of(exposure(2, index, 112)) for index in range(140)]))
        print(3, fit_variance([case_of(volume(2, index)) for index in range(48)]))


if __name__ == "__main__":
    main()
