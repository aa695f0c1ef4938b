"""An example is met several times, in different mirror images, or the network would learn it by heart."""

from __future__ import annotations

import torch
from torch import Tensor

from training.examples import Example, Transfers, Truth
from vbdeblur.solvers.unrolled.conditioning import NUMBERS, TAPS
from vbdeblur.solvers.unrolled.stages import Problem


def turned(example: Example, down: bool, across: bool, diagonally: bool) -> Example:
    """A batch on a square grid, mirrored in those ways."""
    problem, transfers, target = example
    axes = [axis for axis, wanted in ((-2, down), (-1, across)) if wanted]

    def image(planes: Tensor) -> Tensor:
        return planes.flip(axes).mT if diagonally else planes.flip(axes)

    def spectrum(halves: Tensor) -> Tensor:
        kernels = torch.fft.irfft2(halves).roll((-down, -across), (-2, -1))  # so that the origin stays at index 0
        return torch.fft.rfft2(image(kernels))

    taps = image(problem.context[:, NUMBERS:].unflatten(1, (2 * TAPS + 1, -1)))
    others = {
        "conditioning": image(problem.conditioning.movedim(3, 1)).movedim(1, 3),
        "context": torch.cat([problem.context[:, :NUMBERS], taps.flatten(1)], 1),
    }
    images = {name: image(planes) for name, planes in problem._asdict().items() if name not in others}
    steps = spectrum(transfers.steps.double()).real.float()  # they span more than float32's precision
    return Problem(**images, **others), Transfers(spectrum(transfers.blur), steps), Truth(*map(image, target))
