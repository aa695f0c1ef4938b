"""The grid that the data inform. Under a wide blur it is coarser than the image's, and the prior sees more on it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.threads import cores
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import Spectra
from vbdeblur.model.wiener import Wiener

PERIOD = 16  # pixels. It holds a whole number of coarse ones, so every tile has its samples in the same places.
COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)  # of coarse pixels in a period
HEADROOM = 2.0  # the prior finds edges this many times finer than the data show
NEGLIGIBLE = 0.02  # of the Wiener filter's error: what it may recover from the frequencies that count as unseen
OPEN = 0.05  # of |H|²: stripes would show through this much, however faint the rest of the scene is there
FEWEST = 24  # coarse pixels on a side


@dataclass(frozen=True)
class Coarsening:
    count: int  # one of COUNTS

    @classmethod
    def suiting(cls, data: Likelihood, headroom: float = HEADROOM) -> Coarsening:
        if not data.operator.coarsens:
            return cls(PERIOD)
        model = Wiener.of(data.operator, data.spectra)
        recovered = model.scene - model.error
        band = np.maximum(*(abs(f) for f in model.grid.frequencies))
        headroom *= 1 if data.guide is None else 2  # luma shows a chroma where its edges are

        def suffices(count: int) -> bool:
            if model.mtf2[band > count / PERIOD / 2].max(initial=0) > OPEN:
                return False
            unseen = model.grid.mean(recovered * (band > count / PERIOD / 2 / headroom))
            return unseen < NEGLIGIBLE * model.variance and min(data.values.shape) * count >= FEWEST * PERIOD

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
            data.operator.coarsened(self.ratio, values.shape),
            self._spectra(data.spectra),
            data.noise_known,
            tuple(start * self.count // PERIOD for start in data.origin),
            guide=None if data.guide is None else self.shrink(data.guide),
            saturated=None if data.saturated is None else self.average(data.saturated) ** 2,
            levels=data.levels,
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

    def _spectra(self, spectra: Spectra) -> Spectra:
        """Powers shrink with the number of pixels, and each frequency's L grows as much."""
        area = self.ratio**2
        return replace(
            spectra,
            amplitude=spectra.amplitude * area ** (spectra.slope - 1),
            rolloff=spectra.rolloff / area,
            plateau=spectra.plateau * area,
            psf_error=replace(
                spectra.psf_error, knee=spectra.psf_error.knee * area, decay=spectra.psf_error.decay / area
            ),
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
