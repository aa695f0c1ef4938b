"""The variance due to blur that could not be identified, and so is still in the result."""

from __future__ import annotations

from scipy import ndimage

from vbdeblur.core.arrays import Array

# For a scene whose power falls as 1 / f², the first blur loses about this times √width as much as a second one does.
FIRST_LOSS = 12


def unresolved_variance(channels: Array, width: float) -> Array:
    """From what a second Gaussian blur of this standard deviation would change."""
    change = channels - ndimage.gaussian_filter(channels, width, truncate=2.5, axes=(1, 2))
    return FIRST_LOSS * width**0.5 * ndimage.gaussian_filter(change**2, 1.5 * width, truncate=2, axes=(1, 2))
