"""FITS, through astropy."""

from vbdeblur.files.fits.reader import read
from vbdeblur.files.fits.writer import holds, write

__all__ = ["holds", "read", "write"]
