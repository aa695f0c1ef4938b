"""Pixels and metadata, in and out. `reading.read_picture` and `writing.write_picture` are the ways in."""
