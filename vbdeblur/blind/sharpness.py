"""Where a picture holds detail that a kernel would have erased. Undoing that kernel there would make it ring."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vbdeblur.blind import kernels
from vbdeblur.blind.frame import Frame, resampled, smooth
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.linalg.grid import Grid, power

EXTENT = 12  # pixels that the kernel spans at the scale where this is judged
MOST_PIXELS = 1_000_000
ERASED = 0.01  # of |H|²
PLAINLY, FAINTLY = 0.2, 0.03
STANDS_OUT = 5
NOISE_MARGIN = 4  # compression is noisier at edges than in the plain areas that give the noise


@dataclass(frozen=True)
class Sharpness:
    """Maps of a whole frame, at a reduced size."""

    detail: Array  # the root mean square of the gradients, above the noise
    sharp: Array

    @classmethod
    def under(cls, kernel: Array, frame: Frame, least: float = PLAINLY, is_sure: bool = False) -> Sharpness:
        """A place is sharp if it has `least` of the erased detail that a sharp scene would have.

        If the kernel `is_sure` to hold for much of the frame, a place must also stand out from that part. Print has
        more fine detail than other scenes, and keeps some of it.
        """
        scale = min(1, EXTENT / kernels.extent(kernel), (MOST_PIXELS / np.prod(frame.shape)) ** 0.5)
        scale = max(scale, 24 / min(frame.shape))
        crop, kernel = frame.crop(scale, max(frame.shape), False), kernels.enlarge(kernel, scale)
        crop = crop.with_lights() if least < PLAINLY else crop
        gradients, usable = crop.gradients(), crop.usable[:-1, :-1]
        grid = Grid(usable.shape, kernel.shape)
        spectra, passed = [grid.forward(grid.embed(part)) for part in gradients], power(grid.transfer(kernel))
        natural = (grid.laplacian + 0.01) ** -0.3 * np.exp(-0.3 * grid.laplacian)  # a sharp scene's gradients

        def energy(band: Array) -> Array:
            parts = (grid.inverse(spectrum, band)[grid.frame] ** 2 for spectrum in spectra)
            return smooth(np.asarray(sum(parts)), 7).clip(0)

        # Softened, so that each band's filter is short and an edge shows only where it is.
        nearby = ndimage.uniform_filter(passed, [n // 64 | 1 for n in grid.shape], mode=("wrap", "mirror"))
        stop = np.exp(-0.2 * grid.laplacian) / (1 + nearby / ERASED)
        kept, erased = energy(passed), energy(stop)
        noise = float(np.quantile(erased[usable], 0.25)) if usable.any() else 0.0
        expected = kept * (grid.mean(stop**2 * natural) / grid.mean(passed**3 * natural))
        ratio = (erased - NOISE_MARGIN * noise) / (expected + 1e-20)
        if is_sure:
            least = max(least, STANDS_OUT * float(np.quantile(ratio[kept >= np.quantile(kept, 0.7)], 0.3)))
        sharp = (ratio > least) & usable & (grid.mean(stop**2) > 0.003)
        return cls(np.sqrt(kept.clip(max=np.quantile(kept, 0.98))) * usable, sharp)

    @property
    def share(self) -> float:
        """Of the frame's detail that is sharp."""
        return float(self.detail[self.sharp].sum() / (self.detail.sum() or 1))

    def enlarged(self, shape: Shape) -> Array:
        """The sharp places and their fringes."""
        return resampled(ndimage.maximum_filter(self.sharp, 5).astype(np.float32), shape) > 0.5

    def blurred_box(self, shape: Shape) -> Region | None:
        """The rows and columns of the blurred part that has most detail, in a frame of this shape."""
        width = min(self.sharp.shape) // 16
        blurred = smooth(self.detail * np.where(self.sharp, -2, 1), width) > 0.6 * self.detail.mean()
        labels, count = ndimage.label(blurred)
        if not count:
            return None
        box = ndimage.find_objects(labels)[int(np.bincount(labels.ravel(), self.detail.ravel())[1:].argmax())]
        if min(span.stop - span.start for span in box) < 2 * width:
            return None
        factors = np.divide(shape, self.sharp.shape).tolist()
        return tuple(
            slice(max(0, round((span.start - width) * factor)), min(n, round((span.stop + width) * factor)))
            for span, factor, n in zip(box, factors, shape, strict=True)
        )
