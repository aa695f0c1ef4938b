"""What a sample shows of how an image's values were recorded, in its stored units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.model import jpeg
from vbdeblur.model.blocks import Bands, as_blocks, leak_under
from vbdeblur.model.clipping import find_limits, higher_ceilings
from vbdeblur.model.noise import Noise
from vbdeblur.model.overlays import Overlays
from vbdeblur.model.source import Block
from vbdeblur.model.units import span, thinned

MOSTLY_CLIPPED = 0.25  # of a block: with more, it hides its noise
NOISELESS = 0.02  # of the blocks: so many are constant only if there is no noise
DRAWING = 0.85  # of an image
EMPTIED, PLAIN = 2, 0.2  # times the variance of rounding; and the share of blocks that show little but noise
RIPPLE = 8.0  # deviations of JPEG's rounding: the height of its ripples beside a sharp edge


@dataclass(frozen=True)
class Sensor:
    noises: tuple[Noise, ...]  # per channel
    rounding: float  # the variance of rounding to the stored type
    quantisation: float  # likewise of JPEG's, at the lowest frequencies
    bottom: float  # values at the bottom, or at a ceiling that nothing exceeds, are clipped
    ceilings: tuple[float, ...]
    overlays: Overlays | None  # None for a drawing, which is all flat areas with sharp edges

    @classmethod
    def of(cls, sample: Sequence[Block], dtype: np.dtype, kernel: Array) -> Sensor:
        values = np.concatenate([block.values[np.isfinite(block.values)] for block in sample])
        bottom, top = find_limits(values, dtype)
        ceilings = (top, *higher_ceilings(float(values.max()), dtype))
        channels, origins = zip(*(block.values for block in sample), strict=True), [block.origin for block in sample]
        blocks = np.stack([as_blocks(crops, origins) for crops in channels])
        step = _step(thinned(values)) if dtype.kind in "iu" else 0.0
        rounding, quantisation = step**2 / 12, jpeg.rounding_variance(blocks) if dtype == np.uint8 else 0.0

        def noises(*limits: float) -> tuple[Noise, ...]:
            unclipped = (part[np.isin(part, limits).mean(1) <= MOSTLY_CLIPPED] for part in blocks)
            return tuple(Noise.in_blocks(part, rounding, leak_under(kernel)) for part in unclipped)

        found = noises(top)
        if bottom == 0 and any(noise.counts(step) for noise in found):
            bottom = -math.inf
        elif bottom == 0:
            found = noises(top, bottom)
        # JPEG erases the detail that shows shot noise, and with no noise to see, a slight trend is the scene's edges.
        constant = (blocks == blocks[..., :1]).all(-1) & ~np.isin(blocks[..., 0], (bottom, top))
        noiseless = np.count_nonzero(constant) > NOISELESS * constant.size
        slight = (noise.gain < step / 4 and (noiseless or noise.typical <= rounding) for noise in found)
        found = tuple(Noise(n.typical) if quantisation or drop else n for n, drop in zip(found, slight, strict=True))
        if quantisation and max(noise.typical for noise in found) < EMPTIED * rounding:
            # A phone's denoising and JPEG can empty the finest band, and leave much noise in the next.
            middle = Bands.of(np.concatenate(blocks)).middle
            found = (Noise(max(float(np.quantile(middle, PLAIN)) if len(middle) else 0, rounding)),) * len(found)
        deviation = math.sqrt(max(noise.typical for noise in found) + quantisation)
        overlays = Overlays.under(kernel, span(thinned(values).astype(float)), deviation, RIPPLE * quantisation**0.5)
        sensor = cls(found, rounding, quantisation, bottom, ceilings, overlays)
        is_drawing = all(sensor.overlaid(block).mean() > DRAWING for block in sample)
        return replace(sensor, overlays=None) if is_drawing else sensor

    def overlaid(self, block: Block) -> Array:
        """The pixels of a block that never went through the blur, in any channel."""
        if self.overlays is None:
            return np.zeros(block.values.shape[1:], bool)
        if (search := (self.overlays, self.ceilings)) not in block.found:
            block.found[search] = np.any(self.overlays.find(block.values, self.ceilings), 0)
        return block.found[search]


def _step(integers: Array) -> float:
    """Between the values in use: 8 bits are often stored in 16. A drawing's few values say nothing."""
    gaps = np.diff(np.unique(integers).astype(np.int64))
    return float(np.gcd.reduce(gaps)) if len(gaps) > 8 else 1.0
