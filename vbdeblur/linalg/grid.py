"""A frame inside a larger periodic grid, on which convolution is a product of spectra."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from numpy.typing import DTypeLike
from scipy import fft

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.threads import cores

THREADED_FFT_SIZE = 400_000  # below this, moving the data between cores costs more than it saves
Reach = Sequence[tuple[int, int]]  # pixels before and after the frame, on each axis


class Grid:
    """The grid holds the whole `scene` that the `frame` sees through a kernel of that shape, so nothing wraps round.

    The scene goes on past the frame by the kernel's `reach`, unless another is given. `spare` pixels lie between its
    opposite edges, and each side of the grid is a `multiple`.
    """

    def __init__(
        self, frame: Shape, kernel: Shape, spare: int = 0, multiple: int = 1, reach: Reach | None = None
    ) -> None:
        reach = reach_of(kernel) if reach is None else reach
        sides = list(zip(frame, reach, reach_of(kernel), strict=True))
        least = [n + max(sum(own), own[0] + seen[1], own[1] + seen[0]) + spare for n, own, seen in sides]
        self.shape = tuple(multiple * fft.next_fast_len(-(-n // multiple), True) for n in least)
        self.size, lead = math.prod(self.shape), spare // 2
        self.scene = tuple(slice(lead, lead + n + sum(own)) for n, own, _ in sides)
        self.frame = tuple(slice(lead + own[0], lead + own[0] + n) for n, own, _ in sides)
        self.margins = [(part.start, n - part.stop) for part, n in zip(self.frame, self.shape, strict=True)]

    def forward(self, image: Array, region: Region | None = None) -> Array:
        """The spectrum of an image that fills the grid, or lies in `region` among zeros."""
        workers = fft_workers(self.size)
        if region is None:
            return fft.rfftn(image, workers=workers)
        for axis in reversed(range(image.ndim)):  # one at a time, so that no empty row is transformed
            lines = np.zeros((*image.shape[:axis], *self.shape[axis : axis + 1], *image.shape[axis + 1 :]), image.dtype)
            lines[*(slice(None),) * axis, region[axis]] = image
            transform = fft.rfft if axis == image.ndim - 1 else fft.fft
            image = transform(lines, axis=axis, overwrite_x=True, workers=workers)
        return image

    def inverse(self, spectrum: Array, response: Array | float = 1, region: Region | None = None) -> Array:
        """The image of their product, or its `region`. Transforming in place is a quarter faster than `irfftn`."""
        product, workers = spectrum * response, fft_workers(self.size)
        region = region or (slice(None),) * product.ndim
        for axis in range(product.ndim - 1):
            product = fft.ifft(product, axis=axis, overwrite_x=True, workers=workers)
            product = product[*(slice(None),) * axis, region[axis]]
        return fft.irfft(product, self.shape[-1], workers=workers)[..., region[-1]]

    def filter(self, image: Array, response: Array) -> Array:
        return self.inverse(self.forward(image), response)

    def filter_frame(self, values: Array, response: Array) -> Array:
        """The same for the frame's values, with zeros around."""
        return self.inverse(self.forward(values, self.frame), response, self.frame)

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

    def transfer(self, kernel: Array, dtype: DTypeLike = np.float32) -> Array:
        """The spectrum of a kernel whose origin is index n // 2. One larger than the grid wraps round."""
        spectrum = kernel.astype(dtype)
        for axis in reversed(range(kernel.ndim)):  # one at a time, so that no empty row is transformed
            n, k = self.shape[axis], kernel.shape[axis]
            lines = np.zeros((*spectrum.shape[:axis], n, *spectrum.shape[axis + 1 :]), spectrum.dtype)
            for start in range(0, k, n):
                places = (np.arange(start, min(start + n, k)) - k // 2) % n
                lines.swapaxes(0, axis)[places] += spectrum.swapaxes(0, axis)[start : start + n]
            transform = fft.rfft if axis == kernel.ndim - 1 else fft.fft
            spectrum = transform(lines, axis=axis, overwrite_x=True, workers=fft_workers(lines.size))
        return spectrum

    def lags(self, spectrum: Array, shape: Shape) -> Array:
        """The reverse of `transfer`: a spectrum's image around its origin, as a kernel of that shape."""
        return self.inverse(spectrum)[np.ix_(*(np.arange(n) - n // 2 for n in shape))]

    def gaussian(self, deviation: float) -> Array:
        """The transfer function of a Gaussian blur."""
        return reduce(np.multiply, (np.exp(-2 * (np.float32(np.pi * deviation) * f) ** 2) for f in self.frequencies))

    def delay(self, offset: Array) -> Array:
        """The transfer function of a shift by that many pixels."""
        return reduce(
            np.multiply, (np.exp(-2j * np.pi * by * f) for by, f in zip(offset.tolist(), self.frequencies, strict=True))
        )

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


def reach_of(kernel: Shape) -> list[tuple[int, int]]:
    return [((k - 1) // 2, k // 2) for k in kernel]


def fft_workers(size: int) -> int:
    return cores() if size > THREADED_FFT_SIZE else 1


def power(spectrum: Array) -> Array:
    return spectrum.real**2 + spectrum.imag**2
