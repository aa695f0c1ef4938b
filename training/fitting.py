"""Train the stages on squared error, so that they give a posterior mean and invent no texture."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from training.examples import Transfers, Truth, example_of
from training.muon import Muon
from training.pool import Pool
from vbdeblur.solvers.unrolled.network import CELL, WIDTH
from vbdeblur.solvers.unrolled.stages import Physics, Problem, unroll

WEIGHT_DECAY = 0.1
WARMING = 200  # steps, or a tenth of them if that is fewer
VARIANCE_LOSS = 0.05  # the weight of the error bars' loss against the mean's
TAILS = 30  # degrees of freedom of the errors' distribution, so that a wild pixel doesn't set the variance
ENOUGH = 0.08  # of the start's squared error: an easy scene earns little for going below this
REPORTS = 20
Step = Callable[..., Sequence[Tensor]]


def physics_of(transfers: Transfers) -> Physics:
    """For a batch of convolutions, with the data on the grid."""

    def steps(residual: Tensor) -> list[Tensor]:
        gradient = torch.fft.rfft2(residual) * transfers.blur.conj()
        return [torch.fft.irfft2(gradient * gain) for gain in transfers.steps.unbind(1)]

    return Physics(lambda light: torch.fft.irfft2(torch.fft.rfft2(light) * transfers.blur), steps)


def predict(stages: Sequence[Step], problem: Problem, transfers: Transfers, guided: bool) -> tuple[Tensor, Tensor]:
    """For a batch, what `solvers.unrolled.network.refine` gives for one problem."""
    state = problem.start.new_zeros((len(problem.start), *(n // CELL for n in problem.start.shape[1:]), WIDTH))
    steps = [partial(_run, step, guided, step is stages[-1]) for step in stages]
    encoded, variance = unroll(problem, physics_of(transfers), steps, state)
    return encoded, _image(variance)


def _run(
    step: Step, guided: bool, last: bool, state: Tensor, images: Sequence[Tensor], problem: Problem
) -> tuple[Tensor, Tensor]:
    cells = functional.pixel_unshuffle(torch.stack([*images, *[problem.guide] * guided], 1), CELL)
    state, change, variance = step(state, cells.permute(0, 2, 3, 1), problem.conditioning, problem.context)
    return variance if last else state, _image(change)


def _image(cells: Tensor) -> Tensor:
    return functional.pixel_shuffle(cells.permute(0, 3, 1, 2), CELL)[:, 0]


def loss_and_gain(encoded: Tensor, variance: Tensor, start: Tensor, target: Truth) -> tuple[Tensor, Tensor]:
    """The gain is over the Wiener filter, in dB."""

    def shown(encoded: Tensor) -> Tensor:
        return encoded - (1 - target.leak) * (encoded - target.ceiling).clip(min=0)

    def mean(values: Tensor) -> Tensor:
        return (target.frame * values).sum((1, 2)) / (target.frame.sum((1, 2)) + 1)

    squared, at_start = ((shown(a) - shown(target.truth)) ** 2 + target.unresolved for a in (encoded, start))
    after, before = mean(squared) + 1e-9, mean(at_start) + 1e-9
    # Above white, all that shows of an error is small, and would teach the network to be sure of clipped pixels.
    error = torch.where(target.leak > 0, (encoded - target.truth) ** 2 + target.unresolved, squared).detach()
    surprise = (TAILS + 1) * torch.log1p((error + 1e-3 * after.detach()[:, None, None]) / (TAILS * variance))
    # The logarithm stops a few hard examples from drowning the rest.
    loss = (after + ENOUGH * before).log() + VARIANCE_LOSS * mean(surprise + variance.log())
    return loss.mean(), 10 * (before / after.detach()).log10().mean()


def schedule(step: int, steps: int) -> float:
    """The learning rate's share of its highest, for a step counted from 1. It warms up, holds, and falls linearly."""
    return min(step / min(WARMING, steps / 10), 1, 1.25 * (steps + 1 - step) / steps)


def train(stages: nn.ModuleList, pool: Pool, guided: bool, count: int, highest: float) -> Iterator[tuple[int, float]]:
    """For `count` steps, at a learning rate up to `highest`. Now and then it yields the step and the recent gain."""
    # Every later batch is copied into these tensors.
    problem, transfers, target = example_of([part.contiguous() for part in itertools.chain(*pool.batch())])
    device = problem.start.device
    stages.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    on_gpu, rate, gains = device.type == "cuda", torch.zeros((), device=device), torch.zeros((), device=device)
    others = [layer for layer in stages.parameters() if layer.ndim < 4]
    optimisers = (
        Muon([layer for layer in stages.parameters() if layer.ndim == 4], rate, WEIGHT_DECAY),
        torch.optim.Adam(others, rate, (0.9, 0.99), capturable=on_gpu, fused=True),
    )
    steps: list[Step] = list(stages)
    judge = loss_and_gain
    if on_gpu:
        steps, judge = [torch.compile(step, dynamic=False) for step in steps], torch.compile(judge, dynamic=False)

    def learn() -> None:
        loss, gain = judge(*predict(steps, problem, transfers, guided), problem.start, target)
        stages.zero_grad()
        loss.backward()
        for layer in stages.parameters():
            layer.grad = torch.zeros_like(layer) if layer.grad is None else layer.grad.nan_to_num_(0, 0, 0)
        nn.utils.clip_grad_norm_(stages.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.step()
        gains.add_(gain.nan_to_num(0, 0, 0))

    step = _recorded(learn) if on_gpu else learn
    first = 0
    for last in sorted({math.ceil(count * report / REPORTS) for report in range(1, REPORTS + 1)}):
        gains.zero_()
        for number in range(first + 1, last + 1):
            rate.fill_(highest * schedule(number, count))
            for held, fresh in zip(
                itertools.chain(problem, transfers, target), itertools.chain(*pool.batch()), strict=True
            ):
                held.copy_(fresh)
            step()
        yield last, float(gains) / (last - first)
        first = last


def _recorded(work: Callable[[], None]) -> Callable[[], None]:
    """Replayed as a CUDA graph, since Python can't launch its thousands of small kernels fast enough."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    return graph.replay
