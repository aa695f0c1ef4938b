"""A shot's exposure and sky level, against the first's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.combine.sketch import Comparison, Pair, gaussian
from vbdeblur.core.arrays import Array, Region

SMOOTHING = 2.5  # pixels of a thumbnail: enough that a wrong PSF does not pass for a change of exposure
MISFIT = 0.03  # of the brightness above the sky
ROUNDS = 8


@dataclass(frozen=True)
class Tone:
    """shot = gain × first + sky, per channel. The sky is a plane, since moonlight and twilight have a slope."""

    gain: float = 1.0
    sky: tuple[float, ...] = (0.0, 0.0, 0.0)  # at the first pixel, and its rise per row and per column

    def undo(self, values: Array, region: Region) -> Array:
        rows, columns = (np.arange(span.start, span.stop, dtype=np.float32) for span in region)
        return (values - (self.sky[0] + self.sky[1] * rows)[:, None] - self.sky[2] * columns) / self.gain


def fit_tone(pair: Pair, channel: int, equal_gain: float) -> Tone:
    """A robust regression, less the first shot's noise. Where there is little but noise, `equal_gain` holds."""
    factor = pair.sketches[0].factor
    response = gaussian(pair.grid, SMOOTHING + 2 * pair.unknown_blur)
    usable = pair.shared & pair.unclipped
    usable = usable if usable.sum() > 0.1 * pair.shared.sum() else pair.shared
    usable[1::2] = usable[:, 1::2] = False
    if usable.sum() < 10:
        return Tone(equal_gain)
    first, other = (plane[usable].astype(float) for plane in pair.filtered(response, channel))
    noises = pair.noise(response, channel)
    plane = np.vstack([np.ones(len(first)), np.argwhere(usable).T * factor + (factor - 1) / 2])
    gain = Comparison(pair, gaussian(pair.grid, 1.5) - gaussian(pair.grid, 5), channel).gain() or equal_gain
    x, y, start = first - np.median(first), other - np.median(other), gain
    signal = np.minimum(x**2, (y / gain) ** 2)
    for _ in range(ROUNDS):
        squares = (y - gain * x) ** 2
        scatter = max(2 * np.median(squares), noises[1] + gain**2 * noises[0]) + (MISFIT * gain) ** 2 * signal
        weights = (1 - squares / scatter / 25).clip(0) ** 2 / scatter
        skies = np.linalg.lstsq(plane * weights @ plane.T, plane * weights @ np.transpose([first, other]))[0]
        x, y = np.array([first, other]) - skies.T @ plane
        doubt = noises[0] * weights.sum()
        spread = max(weights @ x**2 - doubt, 0)
        pull = 10 * doubt * np.exp(-2 * spread / doubt)
        gain = np.clip((weights @ (x * y) + pull * start) / (spread + pull), start / 2, start * 2)
    return Tone(float(gain), tuple((skies[:, 1] - gain * skies[:, 0]).tolist()))
