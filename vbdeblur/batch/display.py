"""Arrays in any units as 8-bit pictures."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.optics.field import mosaic

# Evenly spaced colours of the inferno map, by Nathaniel Smith and Stéfan van der Walt (CC0).
INFERNO = "000004 160b39 420a68 6a176e 932667 bc3754 dd513a f37819 fca50a f6d746 fcffa4"


@dataclass(frozen=True)
class DisplayRange:
    """Which values are shown as black and white."""

    low: float
    high: float
    gamma: float = 1.0

    @classmethod
    def of_image(cls, image: Array) -> DisplayRange:
        """An 8-bit image as it is; any other stretched, and brightened if it is mostly dark, as a sky is."""
        if image.dtype == np.uint8:
            return cls(0, 255)
        low, median, high, brightest = _quantiles(image, [0.001, 0.5, 0.9995, 1])
        high = high if high > low else brightest
        return cls(low, high, 0.5 if median - low < 0.1 * (high - low) else 1.0)

    @classmethod
    def of_map(cls, values: Array) -> DisplayRange:
        """From zero to a round number that few values exceed."""
        return cls(0, float(f"{_quantiles(values, [0.995])[0]:.2g}"))

    def fractions(self, values: Array) -> Array:
        scaled = (values.astype(float) - self.low) / (self.high - self.low or abs(self.low) or 1)
        return np.nan_to_num(scaled).clip(0, 1) ** self.gamma


def _quantiles(values: Array, shares: list[float]) -> list[float]:
    finite = values[np.isfinite(values)].astype(float)
    return np.quantile(finite, shares).tolist() if finite.size else [0.0] * len(shares)


def as_rgb(image: Array, levels: DisplayRange) -> Array:
    """Three channels are taken as red, green and blue; any other number is averaged."""
    shown = np.atleast_3d(levels.fractions(image))
    if shown.shape[2] != 3:
        shown = shown.mean(axis=2, keepdims=True).repeat(3, axis=2)
    return (255 * shown).round().astype(np.uint8)


def heat_map(values: Array, levels: DisplayRange) -> Array:
    colours = np.array([list(bytes.fromhex(colour)) for colour in INFERNO.split()])
    shown = (255 * levels.fractions(values)).round()  # so that an encoder can use a palette
    stops = np.linspace(0, 255, len(colours))
    return np.dstack([np.interp(shown, stops, channel) for channel in colours.T]).round().astype(np.uint8)


def over_channels(values: Array) -> Array:
    """The root mean square over channels, of an error or a standard deviation."""
    return np.sqrt(np.mean(np.atleast_3d(values).astype(float) ** 2, axis=2))


def kernel_views(kernel: Array) -> dict[str, Array]:
    """A kernel from above and, if it is a volume, from the side, each as its brightest values. A field is a grid."""
    if kernel.ndim == 4:
        return {"xy": mosaic(kernel)}
    if kernel.ndim == 3:
        return {"xy": kernel.max(axis=0), "xz": kernel.max(axis=1)}
    return {"xy": np.atleast_2d(kernel)}
