"""From a description of a blur to its PSF and its operator."""
