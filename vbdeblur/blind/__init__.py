"""Estimating the PSF from the blurred image itself."""

from vbdeblur.blind.estimate import SPECS, Estimate, estimate_psf

__all__ = ["SPECS", "Estimate", "estimate_psf"]
