"""Estimating the PSF from the blurred image itself."""

from vbdeblur.blind.estimate import Estimate, estimate_psf

__all__ = ["Estimate", "estimate_psf"]
