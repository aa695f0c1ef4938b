"""The noise of one channel: a variance for each pixel, gain × value + floor, times a correlation spectrum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.linalg.binning import binned
from vbdeblur.linalg.stencils import box_sums
from vbdeblur.model import jpeg, patches
from vbdeblur.model.blocks import as_blocks
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.noise_fit import GROUP, Correlation, fit_noise

MOSTLY_CLIPPED = 0.25  # of a block: with more, it hides its noise
NOISELESS = 0.02  # of the blocks: so many are constant only if there is no noise
GAIN_EVIDENCE, SMOOTHING_EVIDENCE = 2.5, 8  # nats. Most sensors have shot noise, and to miss it does harm.
BINNINGS = (1, 2, 3, 4, 6)  # tried in turn, until enough blocks have few gaps
GAPS = 0.1  # of a block, at most
SCALES = 3  # averages, 27, 9 and 3 pixels wide, from which a pixel's expected value is found
TRUST = 4.0  # photons' worth of trust in the wider average


@dataclass(frozen=True)
class Noise:
    """Variances are those of white noise with the same power at low frequencies, which is what sums feel."""

    typical: float  # of the median pixel
    gain: float = 0.0
    floor: float = 0.0
    least: float = 0.0  # of the darkest pixels
    correlation: Correlation = Correlation()  # noqa: RUF009
    doubt: float = np.inf  # the standard deviation of the logarithm of `typical`

    @classmethod
    def of(
        cls,
        crops: Sequence[Array],
        kernel: Array,
        least: float = 0.0,
        quantisation: float = 0.0,
        origins: Sequence[Sequence[int]] | None = None,
        limits: Sequence[float] = (),
        poisson: bool = True,
        smoothed: bool = False,
    ) -> Noise:
        """From crops that are NaN where missing, and clipped at `limits`. `least` is a variance that is sure."""
        blocks, binning, pooled = _complete_blocks(crops, origins)
        blocks = blocks[np.isin(blocks, limits).mean(1) <= MOSTLY_CLIPPED]
        hidden = jpeg.rounding_spectrum(quantisation, patches.LAPLACIAN) + least
        # Where there is no noise to see, any trend or colour is the scene's. And JPEG erases what shows a gain.
        constant = (blocks == blocks[:, :1]).all(1) & (blocks[:, 0] != 0)
        varied = np.count_nonzero(constant) <= NOISELESS * len(blocks)
        evidence = (
            (GAIN_EVIDENCE if poisson and varied and not quantisation else np.inf),
            (0 if smoothed or quantisation else SMOOTHING_EVIDENCE if varied else np.inf),
        )
        if not (found := fit_noise(blocks, patches.plane_mtf2(kernel, binning), hidden, *evidence)):
            return cls(least)
        dark, gain, typical = (pooled * part for part in (found.dark, found.gain, found.typical))
        noise = cls(max(typical, least), correlation=found.correlation, doubt=found.doubt)
        if gain * found.span <= least:  # what rounding does to a ramp
            return noise
        return replace(noise, gain=gain, floor=dark - gain * found.darkest, least=max(dark, least, 0.02 * typical))

    def counts(self, photon: float, level: float) -> bool:
        """Whether values about that `level` count photons of that size, so that a zero among them is a measurement."""
        gain, floor = (self.gain, self.floor) if self.gain else (self.typical / level, 0)
        return abs(gain / photon - 1) < 0.4 and abs(floor) < photon**2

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


def _complete_blocks(crops: Sequence[Array], origins: Sequence[Sequence[int]] | None) -> tuple[Array, int, float]:
    """With the binning that they needed, and how many pixels' noise each of their values averages."""
    blocks = as_blocks(crops, origins)
    if np.count_nonzero(np.isfinite(blocks).all(1)) >= min(len(blocks), 4 * GROUP):
        return blocks, 1, 1.0
    for binning in BINNINGS:
        present = [binned(np.isfinite(crop), binning) for crop in crops]
        totals = (binned(np.where(np.isfinite(crop), crop, 0).astype(float), binning) for crop in crops)
        means = [
            fill_missing(total / share.clip(1e-9), share > 0) for total, share in zip(totals, present, strict=True)
        ]
        shares = as_blocks(present)
        if np.count_nonzero(full := (shares == 0).mean(1) <= GAPS) >= max(len(shares) / 8, 1):
            inverse = (shares[full] > 0) / shares[full].clip(1e-9)
            return as_blocks(means)[full], binning, binning**2 / float(inverse.mean())
    return blocks, 1, 1.0
