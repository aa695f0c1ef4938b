"""OME-Zarr, through zarr. It is read and written by region."""

from vbdeblur.files.zarr.reader import read
from vbdeblur.files.zarr.writer import create, holds

__all__ = ["create", "holds", "read"]
