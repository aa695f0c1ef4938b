"""Train the correction network of `solvers.patch_network`, with PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from pytorch_optimizer import SOAP
from torch.nn import functional

from vbdeblur.core.arrays import Array
from vbdeblur.solvers.patch.network import CHECK, DILATIONS, NEIGHBOURHOOD, WIDENING, WIDTH
from vbdeblur.training.examples import DEVIATION, ERROR, FRAME, HINTS, RESIDUALS, SIGNED, Example

BATCH = 4
LEARNING_RATE = 0.0025
VARIANCE_LOSS = 0.1  # the weight of the error bars' loss against the mean's
Weights = dict[str, torch.Tensor]


def forward(weights: Weights, maps: torch.Tensor, responses: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """`patch_network.correct`, in a form that PyTorch can differentiate."""

    def convolve(features: torch.Tensor, name: str, dilation: int = 1, side: int = 3) -> torch.Tensor:
        kernel = weights[name].reshape(len(weights[name]), side, side, -1).permute(0, 3, 1, 2)
        features = features.contiguous(memory_format=torch.channels_last)
        return functional.conv2d(features, kernel, padding=dilation * (side // 2), dilation=dilation)

    def read(name: str) -> torch.Tensor:
        return functional.pixel_shuffle(convolve(state, name, side=1), 2)

    sizes = maps[:, [DEVIATION, *HINTS], ::2, ::2]
    unit = functional.avg_pool2d(sizes[:, :1], NEIGHBOURHOOD, 1, NEIGHBOURHOOD // 2, count_include_pad=False)
    units = functional.interpolate(unit, scale_factor=2)
    inputs = functional.pixel_unshuffle(maps[:, SIGNED] / units, 2), (sizes / unit + 0.1).log(), torch.ones_like(unit)
    state = convolve(torch.cat(inputs, 1), "head")
    for block, dilation in enumerate(DILATIONS):
        if block == CHECK:
            early, period = read("early") * units, (responses.shape[-2], 2 * responses.shape[-1] - 2)
            seen = torch.fft.irfft2(torch.fft.rfft2(early, period) * responses)
            left = maps[:, RESIDUALS] - seen[..., : maps.shape[2], : maps.shape[3]]
            state = state + convolve(functional.pixel_unshuffle(left / units, 2), "check")
        signal, gate = convolve(state, f"gate{block}", dilation).chunk(2, 1)
        state = state + convolve(signal * functional.hardtanh(gate), f"mix{block}", side=1)
    widening = read("widening")[:, 0].clamp(*WIDENING)
    return (early + read("late") * units)[:, 0], maps[:, DEVIATION] ** 2 * widening.exp()


def _initial_weights() -> Weights:
    """The untrained network changes nothing."""
    layers = {"head": (WIDTH, 9 * 21, 0.6), "check": (WIDTH, 9 * 8, 0.3)}
    layers |= dict.fromkeys(("early", "late", "widening"), (4, WIDTH, 0.0))
    for block in range(len(DILATIONS)):
        layers |= {f"gate{block}": (2 * WIDTH, 9 * WIDTH, 0.6), f"mix{block}": (WIDTH, WIDTH, 0.6)}
    return {name: (gain / n**0.5 * torch.randn(m, n)).requires_grad_() for name, (m, n, gain) in layers.items()}


def train(
    examples: Sequence[Example], rng: np.random.Generator, steps: int
) -> Iterator[tuple[float, dict[str, Array]]]:
    """Yields the recent gain in dB over the mixture, and the weights, twenty times in all."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    weights, gains = _initial_weights(), []
    optimiser = SOAP(weights.values(), lr=LEARNING_RATE, weight_decay=0.03, precondition_frequency=40)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda s: min((s + 1) / 100, 1 - s / steps))
    for step in range(1, steps + 1):
        crops = [examples[i].crop(rng) for i in rng.integers(len(examples), size=BATCH)]
        maps, responses = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        change, variance = forward(weights, maps, responses)
        error, frame = maps[:, ERROR], maps[:, FRAME]
        squared = frame * (change - error) ** 2
        surprise = torch.log1p(squared.detach() / (60 * variance)) * 61 + frame * variance.log()
        # The logarithm stops a few hard crops from drowning the rest.
        loss = (squared.mean((1, 2)) + 0.5).log().mean() * 1.5 + VARIANCE_LOSS * surprise.mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0, error_if_nonfinite=True)
        optimiser.step()
        schedule.step()
        gains.append(10 * float(((error**2).mean() / squared.detach().mean()).log10()))
        if step % (steps // 20) == 0:
            yield float(np.mean(gains)), {name: w.detach().numpy().T.copy() for name, w in weights.items()}
            gains = []
