"""Microscope makers' formats. Each series comes with OME-XML, so that its output describes itself."""
