"""A frame inside a larger periodic grid, on which convolution is a product of spectra."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.threads import cores

THREADED_FFT_SIZE = 400_000  # below this, moving the data between cores costs more than it saves


class Grid:
    """The grid holds the whole `scene` that the `frame` sees through a kernel, so nothing wraps round."""

    def __init__(self, frame: Shape, kernel: Shape, spare: int = 0, multiple: int = 1) -> None:
        least = [n + k - 1 + spare for n, k in zip(frame, kernel, strict=True)]
        self.shape = tuple(multiple * fft.next_fast_len(-(-n // multiple), True) for n in least)
        self.size = int(np.prod(self.shape))
        lead = spare // 2
        self.scene = tuple(slice(lead, lead + n + k - 1) for n, k in zip(frame, kernel, strict=True))
        starts = [lead + (k - 1) // 2 for k in kernel]
        self.frame = tuple(slice(start, start + n) for start, n in zip(starts, frame, strict=True))
        self.margins = [(part.start, n - part.stop) for part, n in zip(self.frame, self.shape, strict=True)]

    def forward(self, image: Array) -> Array:
        return fft.rfftn(image, workers=fft_workers(self.size))

    def inverse(self, spectrum: Array, response: Array | float = 1) -> Array:
        """The image of their product. Transforming that in place is a quarter faster than `irfftn`."""
        product, workers = spectrum * response, fft_workers(self.size)
        if product.ndim > 1:
            product = fft.ifftn(product, axes=range(product.ndim - 1), overwrite_x=True, workers=workers)
        return fft.irfft(product, self.shape[-1], workers=workers)

    def filter(self, image: Array, response: Array) -> Array:
        return self.inverse(self.forward(image), response)

    def embed(self, values: Array) -> Array:
        """The frame's values on the grid, with zeros around."""
        image = np.zeros(self.shape, values.dtype)
        image[self.frame] = values
        return image

    def extend(self, values: Array) -> Array:
        """The frame's values on the grid, each edge fading into the opposite one."""
        for axis, (before, after) in enumerate(self.margins):
            ramp = np.linspace(0, 1, before + after + 2, dtype=values.dtype)[1:-1]
            ramp = ramp.reshape([-1] + [1] * (values.ndim - 1))
            values = np.moveaxis(values, axis, 0)
            bridge = values[-1:] * (1 - ramp) + values[:1] * ramp
            values = np.moveaxis(np.concatenate([bridge[after:], values, bridge[:after]]), 0, axis)
        return np.ascontiguousarray(values)

    def transfer(self, kernel: Array) -> Array:
        """The spectrum of a kernel whose origin is index n // 2. One larger than the grid wraps round."""
        spectrum = kernel.astype(np.float32)
        for axis in reversed(range(kernel.ndim)):  # one at a time, so that no empty row is transformed
            n, k = self.shape[axis], kernel.shape[axis]
            lines = np.zeros((*spectrum.shape[:axis], n, *spectrum.shape[axis + 1 :]), spectrum.dtype)
            for start in range(0, k, n):
                places = (np.arange(start, min(start + n, k)) - k // 2) % n
                lines.swapaxes(0, axis)[places] += spectrum.swapaxes(0, axis)[start : start + n]
            transform = fft.rfft if axis == kernel.ndim - 1 else fft.fft
            spectrum = transform(lines, axis=axis, overwrite_x=True, workers=fft_workers(lines.size))
        return spectrum

    @cached_property
    def frequencies(self) -> tuple[Array, ...]:
        """Cycles per pixel along each axis, shaped to broadcast over a spectrum."""
        lines = [*(fft.fftfreq(n) for n in self.shape[:-1]), fft.rfftfreq(self.shape[-1])]
        return np.ix_(*(line.astype(np.float32) for line in lines))

    @cached_property
    def laplacian(self) -> Array:
        """The spectrum of DᵀD, for first differences D."""
        return np.asarray(sum(4 * np.sin(np.pi * f) ** 2 for f in self.frequencies))

    def mean(self, spectrum: Array) -> float:
        """The mean over all frequencies: the diagonal of the operator with this spectrum."""
        total = 2 * spectrum.sum(dtype=float) - sum(spectrum[..., i].sum(dtype=float) for i in self._unpaired)
        return float(total) / self.size

    def dot(self, a: Array, b: Array) -> float:
        """The dot product of two images, from their spectra."""
        total = 2 * np.vdot(a, b).real - sum(np.vdot(a[..., i], b[..., i]).real for i in self._unpaired)
        return float(total) / self.size

    @property
    def _unpaired(self) -> tuple[int, ...]:
        """Columns of a half spectrum that do not also stand for their mirror images."""
        return (0,) if self.shape[-1] % 2 else (0, -1)


def fft_workers(size: int) -> int:
    return cores() if size > THREADED_FFT_SIZE else 1


def power(spectrum: Array) -> Array:
    return spectrum.real**2 + spectrum.imag**2
