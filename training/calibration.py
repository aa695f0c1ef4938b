"""Fit the calibration of the network's variance, and print it: python -m training.calibration HELD_OUT_PHOTOGRAPHS"""

from __future__ import annotations

import sys
from dataclasses import replace

import numpy as np

from training.calibrating import Errors, posed
from training.choice import photograph, pictures_in
from training.lights import SCENES, cells, exposure, filaments, moon
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.solvers.unrolled.fit import estimate

CASES = 200


def main() -> None:
    paths, found = pictures_in(sys.argv[1]), []
    shots = [photograph(1000 + index, paths) for index in range(CASES)]
    shots += [exposure(5, index) for index in range(CASES) if SCENES[index % len(SCENES)] in (cells, filaments, moon)]
    with using_cores():
        for index, shot in enumerate(shots):
            data, truth = posed(shot.counts, shot.kernel, shot.truth, "vb:patch")
            result = replace(estimate([data], Settings()), calibration=1).solve(data)
            noise = np.sqrt(data.spectra.variance / data.weights.clip(1e-9))
            noise += np.inf if index < CASES else 0  # only on a dark ground is an overshoot a false source
            found.append((np.ravel(np.asarray(result.variance)), Errors.of(result.mean, truth, data.values, noise)))

    def cost(factor: float) -> float:
        # A 95% interval that nearly never misses is too wide.
        held = np.array([np.mean(errors.squared < 1.96**2 * factor * variance) for variance, errors in found])
        costs = [errors.cost(factor * variance) for variance, errors in found]
        return float(np.mean(costs + 8 * (held - 0.98).clip(0)))

    print(min(np.arange(10, 30) / 10, key=cost))


if __name__ == "__main__":
    main()
