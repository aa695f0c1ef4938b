"""The timings behind `make benchmark`."""
