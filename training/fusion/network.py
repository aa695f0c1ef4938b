"""One U-Net weighs fixed filters of the picture and its restoration, and a smaller one mends that estimate.

Each image enters over its local contrast, and each change leaves times it, so the result scales with the picture.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as fn

WIDTHS = 32, 64, 96, 96  # channels at a half, a quarter, an eighth and a sixteenth of the picture's size
LUMA = 0.299, 0.587, 0.114
TAPS = 15
BANDS = 0.03, 0.06, 0.1, 0.15, 0.21, 0.3, 0.45  # cycles a pixel, at the peaks of the round filters
ORIENTED = (0.05, 2), (0.11, 2), (0.22, 2), (0.13, 4)  # a peak, and the harmonic of the angle
FILTERS = len(BANDS) + 2 * len(ORIENTED)
FLOOR = 0.002  # of white: contrast below this is rounding
IN_LIGHT = 4  # of the rings are applied to the picture's light too, since that is what a lens blurs
HEADS = [1, 1, FILTERS, FILTERS, IN_LIGHT + 1, 4, 1, 3]  # planes in each of the first U-Net's outputs
TINY = 1.1e-8  # the exporter drops any smaller term as if it were 0


def _bank() -> Tensor:
    """Even filters that pass no mean: rings of frequency, then rings that vary as a cosine and a sine of the angle."""
    down, across = np.meshgrid(*[np.fft.fftfreq(128)] * 2, indexing="ij")
    radius, angle = np.hypot(down, across), np.arctan2(down, across)
    rings = [np.interp(radius, (0, *BANDS), (0, *peak)) for peak in np.eye(len(BANDS))]
    for peak, harmonic in ORIENTED:
        ring = np.exp(-2 * np.log(radius.clip(1e-9) / peak) ** 2)
        rings += [ring * np.cos(harmonic * angle), ring * np.sin(harmonic * angle)]
    line = np.arange(TAPS) - TAPS // 2
    window = np.cos(np.pi / 2 * (np.hypot(line[:, None], line) / (TAPS / 2 + 1.5)).clip(0, 1))
    taps = np.fft.ifft2(rings).real[:, line[:, None], line] * window
    taps -= window * taps.sum((1, 2), keepdims=True) / window.sum()
    taps /= abs(np.fft.fft2(taps, (64, 64))).max((1, 2), keepdims=True)
    return torch.tensor(taps[:, None], dtype=torch.float32)


def _soft(planes: Tensor) -> Tensor:
    """Blurred by a binomial filter of 3 taps."""
    count, taps = planes.shape[1], planes.new_tensor([0.25, 0.5, 0.25])
    return fn.conv2d(fn.pad(planes, [1] * 4, "replicate"), taps.outer(taps).repeat(count, 1, 1, 1), groups=count)


def _cells(planes: Tensor, side: int = 4) -> Tensor:
    return _soft(fn.avg_pool2d(planes, side))


def _power(planes: Tensor) -> Tensor:
    return _cells(planes * planes)  # onnxruntime's squares are slow


def _up(planes: Tensor, factor: int = 4) -> Tensor:
    return fn.interpolate(planes, scale_factor=factor, mode="bilinear")


def _level(energy: Tensor, reference: Tensor | float) -> Tensor:
    return 0.3 * ((energy + TINY) / reference).log() + 0.5


def _bounded(values: Tensor) -> Tensor:
    return 4 * (values / 4).tanh()


def _features(clues: Tensor) -> Tensor:
    """Of about unit size, from a row of `vbdeblur.blind.fusion.Clues` for each image."""
    score, is_partial, shape = clues[..., None, None].split(1, 1)
    score, shape = score.clip(0, 20), shape.clip(0, 1)
    return torch.cat(
        [score / 4 - 1, 1.5 * (score / 2).tanh(), score.log1p() - 1, 2 * is_partial, shape, 2 * (-50 * shape).exp()], 1
    )


def _zeroed(layer: Conv) -> Conv:
    for values in layer.parameters():
        nn.init.zeros_(values)
    return layer


class Conv(nn.Conv2d):
    """It works in the precision of its input."""

    def forward(self, state: Tensor) -> Tensor:
        assert self.bias is not None
        return self._conv_forward(state, self.weight.to(state.dtype), self.bias.to(state.dtype))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Conv(width, width, 3, padding=1), _zeroed(Conv(width, width, 3, padding=1))
        nn.init.kaiming_normal_(self.first.weight, nonlinearity="linear")

    def forward(self, state: Tensor) -> Tensor:
        return state + self.second(fn.silu(2 * self.first(state)))


class FusionNetwork(nn.Module):
    """Images have channels first and white at 1, and their sides are multiples of 16."""

    bank: Tensor
    luma: Tensor
    precision = torch.float32  # of the hidden layers. The images themselves always need this much.

    def __init__(self) -> None:
        super().__init__()
        half, quarter, _, last = WIDTHS
        self.register_buffer("bank", _bank())
        self.register_buffer("luma", torch.tensor(LUMA).view(1, 3, 1, 1))
        self.stem = Conv(12, half, 3, padding=1)
        self.hints = Conv(3 * len(BANDS) + 4 * len(ORIENTED) + 9, quarter, 1)
        self.told, self.to_hints, self.to_heads = (
            Conv(6, quarter, 1),
            *(_zeroed(Conv(quarter, quarter, 1)) for _ in "ab"),
        )
        self.down = nn.ModuleList(Conv(a, b, 2, 2) for a, b in pairwise(WIDTHS))
        self.encode = nn.ModuleList(map(Residual, WIDTHS[1:]))
        self.context = nn.Sequential(
            Conv(last, last, 1),
            nn.SiLU(),
            nn.AvgPool2d(9, 1, 4, count_include_pad=False),
            Conv(last, last, 1),
        )
        self.up = nn.ModuleList(Conv(b, a, 1) for a, b in pairwise(WIDTHS[1:]))
        self.decode = nn.ModuleList(map(Residual, WIDTHS[1:]))
        self.weigh = _zeroed(Conv(quarter, sum(HEADS), 1))
        self.look, self.lift = Conv(8, half, 3, padding=1), Conv(quarter, half, 1)
        self.fine, self.sink, self.middle = Residual(half), Conv(half, quarter, 2, 2), Residual(quarter)
        self.rise, self.finest = Conv(quarter, 4 * half, 1), Residual(half)
        self.mend = _zeroed(Conv(half, 4 * 4, 3, padding=1))

    def forward(self, picture: Tensor, restored: Tensor, misfit: Tensor, clues: Tensor) -> tuple[Tensor, ...]:
        """The mean, its variance, the weight of the restoration, and the picture's own blur in cells of 4 pixels.

        `misfit` is the luma of the picture less the re-blurred restoration, that restoration's standard deviation,
        and the spread of its kernel in pixels. The blur is the matrix square root of its covariance, see `fitting`.
        """
        seen, change = ((each * self.luma).sum(1, keepdim=True) for each in (picture, restored - picture))
        residual, deviation, spread = misfit.split(1, 1)
        of_seen, of_change = (
            self._entering(fn.conv2d(fn.pad(each, [TAPS // 2] * 4, "replicate"), self.bank)) for each in (seen, change)
        )
        shading = _up(_cells(seen))
        detail, tint = seen - shading, picture - seen
        tint_detail, tint_change = tint - _up(_cells(tint)), restored - picture - change
        own, moved = _power(detail), _power(change)
        energy = _soft(own + 0.3 * moved) + FLOOR**2
        contrast = _up(energy.sqrt())
        tints = [_cells((each * each).mean(1, keepdim=True)) for each in (tint_detail, tint_change)]
        others = [moved, _power(residual), _power(deviation), *tints, _cells(change * detail).abs()]
        hints = [self._spectrum(of_seen, energy), self._spectrum(of_seen + of_change, energy)]
        hints += [_level(torch.cat(others, 1), energy), _level(energy, 0.01), 4 * fn.avg_pool2d(seen, 4).clip(0, 1) - 2]
        rings, moved_rings = of_seen[:, : len(BANDS)], of_change[:, : len(BANDS)]
        hints += [
            fn.avg_pool2d(spread, 4).log1p(),
            2 * _cells(rings * moved_rings) / (_power(rings) + _power(moved_rings) + TINY),
        ]
        images = _bounded(torch.cat([detail, change, 3 * residual], 1) / contrast)
        stem = self.stem(self._entering(fn.pixel_unshuffle(images, 2)))
        told = fn.silu(3 * self.told(_features(clues).to(stem.dtype)))
        state = self.down[0](fn.silu(2 * stem)) + self.hints(self._entering(torch.cat(hints, 1)))
        state = self._analysed(state + self.to_hints(told)) * (1 + self.to_heads(told))

        gate, broad, on_seen, on_change, on_light, *heads = self.weigh(state).split(HEADS, 1)
        gate, broad, colours, tint_variance, blur = (each.float().contiguous() for each in (gate, broad, *heads))
        trust = (2 * _up(gate)).sigmoid()
        gate = (1.2 * trust - 0.1).clip(0, 1)  # so that it can reach both ends
        weights = torch.cat([on_seen, 0.5 * on_change, on_light], 1)
        filtered = torch.cat([of_seen, of_change, self._entering(self._in_light(seen, shading, rings, own))], 1)
        first = gate * change + 0.3 * _up(broad) * detail + (_up(weights) * filtered).sum(1, keepdim=True)

        images = _bounded(torch.cat([detail + first, first], 1) / contrast)
        fine = self.fine(stem + self.look(self._entering(fn.pixel_unshuffle(images, 2))) + _up(self.lift(state), 2))
        fine = self.finest(fine + fn.pixel_shuffle(self.rise(self.middle(state + self.sink(fine))), 2))
        added, on_first, on_restored, log_variance = fn.pixel_shuffle(self.mend(fine).float().contiguous(), 2).split(
            1, 1
        )
        luma = first + 0.3 * (added * contrast + on_first * first + on_restored * change)

        # Colour is only ever mixed from the two images' own, or follows luma as it does nearby, so none is made up.
        slope = _up(_soft(_cells(tint_detail * detail)) / (_soft(own) + 4 * FLOOR**2))
        on_tint, on_detail, on_noise, on_slope = _up(colours).split(1, 1)
        share = (gate + 0.3 * on_tint).clip(0, 1)
        mixed = tint + share * tint_change
        colour = share * tint_change + 0.3 * (on_detail * tint_detail + on_noise * (mixed - _soft(_soft(mixed))))
        colour = colour + (0.5 + 0.3 * on_slope) * slope * (luma - share * change)

        scale = _up((_soft(_power(tint_detail) + 0.3 * _power(tint_change)) + 0.01 * energy).sqrt())
        of_luma = (1 + 0.7 * slope) * ((log_variance - 0.5).exp() * contrast)
        of_tint = (_up(tint_variance) - 1).exp() * scale
        return picture + luma + colour, of_luma * of_luma + of_tint * of_tint, trust, blur

    def _entering(self, planes: Tensor) -> Tensor:
        """As the hidden layers train fastest."""
        return planes.to(self.precision, memory_format=torch.channels_last) if self.training else planes

    def _spectrum(self, filtered: Tensor, energy: Tensor) -> Tensor:
        """Each ring's energy, and how each oriented filter goes with the rings around its peak."""
        rings, oriented = filtered.split([len(BANDS), 2 * len(ORIENTED)], 1)
        near = [
            min(range(len(BANDS)), key=lambda index: abs(BANDS[index] - peak)) for peak, _ in ORIENTED for _ in "cs"
        ]
        energies = _power(rings)
        leaning = _cells(oriented * rings[:, near]) / (energies[:, near] + _power(oriented) + TINY)
        return torch.cat([_level(energies, 0.1 * energy), 3 * leaning], 1)

    def _in_light(self, seen: Tensor, shading: Tensor, rings: Tensor, own: Tensor) -> Tensor:
        """What filters of the squared values add to those of the values, and the glow that blur gives near edges."""
        level = seen.clip(0, 1)
        squares = fn.conv2d(fn.pad(level * level, [TAPS // 2] * 4, "replicate"), self.bank[:IN_LIGHT])
        slope = level + shading.clip(0, 1) + 0.1
        glow = _up(_soft(own)).clip(0.0, 0.1)
        return 3 * torch.cat([squares - (slope - 0.1) * rings[:, :IN_LIGHT].clip(-1, 1), glow], 1) / slope

    def _analysed(self, state: Tensor) -> Tensor:
        quarter = self.encode[0](state)
        eighth = self.encode[1](self.down[1](quarter))
        last = self.encode[2](self.down[2](eighth))
        last = self.decode[2](last + self.context(last))
        eighth = self.decode[1](eighth + _up(self.up[1](last), 2))
        return self.decode[0](quarter + _up(self.up[0](eighth), 2))
