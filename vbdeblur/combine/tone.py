"""A shot's exposure and sky level, against the first's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.combine.pair import UNCLIPPED, Pair
from vbdeblur.combine.warp import centres
from vbdeblur.core.arrays import Array, Region
from vbdeblur.errors import DeblurError

SMOOTHING = 2.5  # pixels of a thumbnail: enough that a wrong PSF does not pass for a change of exposure
MISFIT = 0.03  # of the brightness above the sky
ROUNDS = 8
OVEREXPOSED = 0.1  # of the pixels near those points: if one shot clipped so many more, they would bias its gain
LEAST_CLIPPED = 0.1  # the share of the points that are compared, where nearly all have clipped pixels near them
POINTS = 2500  # about the most that are compared: after that smoothing, more say nothing new


@dataclass(frozen=True)
class Tone:
    """shot = gain × first + sky, per channel. The sky is a plane, since moonlight and twilight have a slope."""

    gain: float = 1.0
    sky: tuple[float, ...] = (0.0, 0.0, 0.0)  # at the first pixel, and its rise per row and per column

    def undo(self, values: Array, region: Region) -> None:
        """In place."""
        rows, columns = (np.arange(span.start, span.stop, dtype=np.float32) for span in region)
        values -= (self.sky[0] + self.sky[1] * rows)[:, None]
        values -= self.sky[2] * columns
        values /= self.gain


def fit_tone(pair: Pair, channel: int, gain: float, equal: float) -> Tone:
    """A robust regression, less the first shot's noise. Where there is little but noise, the `gain` given holds.

    That is the ratio of their detail, which an unlike blur upsets. So the fit may go as far as an `equal` exposure's.
    """
    template, places = pair.template, np.flatnonzero(pair.shared)
    if len(places) < 10:
        return Tone(gain)
    clipping = pair.clipping.reshape(2, -1)[:, places]
    least = clipping.sum(0) <= max(UNCLIPPED, np.quantile(clipping.sum(0), LEAST_CLIPPED))
    if np.ptp(clipping[:, least].mean(1)) > OVEREXPOSED:
        raise DeblurError("it, or the first shot, is too overexposed for their exposures to be matched")
    places = places[least]
    places = places[:: len(places) // POINTS | 1]
    planes, noises = pair.smoothed(template.grid.gaussian(SMOOTHING + 2 * pair.smoothing), channel)
    both = np.array([plane.take(places) for plane in planes], float)
    corner = np.array([[line[0]] for line in centres(template.thumbnail.region, pair.factor)])
    plane = np.vstack([np.ones(len(places)), template.points.reshape(2, -1)[:, places] * pair.factor + corner])
    (x, y), start = both - np.median(both, 1, keepdims=True), gain
    leeway = 2 if len(template.spectra) == 1 else 8  # the gain that is given is of the channels' mean
    limits = min(gain, equal) / leeway, max(gain, equal) * leeway
    signal = np.minimum(x**2, (y / gain) ** 2)
    for _ in range(ROUNDS):
        squares, before = (y - gain * x) ** 2, gain
        scatter = max(2 * np.median(squares), noises[1] + gain**2 * noises[0]) + (MISFIT * gain) ** 2 * signal
        weights = (1 - squares / scatter / 25).clip(0) ** 2 / scatter
        skies = np.linalg.lstsq(plane * weights @ plane.T, plane * weights @ both.T)[0]
        x, y = both - skies.T @ plane
        noise = noises[0] * weights.sum()
        spread = max(weights @ x**2 - noise, 0)
        pull = 10 * noise * np.exp(-2 * spread / noise)
        gain = np.clip((weights @ (x * y) + pull * start) / (spread + pull), *limits)
        if abs(gain / before - 1) < 1e-4:
            break
    return Tone(float(gain), tuple((skies[:, 1] - gain * skies[:, 0]).tolist()))
