"""How a camera turns a scene into data: the PSF, the blur, the noise."""
