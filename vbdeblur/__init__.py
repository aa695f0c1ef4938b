"""Deblur images, and say how sure the result is."""

__version__ = "0.1.0"
