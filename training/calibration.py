"""Fit the calibration of the network's variance, and print it: python -m training.calibration HELD_OUT_PHOTOGRAPHS"""

from __future__ import annotations

import sys
from dataclasses import replace

import numpy as np

from training.calibrating import TrueErrors, posed, searched
from training.choice import photograph, pictures_in
from training.lights import SCENES, cells, exposure, filaments, moon
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.solvers.unrolled.fit import Calibration, estimate

CASES = 200


def main() -> None:
    paths, found = pictures_in(sys.argv[1]), []
    shots = [photograph(1000 + index, paths) for index in range(CASES)]
    shots += [exposure(5, index) for index in range(CASES) if SCENES[index % len(SCENES)] in (cells, filaments, moon)]
    with using_cores():
        for index, shot in enumerate(shots):
            data, truth = posed(shot.counts, shot.kernel, shot.truth, "vb:patch")
            result = replace(estimate([data], Settings()), calibration=Calibration(1, 0, 1)).solve(data)
            noise = np.sqrt(data.spectra.variance / data.weights.clip(1e-9))
            noise += np.inf if index < CASES else 0  # only on a dark ground is an overshoot a false source
            found.append((np.ravel(np.asarray(result.variance)), TrueErrors.of(result.mean, truth, data.values, noise)))

    def cost(values: np.ndarray) -> float:
        total, calibrated = 0.0, Calibration(*values.tolist())
        for own, errors in found:
            held = np.mean(errors.squared < 1.96**2 * (variance := calibrated(own)))
            total += errors.cost(variance) + 8 * max(held - 0.98, 0)  # an interval that never misses is too wide
        return total / len(found)

    best = searched(cost, np.array([1.3, 2, 0.03]), (2, 1.4, 1.1), 1e-3)
    print(Calibration(*(float(f"{value:.3g}") for value in best)))


if __name__ == "__main__":
    main()
