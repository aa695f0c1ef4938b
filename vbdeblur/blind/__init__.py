"""Estimating the PSF from the blurred image itself."""

from vbdeblur.blind.estimate import estimate_psf

__all__ = ["estimate_psf"]
