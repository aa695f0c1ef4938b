"""The blur between a scene and a frame, for a PSF that may be as large as the frame."""

from __future__ import annotations

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.linalg.grid import Grid, fft_workers
from vbdeblur.optics.measured import mean_reach

MARGIN = 5  # times the mean reach of the PSF's core


class Imaging:
    """The scene reaches past the frame as far as the PSF's core does. Its margin stands in for any light beyond.

    The scene and the frame both start at the grid's corner, and rows of padding are never transformed.
    """

    def __init__(self, frame_shape: Shape, kernel: Array) -> None:
        self.sharpness = float(np.vdot(kernel, kernel))  # one over the PSF's area
        self.core = mean_reach(kernel**2)
        margins = [min(k // 2, 1 + int(MARGIN * reach)) for k, reach in zip(kernel.shape, self.core, strict=True)]
        halves = [min(k // 2, n + m - 1) for k, n, m in zip(kernel.shape, frame_shape, margins, strict=True)]
        self.frame_shape, self.margins = frame_shape, margins
        self.scene_shape = tuple(n + 2 * m for n, m in zip(frame_shape, margins, strict=True))
        self.frame = tuple(slice(m, m + n) for n, m in zip(frame_shape, margins, strict=True))
        self.grid = Grid(frame_shape, tuple(m + max(m, half) + 1 for m, half in zip(margins, halves, strict=True)))
        self._workers = fft_workers(self.grid.size)
        felt = kernel[*(slice(k // 2 - h, k // 2 + h + 1) for k, h in zip(kernel.shape, halves, strict=True))]
        self.transfer = self.spectrum(felt.astype(np.float32, copy=False))
        for frequencies, half, margin in zip(self.grid.frequencies, halves, margins, strict=True):
            self.transfer *= np.exp(2j * np.pi * (half + margin) * frequencies.astype(float)).astype(np.complex64)
        self._adjoint = self.transfer.conj()

    def spectrum(self, image: Array) -> Array:
        result = fft.rfft(image, self.grid.shape[-1], workers=self._workers)
        for axis in reversed(range(image.ndim - 1)):
            result = fft.fft(result, self.grid.shape[axis], axis, overwrite_x=True, workers=self._workers)
        return result

    def image(self, spectrum: Array, shape: Shape) -> Array:
        """The corner of that shape. The spectrum is overwritten."""
        for axis, n in enumerate(shape[:-1]):
            spectrum = fft.ifft(spectrum, axis=axis, overwrite_x=True, workers=self._workers)
            spectrum = spectrum[*(slice(None),) * axis, :n]
        return fft.irfft(spectrum, self.grid.shape[-1], workers=self._workers)[..., : shape[-1]]

    def blurred(self, scene_spectrum: Array) -> Array:
        """The frame. The spectrum is overwritten."""
        scene_spectrum *= self.transfer
        return self.image(scene_spectrum, self.frame_shape)

    def traced_back(self, frame: Array) -> Array:
        """The adjoint, as the scene's spectrum."""
        spectrum = self.spectrum(frame)
        spectrum *= self._adjoint
        return spectrum

    def scene(self, spectrum: Array) -> Array:
        return self.image(spectrum, self.scene_shape)

    def padded(self, frame: Array) -> Array:
        """The frame's values on the scene, mirrored into its margins."""
        return np.pad(frame, [(m, m) for m in self.margins], "symmetric")
