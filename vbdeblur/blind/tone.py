"""Whether a picture was blurred in its stored values, or in the light that the sRGB curve turns them back into."""

from __future__ import annotations

from vbdeblur.blind import kernels
from vbdeblur.blind.evidence import KernelEvidence
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.core.arrays import Array
from vbdeblur.model.source import Source

SIDE, SMALLEST_SIDE = 193, 96
WIDEST = 14  # pixels of blur: at a finer scale, noise hides the difference
CLEARLY = 0.5


def adds_in_light(source: Source, kernel: Array) -> bool:
    """Whether the data clearly show that `kernel` acted under the sRGB curve."""
    if min(source.shape) < SMALLEST_SIDE or kernels.extent(kernel) < 3:
        return False
    kernel, scale = kernels.at_most(kernel, max(WIDEST, kernels.extent(kernel) * SMALLEST_SIDE / min(source.shape)))
    return light_score(Pyramid(source), kernel, scale) > CLEARLY


def light_score(pyramid: Pyramid, kernel: Array, scale: float) -> float:
    """How much more the kernel gains over no blur in light than in stored values, in units of chance.

    Under the wrong curve the blur is no convolution, which fills in the zeros of its spectrum.
    """

    def gain(linear: bool) -> float:
        evidence = KernelEvidence([pyramid.crop(scale, max(SIDE, 5 * max(kernel.shape)), linear)])
        return float((evidence.nats(kernel)[0] - evidence.unblurred[0]).sum()) / evidence.unit

    return gain(True) - gain(False)
