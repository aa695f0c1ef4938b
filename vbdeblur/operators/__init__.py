"""The forward model: a linear operator from the scene to the frame, in its several forms."""
