"""FITS, through astropy."""

from vbdeblur.files.fits.reader import read
from vbdeblur.files.fits.writer import create, holds

__all__ = ["create", "holds", "read"]
