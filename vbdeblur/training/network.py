"""The network that `solvers.patch.network` runs: one round of it is a small U-Net on cells, with a state."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from vbdeblur.solvers.patch.cells import FIXED, MOVING
from vbdeblur.solvers.patch.network import WIDTH

WIDTHS = (WIDTH, 64, 96)  # at each halving of the grid
LARGEST = 8.0  # inputs and the state are clamped, so that 8 bits hold them finely
WIDENING = (-5.0, 7.0)  # limits on the logarithm of the variance, in the draft's units


class Gated(nn.Module):
    """A product of two filters, so that what one sees can steer the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.signal, self.gate = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.mix = nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.mix(self.signal(features) * nn.functional.hardtanh(self.gate(features)))


class Coarser(nn.Module):
    """Adds what `inner` makes of the features on a grid of half the size."""

    def __init__(self, width: int, inner_width: int, inner: nn.Module) -> None:
        super().__init__()
        self.down, self.inner = nn.Conv2d(width, inner_width, 2, 2), inner
        self.up = nn.Conv2d(inner_width, 4 * width, 1)

    def forward(self, features: Tensor) -> Tensor:
        count, width, rows, columns = features.shape
        # A pixel shuffle, spelt so that it moves whole runs of channels.
        cells = self.up(self.inner(self.down(features))).permute(0, 2, 3, 1)
        pairs = cells.reshape(count, rows // 2, columns // 2, 2, 2 * width).transpose(2, 3)
        return features + pairs.reshape(count, rows, columns, width).permute(0, 3, 1, 2)


class Round(nn.Module):
    """Channels are last, in and out. Untrained, it changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.head = nn.Conv2d(MOVING + FIXED, fine, 3, padding=1)
        inner = nn.Sequential(Coarser(middle, coarse, Gated(coarse)), Gated(middle))
        self.body = nn.Sequential(Gated(fine), Coarser(fine, middle, inner), Gated(fine))
        self.change, self.widening = (nn.Linear(fine, 4, bias=biased) for biased in (False, True))
        for layer in (self.change, self.widening):
            nn.init.zeros_(layer.weight)

    def forward(self, state: Tensor, moving: Tensor, fixed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs = torch.cat([moving, fixed], 3).clamp(-LARGEST, LARGEST).permute(0, 3, 1, 2)
        state = self.body(state.permute(0, 3, 1, 2) + self.head(inputs))
        state = state.clamp(-LARGEST, LARGEST).permute(0, 2, 3, 1)
        return state, self.change(state), self.widening(state).clamp(*WIDENING)
