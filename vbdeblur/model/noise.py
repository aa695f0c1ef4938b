"""The noise of one stored channel: variance = gain × value + floor, measured block by block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.stencils import box_sums
from vbdeblur.model.blocks import FEWEST, MOST_LEAK, Bands, as_blocks, noise_in

NOTABLE = 0.012  # by this much of `noise_in`'s cost shot noise must beat constant noise, or texture would pass for it
SCALES = 3  # averages, 27, 9 and 3 pixels wide, from which a pixel's expected value is found
TRUST = 4.0  # photons' worth of trust in the wider average


@dataclass(frozen=True)
class Noise:
    typical: float  # the variance of the median pixel
    gain: float = 0.0
    floor: float = 0.0
    least: float = 0.0  # the variance of the darkest pixels

    @classmethod
    def of(cls, crops: Sequence[Array], least: float = 0.0) -> Noise:
        """From crops that are NaN wherever they say nothing of the noise. `least` is a variance that is sure."""
        return cls.in_blocks(as_blocks(crops), least)

    @classmethod
    def in_blocks(cls, blocks: Array, least: float, leak: float = MOST_LEAK) -> Noise:
        bands = Bands.of(blocks)
        if len(bands.level) < FEWEST:
            return cls(max(float(np.median(bands.fine)) if len(bands.fine) else 0, least))
        darkest, constant = float(np.quantile(bands.level, 0.02)), np.ones_like(bands.level)
        (white,), plain_cost = noise_in(bands.fine, bands.middle, constant[None], leak)
        terms = np.stack([(bands.level - darkest).clip(0), constant])
        (gain, dark), cost = noise_in(bands.fine, bands.middle, terms, leak)
        typical = float(dark + gain * (np.median(bands.level) - darkest))
        if gain == 0 or plain_cost - cost < NOTABLE + 1 / len(constant):
            return cls(max(float(white), least))
        return cls(
            max(typical, least), float(gain), float(dark - gain * darkest), max(float(dark), least, 0.02 * typical)
        )

    def counts(self, step: float) -> bool:
        """Whether values are photon counts, `step` apart, so that a pile-up at zero is expected."""
        return abs(self.gain / step - 1) < 0.4 and abs(self.floor) < step**2

    def rescaled(self, offset: float, scale: float) -> Noise:
        """For (value − offset) / scale."""
        floor = (self.floor + self.gain * offset) / scale**2
        return replace(
            self, typical=self.typical / scale**2, gain=self.gain / scale, floor=floor, least=self.least / scale**2
        )

    def variance(self, values: Array) -> Array:
        """Of each pixel, from its neighbours alone: weights that knew its own noise would bias the flux.

        Where there are few photons, a near average is drawn towards a wider one.
        """
        if not self.gain:
            return np.array(self.typical, np.float32)
        own = np.float32(self.gain) * values + np.float32(self.floor)
        variance, trust = np.array(self.typical, np.float32), np.float32(TRUST * self.gain**2)
        own, totals = own - trust, list(box_sums(own, SCALES))
        for level in reversed(range(SCALES)):
            variance = (totals[level] - own) / (9 ** (level + 1) - 1 + trust / variance)
            np.maximum(variance, np.float32(self.least), out=variance)
        return variance
