"""Restoring files: which ones, under what names, and on which workers."""
