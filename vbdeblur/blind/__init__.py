"""Estimating the PSF from the blurred image itself."""

from vbdeblur.blind.estimate import estimate_psf
from vbdeblur.blind.given import better_psf

__all__ = ["better_psf", "estimate_psf"]
