"""Train the correction network of `solvers.patch_network`, with PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft
from torch.nn import functional

from vbdeblur.arrays import Array
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.settings import Settings
from vbdeblur.solvers import patch
from vbdeblur.solvers.patch_network import DILATIONS, LEAST_DEVIATION, WIDTH

CROP, REACH, BATCH = 80, 40, 6  # REACH is how far a correction is felt in the residuals
PERIOD = (CROP + REACH,) * 2
VARIANCE_LOSS = 0.15  # the weight of the error bars' loss against the mean's


@dataclass(frozen=True)
class Example:
    maps: Array  # detail, 2 residuals, deviation, 3 hints, the error and the frame, over the draft's RMS error
    responses: Array  # as kernels

    @classmethod
    def of(cls, data: Likelihood, truth: Array) -> Example:
        grid, mean, draft = patch.estimate([data], Settings()).draft(data)
        error = truth - mean[grid.frame]
        maps = np.stack([draft.detail, *draft.residuals, draft.deviation, *draft.hints, grid.embed(error)])
        maps = np.concatenate([maps / np.sqrt(np.mean(error**2)), [grid.embed(np.ones_like(error))]])
        near = np.arange(-REACH, REACH + 1)
        return cls(maps.astype(np.float16), np.stack([grid.inverse(r)[np.ix_(near, near)] for r in draft.responses]))

    def crop(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A random part, turned and flipped, with its responses as spectra."""
        top, left = (rng.integers(n - CROP) for n in self.maps.shape[1:])
        turns, flip = rng.integers(4), rng.choice([-1, 1])
        maps, kernels = (
            np.rot90(a, turns, (1, 2))[:, ::flip].astype(np.float32)
            for a in (self.maps[:, top : top + CROP, left : left + CROP], self.responses)
        )
        if rng.random() < 0.3:
            maps[[0, 1, 2, 7]] *= -1
        padded = np.pad(kernels, [(0, 0), *((0, n - 2 * REACH - 1) for n in PERIOD)])
        return maps, fft.rfft2(np.roll(padded, (-REACH, -REACH), (1, 2))).real


def forward(weights: dict[str, torch.Tensor], maps: torch.Tensor, responses: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """`patch_network.correct`, in a form that PyTorch can differentiate."""

    def convolve(features: torch.Tensor, name: str, dilation: int = 1) -> torch.Tensor:
        kernel = weights[name].reshape(WIDTH, 3, 3, -1).permute(0, 3, 1, 2)
        features = features.contiguous(memory_format=torch.channels_last)
        return functional.conv2d(features, kernel, padding=dilation, dilation=dilation)

    residuals = functional.pixel_unshuffle(maps[:, 1:3], 2)
    state = convolve(torch.cat([functional.pixel_unshuffle(maps[:, :3], 2), maps[:, 3:7, ::2, ::2]], 1), "head")
    for block, dilation in enumerate(DILATIONS):
        left = residuals
        if block:
            change = torch.fft.rfft2(functional.pixel_shuffle(state[:, :4].float(), 2), PERIOD)
            left = left - functional.pixel_unshuffle(torch.fft.irfft2(change * responses)[..., :CROP, :CROP], 2)
        left = left.to(state.dtype, memory_format=torch.channels_last)
        state = state + convolve(convolve(torch.cat([state, left], 1), f"in{block}").relu(), f"out{block}", dilation)
    change, widening = functional.pixel_shuffle(state[:, :8].float(), 2).unbind(1)
    return change, (maps[:, 3] + widening) ** 2 + (LEAST_DEVIATION * maps[:, 3]) ** 2


def _initial_weights() -> dict[str, torch.Tensor]:
    """Small enough that the untrained network changes almost nothing."""
    layers = {"head": (16, 0.5)}
    for block in range(len(DILATIONS)):
        layers |= {f"in{block}": (WIDTH + 8, 1.0), f"out{block}": (WIDTH, 0.3)}
    weights = {name: gain * torch.randn(WIDTH, 9 * n) / (9 * n) ** 0.5 for name, (n, gain) in layers.items()}
    for name, matrix in weights.items():
        if not name.startswith("in"):
            matrix[:8] = 0
    return {name: matrix.requires_grad_() for name, matrix in weights.items()}


def train(examples: Sequence[Example], rng: np.random.Generator, steps: int) -> Iterator[tuple[float, dict[str, Array]]]:
    """Yields the recent gain in dB over the mixture, and the weights, twenty times in all."""
    torch.manual_seed(0)
    weights, gains = _initial_weights(), []
    optimiser = torch.optim.Muon(weights.values(), lr=LR, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda s: min((s + 1) / 50, 1 - s / steps))
    for step in range(1, steps + 1):
        crops = [examples[i].crop(rng) for i in rng.integers(len(examples), size=BATCH)]
        maps, responses = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        with torch.autocast("cpu", torch.bfloat16):
            change, variance = forward(weights, maps, responses)
        error, frame = maps[:, 7], maps[:, 8]
        squared = frame * (change - error) ** 2
        surprise = torch.log1p(squared.detach() / (30 * variance)) * 31 + frame * variance.log()
        # The logarithm stops a few hard crops from drowning the rest.
        loss = (squared.mean((1, 2)) + 0.5).log().mean() * 1.5 + VARIANCE_LOSS * surprise.mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 2.0, error_if_nonfinite=True)
        optimiser.step()
        schedule.step()
        gains.append(10 * float(((error**2).mean() / squared.detach().mean()).log10()))
        if step % (steps // 20) == 0:
            yield float(np.mean(gains)), {name: w.detach().numpy().T.copy() for name, w in weights.items()}
            gains = []
LR=0.01
