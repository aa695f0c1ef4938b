"""TIFF (plain, ImageJ and OME), through tifffile. Large files are read and written by region."""

from vbdeblur.files.tiff.reader import read
from vbdeblur.files.tiff.writer import create, holds

__all__ = ["create", "holds", "read"]
