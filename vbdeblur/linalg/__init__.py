"""Linear algebra that knows nothing of images."""
