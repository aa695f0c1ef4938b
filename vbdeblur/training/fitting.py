"""Train the network on squared error, so that it gives a posterior mean and invents no texture."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from vbdeblur.solvers.patch.cells import SIZES
from vbdeblur.solvers.patch.network import ROUNDS, WIDTH, unroll
from vbdeblur.training.examples import BORROWED, ERROR, FRAME, HINTS, MOVING, PERIOD, UNIT, UNRESOLVED, Example
from vbdeblur.training.network import Round

BATCH = 8
LEARNING_RATE, WEIGHT_DECAY = 0.001, 0.25  # without that decay the weights grow until the rounds diverge
VARIANCE_LOSS = 0.08  # the weight of the error bars' loss against the mean's
TAILS = 30  # degrees of freedom of the errors' distribution, so that a wild pixel doesn't set the variance
EARLY = 0.42  # of the steps are taken with a round fewer, which is quicker
REPORTS = 40


def batch_of(examples: Sequence[Example], rng: np.random.Generator) -> list[Tensor]:
    """Cells, and responses."""
    crops = [examples[i].crop(rng) for i in rng.integers(len(examples), size=BATCH)]
    return [torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True)]


def predict(
    step: Callable[..., Sequence[Tensor]], cells: Tensor, responses: Tensor, rounds: int = ROUNDS
) -> tuple[Tensor, Tensor]:
    """The change and its variance, as `solvers.patch.network.refine` computes them."""
    unit, (count, side) = cells[UNIT], cells.shape[:2]
    gains = -torch.tensor(SIZES[2:])[:, None, None] * responses

    def effect(change: Tensor) -> Tensor:
        image = (change * unit).reshape(count, side, side, 2, 2).transpose(2, 3).reshape(count, 1, 2 * side, 2 * side)
        seen = torch.fft.irfft2(torch.fft.rfft2(image, (PERIOD, PERIOD)) * gains)[..., : 2 * side, : 2 * side]
        seen = seen.reshape(count, 2, side, 2, side, 2).permute(0, 2, 4, 1, 3, 5).reshape(count, side, side, 8)
        return torch.cat([SIZES[0] * change, SIZES[1] * change, seen / unit], 3)

    fixed = torch.cat([cells[BORROWED], cells[HINTS]], 3)
    change, widening = unroll(step, effect, torch.zeros(count, side, side, WIDTH), cells[MOVING], fixed, rounds)
    return change * unit, widening.exp() * unit**2


def train(network: Round, examples: Sequence[Example], rng: np.random.Generator, steps: int) -> Iterator[float]:
    """Yields the recent gain in dB over the mixture, from time to time."""
    torch.set_flush_denormal(True)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    # Muon takes matrices, so it is given each convolution as one that shares its memory.
    filters = [layer for layer in network.parameters() if layer.ndim == 4]
    matrices = [_as_matrix(layer.data) for layer in filters]
    optimisers = (
        torch.optim.Muon(matrices, LEARNING_RATE, WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([layer for layer in network.parameters() if layer.ndim < 4], LEARNING_RATE),
    )
    schedules = [LambdaLR(optimiser, lambda s: min((s + 1) / 100, 1 - s / steps)) for optimiser in optimisers]

    def step(state: Tensor, moving: Tensor, fixed: Tensor) -> Sequence[Tensor]:
        with torch.autocast("cpu", torch.bfloat16):
            state, change, widening = network(state.bfloat16(), moving.bfloat16(), fixed.bfloat16())
        return state, change.float(), widening.float()

    gains = []
    for count in range(1, steps + 1):
        cells, responses = batch_of(examples, rng)
        change, variance = predict(step, cells, responses, ROUNDS - (count < EARLY * steps))
        frame = cells[FRAME]
        squared = frame * (change - cells[ERROR]) ** 2
        surprise = (TAILS + 1) * torch.log1p((squared.detach() + cells[UNRESOLVED] ** 2) / (TAILS * variance))
        # The logarithm stops a few hard crops from drowning the rest.
        after, before = (a.mean((1, 2, 3)) + 0.3 for a in (squared, cells[ERROR] ** 2))
        loss = after.log().mean() + VARIANCE_LOSS * (surprise + frame * variance.log()).mean()
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, error_if_nonfinite=True)
        for matrix, layer in zip(matrices, filters, strict=True):
            matrix.grad = _as_matrix(layer.grad)  # type: ignore[arg-type]
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        gains.append(10 * float((before / after.detach()).log10().mean()))
        if count % max(steps // REPORTS, 1) == 0:
            yield float(np.mean(gains))
            gains = []


def _as_matrix(weights: Tensor) -> Tensor:
    return weights.permute(0, 2, 3, 1).flatten(1)
