"""Restore a case with the defaults, and say what is wrong with the result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.api import restore
from vbdeblur.bench.sweep.cases import Case
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power

HARM = "worse than its input"


@dataclass(frozen=True)
class Verdict:
    gain: float  # dB, on the input
    lead: float  # dB, on a Wiener filter that was tuned against the truth and spared the defect
    coverage: float  # of the 95% intervals
    width: float  # the predicted RMS error, over the real one
    method: str

    @property
    def faults(self) -> list[str]:
        holds = {
            HARM: self.gain >= -0.1,
            "behind a tuned Wiener filter": self.lead >= -0.5,
            "intervals too narrow": self.coverage >= 0.85,
            "intervals far too wide": self.width <= 3,
        }
        return [fault for fault, held in holds.items() if not held]

    def __str__(self) -> str:
        figures = f"gain {self.gain:.1f} dB, lead {self.lead:.1f} dB, cover {self.coverage:.2f}, width {self.width:.1f}"
        return "; ".join([f"{self.method}, {figures}", *self.faults])


def judge(case: Case, method: str = "vb") -> Verdict:
    result = restore(case.stored, case.kernel, method=method, channel_axis=-1 if case.stored.ndim == 3 else None)
    assert result.variance is not None

    def squares(image: Array) -> Array:
        return (image - case.truth)[case.scored] ** 2

    errors, variance = squares(result.mean), result.variance[case.scored]
    rivals = squares(case.stored).mean(), min(squares(image).mean() for image in _wiener_filters(case))
    gain, lead = (10 * np.log10(np.divide(rivals, errors.mean()))).tolist()
    coverage, width = np.mean(errors <= 1.96**2 * variance), np.sqrt(variance.mean() / errors.mean())
    return Verdict(gain, lead, float(coverage), float(width), result.method)


def _wiener_filters(case: Case) -> list[Array]:
    planes = np.moveaxis(np.atleast_3d(case.clean).astype(np.float32), -1, 0)
    grid = Grid(planes.shape[1:], case.kernel.shape, 2 * max(case.kernel.shape))
    transfer, spectra = grid.transfer(case.kernel), [grid.forward(grid.extend(plane)) for plane in planes]
    gains = (transfer.conj() / (power(transfer) + weight * grid.laplacian) for weight in np.geomspace(1e-5, 10, 13))
    return [np.dstack([grid.inverse(s, gain)[grid.frame] for s in spectra]).reshape(case.truth.shape) for gain in gains]
