"""What a sample shows of how an image's values were recorded, in its stored units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.errors import DeblurError
from vbdeblur.model import jpeg
from vbdeblur.model.blocks import as_blocks
from vbdeblur.model.clipping import find_limits, higher_ceilings
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.noise import Noise
from vbdeblur.model.outliers import Outliers, rough_deviation
from vbdeblur.model.overlays import Overlays
from vbdeblur.model.source import Block
from vbdeblur.model.units import span, thinned

# What went through the blur can be flat if most of the image is; or if a part is, under this share of its range in
# noise. That share alone says nothing, since bright stars dwarf any noise.
MOSTLY_FLAT, PARTLY_FLAT, NOISELESS = 0.75, 0.15, 0.003
COUNTED = 0.1  # of the variance of rounding, which counts lack: the least that an empty sky is given
DRAWING = 0.85  # of an image
LARGEST = 1e145  # a double ends at about the square of this
RIPPLE = 8.0  # deviations of JPEG's rounding: the height of its ripples beside a sharp edge


@dataclass(frozen=True, eq=False)
class Sensor:
    noises: tuple[Noise, ...]  # per channel
    rounding: float  # the variance of rounding to the stored type
    quantisation: float  # likewise of JPEG's, at the lowest frequencies
    bottom: float  # values at the bottom, or at a ceiling that nothing exceeds, are clipped
    ceilings: tuple[float, ...]
    has_wells: bool  # the values may be a calibrated sensor's, whose ceiling differs from pixel to pixel
    outliers: Outliers | None  # None keeps hot pixels
    overlays: Overlays | None  # None for a drawing, which is all flat areas with sharp edges

    @classmethod
    def of(cls, sample: Sequence[Block], dtype: np.dtype, kernel: Array, settings: Settings) -> Sensor:
        values = np.concatenate([block.values[np.isfinite(block.values)] for block in sample])
        if (size := float(np.median(abs(thinned(values).astype(float))))) and not 1 / LARGEST < size < LARGEST:
            raise DeblurError(f"the values are about {size:.0e}, so no number can hold their variance: rescale them")
        bottom, top = find_limits(values, dtype)
        ceilings, some = (top, *higher_ceilings(float(values.max()), dtype)), thinned(values).astype(float)
        blocks = _blocks([block.values for block in sample], sample)
        step = _step(some) if dtype.kind in "iu" else 0.0
        rounding, quantisation = step**2 / 12, jpeg.rounding_variance(blocks) if dtype == np.uint8 else 0.0
        extent = span(some) or float(np.ptp(values.astype(float))) or 1.0
        ripple = RIPPLE * quantisation**0.5
        rough, flat = rough_deviation(blocks)
        rough = max(rough, step / 2, 1e-4 * extent) + ripple / 2
        outliers = None if settings.keep_hot_pixels else Outliers.of([block.values for block in sample], kernel, rough)
        noiseless = flat > (PARTLY_FLAT if rough < NOISELESS * extent else MOSTLY_FLAT)
        overlays = Overlays.under(kernel, extent, rough, ripple, noiseless)
        sensor = cls((), rounding, quantisation, bottom, ceilings, dtype.itemsize > 1, outliers, overlays)
        if all(sensor.overlaid(block).mean() > DRAWING for block in sample):
            sensor = replace(sensor, overlays=None)
        crops, origins = list(map(sensor._without_outliers, sample)), [block.origin for block in sample]

        def noises(least: float, *limits: float) -> tuple[Noise, ...]:
            channels = zip(*crops, strict=True)
            return tuple(thread_map(lambda own: Noise.of(own, kernel, least, quantisation, origins, limits), channels))

        found = noises(rounding, top)
        if bottom == 0 and any(noise.counts(float(values[values > 0].min()), some.mean()) for noise in found):
            # Nothing was clipped or rounded.
            return replace(
                sensor, noises=noises(COUNTED * rounding, top), rounding=COUNTED * rounding, bottom=-math.inf
            )
        return replace(sensor, noises=noises(rounding, top, bottom) if bottom == 0 else found)

    def wild(self, block: Block) -> Array:
        """A block's lone outliers, in each channel."""
        if (outliers := self.outliers) is None:
            return np.zeros(block.values.shape, bool)
        return block.searched(outliers, lambda: np.stack([outliers.find(channel) for channel in block.values]))

    def overlaid(self, block: Block) -> Array:
        """The pixels of a block that never went through the blur, in any channel."""
        if (overlays := self.overlays) is None:
            return np.zeros(block.values.shape[1:], bool)
        return block.searched(overlays, lambda: np.any(overlays.find(block.values, self.ceilings), 0))

    def _without_outliers(self, block: Block) -> Array:
        wild, overlaid = self.wild(block), self.overlaid(block)
        if not (wild.any() or overlaid.any()):
            return block.values
        present = np.isfinite(block.values) & ~overlaid
        filled = [fill_missing(*pair) for pair in zip(block.values.astype(float), present & ~wild, strict=True)]
        return np.where(present, filled, np.nan)


def _blocks(crops: Sequence[Array], sample: Sequence[Block]) -> Array:
    return np.stack([as_blocks(own, [block.origin for block in sample]) for own in zip(*crops, strict=True)])


def _step(integers: Array) -> float:
    """Between the values in use: 8 bits are often stored in 16. A drawing's few values say nothing."""
    gaps = np.diff(np.unique(integers).astype(np.int64))
    return float(np.gcd.reduce(gaps)) if len(gaps) > 8 else 1.0
