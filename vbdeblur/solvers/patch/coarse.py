"""The grid that the data inform. Under a wide blur it is coarser than the image's, and the prior sees more on it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.threads import cores
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import Spectra
from vbdeblur.solvers.patch.stationary import Stationary

PERIOD = 16  # pixels. It holds a whole number of coarse ones, so every tile has its samples in the same places.
COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)  # of coarse pixels in a period
HEADROOM = 2.0  # the prior finds edges this many times finer than the data show
NEGLIGIBLE = 0.02  # of the Wiener filter's error: what it may recover from the frequencies that count as unseen
OPEN = 0.05  # of |H|²: stripes would show through this much, however faint the rest of the scene is there
FEWEST = 24  # coarse pixels on a side
LOBES = 6  # of the filter that resamples the kernel


@dataclass(frozen=True)
class Coarsening:
    count: int  # one of COUNTS

    @classmethod
    def suiting(cls, data: Likelihood, headroom: float = HEADROOM) -> Coarsening:
        model = Stationary.of(data)
        recovered = model.scene - model.error
        band = np.maximum(*(abs(f) for f in model.grid.frequencies))
        headroom *= 1 if data.guide is None else 2  # luma shows a chroma where its edges are

        def suffices(count: int) -> bool:
            if model.passed[band > count / PERIOD / 2].max(initial=0) > OPEN:
                return False
            unseen = model.grid.mean(recovered * (band > count / PERIOD / 2 / headroom))
            return unseen < NEGLIGIBLE * model.mean_error and min(data.values.shape) * count >= FEWEST * PERIOD

        return cls(next(filter(suffices, COUNTS), PERIOD))

    @property
    def ratio(self) -> float:
        return PERIOD / self.count

    def of(self, data: Likelihood) -> Likelihood:
        """The same data on the coarse grid."""
        if self.count == PERIOD:
            return data
        values = self.shrink(data.values)
        weights = np.ones_like(values)
        if not data.uniform:  # a lone missing pixel is guessed well enough under so wide a blur
            weights = (self.average(data.weights > 0) > 0.7) / self.average(1 / data.weights.clip(0.1))
        return Likelihood(
            values,
            weights,
            self._kernel(data.kernel),
            self._spectra(data.spectra),
            data.noise_known,
            tuple(start * self.count // PERIOD for start in data.origin),
            guide=None if data.guide is None else self.shrink(data.guide),
            bounded=None if data.bounded is None else self.average(data.bounded) ** 2,
            shades=data.shades,
        )

    def shrink(self, image: Array) -> Array:
        return _resample(image, PERIOD, self.count, "odd")[*map(slice, self._coarse(image.shape))]

    def enlarge(self, image: Array, shape: Shape) -> Array:
        return _resample(image, self.count, PERIOD, "even")[*map(slice, shape)]

    def average(self, image: Array) -> Array:
        """Over each coarse pixel."""
        return _local(image, self._coarse(image.shape), self.ratio, "BOX")

    def interpolate(self, image: Array, shape: Shape) -> Array:
        """As `enlarge`, but never overshooting."""
        return _local(image, shape, 1 / self.ratio, "BILINEAR")

    def _coarse(self, shape: Shape) -> Shape:
        return tuple(-(-n * self.count // PERIOD) for n in shape)

    def _kernel(self, kernel: Array) -> Array:
        def shares(size: int) -> Array:
            reach = int(size / 2 / self.ratio) + LOBES // 2 + 1
            offsets = np.arange(-reach, reach + 1)[:, None] - (np.arange(size) - size // 2) / self.ratio
            weights = np.sinc(offsets) * np.sinc(offsets.clip(-LOBES, LOBES) / LOBES) ** 2
            return weights / weights.sum(0)

        return shares(kernel.shape[0]) @ kernel @ shares(kernel.shape[1]).T

    def _spectra(self, spectra: Spectra) -> Spectra:
        """Powers shrink with the number of pixels, and each frequency's L grows as much."""
        area = self.ratio**2
        return replace(
            spectra,
            amplitude=spectra.amplitude * area ** (spectra.slope - 1),
            rolloff=spectra.rolloff / area,
            plateau=spectra.plateau * area,
            psf_knee=spectra.psf_knee * area,
            psf_decay=spectra.psf_decay / area,
            smeared=0.0,
            white=float(spectra.random(np.array(0.5 / area))) / area,  # at about where the data give out
            quantisation=0.0,
        )


def _resample(image: Array, old: int, new: int, reflection: str) -> Array:
    """From `old` to `new` pixels a period, by cutting or padding the cosine transform. The end is left padded."""
    if old == new:
        return image
    periods = [fft.next_fast_len(-(-n // old) + 4, True) for n in image.shape]
    padding = [(2 * old, (p - 2) * old - n) for p, n in zip(periods, image.shape, strict=True)]
    padded = np.pad(image, padding, "reflect" if reflection == "odd" else "symmetric", reflect_type=reflection)  # type: ignore[call-overload]
    spectrum = fft.dctn(padded, norm="forward", workers=cores())
    return fft.idctn(spectrum, s=[p * new for p in periods], norm="forward", workers=cores())[2 * new :, 2 * new :]


def _local(image: Array, shape: Shape, step: float, method: str) -> Array:
    from PIL import Image

    if step == 1:
        return image
    padded = Image.fromarray(np.pad(image.astype(np.float32), (0, PERIOD), "edge"))
    return np.asarray(
        padded.resize(list(shape[::-1]), Image.Resampling[method], (0, 0, step * shape[1], step * shape[0]))
    )
