"""One stage of `solvers.unrolled.stages`: a small U-Net on cells, with a state that it hands to the next stage."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from vbdeblur.solvers.unrolled.conditioning import BLOCK, CHANNELS, CONTEXT, SIZES
from vbdeblur.solvers.unrolled.network import CELL, WIDTH

MIDDLE, COARSE = 64, 96  # channels, at each halving of the grid
PIXELS = CELL**2
IMAGES = 4  # that a stage sees, without a guide
CONDITIONS = 16  # channels for the local conditioning and the context
LARGEST = 4.0  # of any feature, which 8 bits must hold
MOST_POWER = 1e12  # its square must not overflow
LOG_VARIANCES = (-10.0, 6.0)  # in local units


class EightBits(nn.Module):
    """Rounds to 8 bits while training, so that the network learns to bear it."""

    def __init__(self, largest: float = LARGEST) -> None:
        super().__init__()
        self.largest = largest

    def forward(self, features: Tensor) -> Tensor:
        features, step = features.clamp(-self.largest, self.largest), self.largest / 128
        return features + ((features / step).round() * step - features).detach() if self.training else features


def convolution(inputs: int, outputs: int, side: int, stride: int = 1, largest: float = LARGEST) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, stride, (side - stride) // 2), EightBits(largest))


class Gated(nn.Module):
    """A product of two filters, so that what one sees can steer the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.signal, self.gate = convolution(width, width, 3), convolution(width, width, 3, largest=1)
        self.mix, self.rounded = convolution(width, width, 1), EightBits()

    def forward(self, features: Tensor) -> Tensor:
        return self.rounded(features + self.mix(self.rounded(self.signal(features) * self.gate(features))))


class Coarser(nn.Module):
    """The ways to a grid of half the size, and back."""

    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.down, self.up = convolution(width, inner_width, 2, 2), convolution(inner_width, 4 * width, 1)
        self.rounded = EightBits()

    def forward(self, features: Tensor, inner: Tensor) -> Tensor:
        """The features, with what was made of them on that grid."""
        count, width, rows, columns = features.shape
        # A pixel shuffle, spelt so that it moves whole runs of channels.
        pairs = self.up(inner).permute(0, 2, 3, 1).reshape(count, rows // 2, columns // 2, 2, 2 * width).transpose(2, 3)
        return self.rounded(features + pairs.reshape(count, rows, columns, width).permute(0, 3, 1, 2))


class StageNetwork(nn.Module):
    """Channels are last, in and out. It works in units of the local contrast, so the image's own don't matter.

    One that is `guided` restores a chroma, and has luma's detail as a fifth image. Untrained, it changes nothing.
    """

    def __init__(self, guided: bool) -> None:
        super().__init__()
        self.guided, self.rounded = guided, EightBits()
        self.head, self.conditioning = (
            convolution((IMAGES + 2 * guided) * PIXELS, WIDTH, 3),
            convolution(CONDITIONS, MIDDLE, 1),
        )
        self.context = nn.Sequential(nn.Linear(CONTEXT, MIDDLE), nn.ReLU(), nn.Linear(MIDDLE, CONDITIONS - CHANNELS))
        self.to_middle, self.to_coarse = Coarser(WIDTH, MIDDLE), Coarser(MIDDLE, COARSE)
        self.fine, self.middle, self.coarse = Gated(WIDTH), Gated(MIDDLE), nn.Sequential(Gated(COARSE), Gated(COARSE))
        self.change, self.log_variance = nn.Linear(WIDTH, PIXELS, bias=False), nn.Linear(WIDTH, PIXELS)
        for layer in (self.change, self.log_variance):
            nn.init.zeros_(layer.weight)

    def forward(
        self, state: Tensor, images: Tensor, conditioning: Tensor, context: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        seen, noise = images[..., : IMAGES * PIXELS], conditioning[..., :1]
        unit = _contrast(seen, noise)
        inputs = _scaled(seen, unit.reciprocal())
        if self.guided:
            inputs = torch.cat([inputs, *_borrowed(inputs[..., :PIXELS], images[..., -PIXELS:], noise)], 3)
        everywhere = self.context(context)[:, None, None].expand(*conditioning.shape[:3], -1)
        conditions = torch.cat(
            [torch.log(conditioning[..., :SIZES] / unit + 0.01) / 2 + 1, conditioning[..., SIZES:], everywhere], 3
        )
        is_halved = self.training and images.is_cuda  # many CPUs only emulate bfloat16
        precision = torch.bfloat16 if is_halved else torch.float32
        with torch.autocast(images.device.type, torch.bfloat16, is_halved):
            parts = state, self.rounded(inputs), self.rounded(conditions)
            state = self._body(*(part.permute(0, 3, 1, 2).to(precision) for part in parts))
        state = state.permute(0, 2, 3, 1).float()
        variance = self.log_variance(state).clamp(*LOG_VARIANCES).exp()
        return state, _scaled(self.change(state), 0.5 * unit), _scaled(variance, unit * unit)

    def _body(self, state: Tensor, inputs: Tensor, conditions: Tensor) -> Tensor:
        fine = self.rounded(state + self.head(inputs))
        middle = self.rounded(self.to_middle.down(fine) + self.conditioning(conditions))
        middle = self.middle(self.to_coarse(middle, self.coarse(self.to_coarse.down(middle))))
        return self.fine(self.to_middle(fine, middle))


def _in_blocks(cells: Tensor) -> Tensor:
    """(count, rows of blocks, 2, columns of blocks, the channels of 2 cells)"""
    count, rows, columns, width = cells.shape
    return cells.reshape(count, rows // 2, 2, columns // 2, 2 * width)


def _scaled(cells: Tensor, factors: Tensor) -> Tensor:
    """By a factor for each block."""
    return (_in_blocks(cells) * factors[:, :, None]).reshape(cells.shape)


def _block_sums(cells: Tensor) -> Tensor:
    return _in_blocks(cells).sum(4, keepdim=True).sum(2)


def _around(blocks: Tensor) -> Tensor:
    """A smooth average over 5 × 5 blocks, of one channel."""
    plane = blocks[:, None, ..., 0]
    for _ in range(2):
        plane = functional.avg_pool2d(plane, 3, 1, 1, count_include_pad=False)
    return plane[:, 0, ..., None]


def _contrast(images: Tensor, least: Tensor) -> Tensor:
    """Per block. Fourth powers let a lone highlight count for enough to stay within `LARGEST`."""
    power = (_block_sums(images * images) / (2 * BLOCK**2) + least * least).clamp(max=MOST_POWER)
    return _around(power * power).sqrt().sqrt()


def _borrowed(detail: Tensor, luma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Luma's detail in its own units, and the chroma's detail that a local regression on it predicts."""
    luma = _scaled(luma, 1 / _contrast(luma, noise))
    shared, power = (_around(_block_sums(luma * other)) for other in (detail, luma))
    return luma, _scaled(luma, shared / (power + 0.2))
