"""Train on squared error, so that the network gives a posterior mean and invents no texture."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from training.fusion.blurs import Rng
from training.fusion.examples import Example
from training.fusion.network import FusionNetwork
from training.muon import Muon

LEARNING_RATE, WEIGHT_DECAY = 0.0015, 0.05
SLOWER = 0.6, 0.15, 0.04  # than that, for the biases and the two heads, whose inputs all move an output together
WARMING, DECAYING = 100, 0.6  # steps; and the share of all the steps over which the rate falls to nothing
CROPS = (128, 8), (96, 12), (128, 8), (96, 12), (128, 8), (192, 4)  # the side and the count in each batch, in turn
ALONE = 0.12  # the share of crops whose restoration is withheld, as it is in the survey
# Against the mean's, the weights of the losses on the variance, the blur and the trust. The last two speed up learning.
VARIANCE_LOSS, BLUR_LOSS, TRUST_LOSS = 0.1, 1.0, 0.2
HARM_LOSS, UNSEEN = 0.5, 2e-5  # a decibel lost counts for this much more than one gained, above that squared error
TAILS = 10  # degrees of freedom of the errors' distribution, so that a wild pixel doesn't set the variance
ENOUGH = 4e-5, 0.02  # a squared error, and a share of the detail's: an easy crop earns little for going below these
SURPRISE = 0.3  # of a crop's own error counts as expected, which bounds its loss
AVERAGED = 250  # steps, over which the weights that are kept are a running mean


def tensors_of(example: Example) -> tuple[Tensor, Tensor, Tensor]:
    """The picture, its restoration, the truth and the misfit, as three planes each; then the rest as it is."""
    *images, covariance, clues = (torch.from_numpy(planes).float() for planes in example)
    return torch.cat([planes.expand(3, -1, -1) for planes in images]), covariance, clues


def _crop(example: Example, side: int, rng: Rng) -> tuple[Tensor, Tensor, Tensor]:
    """Often the busier of two, and often at the frame's edge. It is mirrored and dimmed at random."""
    room = len(example.truth[0]) - side
    corners = rng.integers(-8, room + 9, (1 + (rng.random() < 0.6), 2)).clip(0, room).tolist()
    top, left = max(
        corners, key=lambda at: abs(np.diff(example.truth[0, at[0] :: 4, at[1] :][: side // 4, :side])).mean()
    )
    picture, restored, truth, misfit = (planes[:, top : top + side, left : left + side] for planes in example[:4])
    covariance = example.covariance[:, top // 4 :, left // 4 :][:, : side // 4, : side // 4]
    planes, blur, clues = tensors_of(Example(picture, restored, truth, misfit, covariance, example.clues))
    for axis in (1, 2):
        if rng.random() < 0.5:
            planes, blur = planes.flip(axis), blur.flip(axis) * torch.tensor([1, -1, 1])[:, None, None]
    if rng.random() < 0.5:
        planes, blur = planes.mT, blur.mT.flip(0)
    if rng.random() < ALONE:
        planes[3:6], planes[9:], clues[:] = planes[:3], 0, 0
    planes[10] *= rng.lognormal(0, 0.2)  # the solver's deviation is not to be leant on
    clues[0] *= rng.lognormal(0, 0.15)  # nor is an example to be known by its score
    planes[:11] *= rng.uniform(0.4, 1) if rng.random() < 0.15 else 1
    return planes, blur, clues


def _blur_target(covariance: Tensor) -> Tensor:
    """The matrix square root's mean, plus and cross terms, scaled so that the first is the log of 1 plus itself."""
    right, both, up = covariance.split(1, 1)
    trace = (right + up + 2 * (right * up - both**2).clip(0).sqrt()).clip(1e-6).sqrt()
    return torch.cat([trace, (right - up) / trace, 2 * both / trace], 1) * (trace / 2).log1p() / trace


def _mean_nearby(planes: Tensor) -> Tensor:
    """In cells of 4 pixels."""
    return _box(functional.avg_pool2d(planes.mean(1, keepdim=True), 4), 5)


def _box(planes: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(planes, side, 1, side // 2, count_include_pad=False)


def loss_and_scores(network: nn.Module, planes: Tensor, covariance: Tensor, clues: Tensor) -> tuple[Tensor, Tensor]:
    """The scores are the gains in dB over the picture and over the better of the two images, and the 95% coverage."""
    picture, restored, truth, misfit = planes.split(3, 1)
    mean, variance, trust, blur = network(picture, restored, misfit, clues)
    squared = (mean.lerp(mean.clip(0, 1), 0.9) - truth) ** 2
    error, variance, each = squared.detach() + 2e-7, variance + 2e-7, (1, 2, 3)
    grey = truth.mean(1, keepdim=True)
    detail = grey - functional.interpolate(functional.avg_pool2d(grey, 4), scale_factor=4, mode="bilinear")
    # Each crop's error counts over what was expected, so that hard ones don't drown the rest. Its logarithm would do
    # that too, but pays the network to gamble on a kernel's being right.
    expected = variance.detach().mean(each).lerp(error.mean(each), SURPRISE)
    loss = (squared.mean(each) / (expected + ENOUGH[0] + ENOUGH[1] * (detail**2).mean(each))).mean()
    harm = (squared.mean(each) + UNSEEN) / (((picture - truth) ** 2).mean(each) + UNSEEN)
    loss += HARM_LOSS * harm.log().relu().mean()
    loss += VARIANCE_LOSS * ((TAILS + 1) * torch.log1p(error / ((TAILS - 2) * variance)) + variance.log()).mean()
    busy = _mean_nearby(detail**2) / 3  # a plain area says nothing of its blur
    missed = functional.smooth_l1_loss(blur, _blur_target(covariance), beta=0.1, reduction="none")
    loss += BLUR_LOSS * (missed * busy / (busy + 2e-5)).mean()
    change = _mean_nearby((restored - picture) ** 2)
    best = (_mean_nearby((restored - picture) * (truth - picture)) / (change + 1e-9)).clip(0, 1)
    missed = functional.binary_cross_entropy(
        functional.avg_pool2d(trust, 4).clip(1e-5, 1 - 1e-5), best, reduction="none"
    )
    loss += TRUST_LOSS * (missed * change / (change + 5e-5)).mean()
    before, under_psf, after = (
        -10 * (((image.detach().clip(0, 1) - truth) ** 2).mean(each) + 1e-5).log10()
        for image in (picture, restored, mean)
    )
    covered = (error < 1.96**2 * variance).float().mean(each)
    return loss, torch.stack([after - before, after - before.maximum(under_psf), covered]).mean(1)


@torch.no_grad()
def validate(network: FusionNetwork, paths: Sequence[Path]) -> list[float]:
    examples = (tensors_of(Example.load(path)) for path in paths)
    return (
        torch.stack([loss_and_scores(network, *(part[None] for part in each))[1] for each in examples]).mean(0).tolist()
    )


class Trainer:
    """Its state can be saved between steps, and then goes on as it would have."""

    def __init__(self, network: FusionNetwork) -> None:
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.averaged, self.steps = copy.deepcopy(network), 0
        if torch.cpu.get_capabilities().get("avx512_bf16"):
            network.precision = torch.bfloat16
        heads = [network.weigh.weight, network.mend.weight]
        filters = [each for each in network.parameters() if each.ndim == 4 and not any(each is head for head in heads)]
        groups = [[each for each in network.parameters() if each.ndim < 4], heads[:1], heads[1:]]
        self.muon = Muon(filters, torch.zeros(()), WEIGHT_DECAY)
        self.adam = torch.optim.Adam([{"params": group} for group in groups], betas=(0.9, 0.99))

    def save(self, path: Path) -> None:
        states = [part.state_dict() for part in (self.network, self.averaged, self.adam)]
        torch.save((states, self.muon.momenta, self.steps), path.with_suffix(".draft"))
        path.with_suffix(".draft").replace(path)

    def load(self, path: Path) -> None:
        states, self.muon.momenta, self.steps = torch.load(path)
        self.network.load_state_dict(states[0])
        self.averaged.load_state_dict(states[1])
        self.adam.load_state_dict(states[2])

    def train(self, paths: Sequence[Path], steps: int, rate: float = LEARNING_RATE) -> Iterator[int]:
        """Yields the count after each step, until there have been `steps` in all."""
        while self.steps < steps:
            rng, (side, count) = np.random.default_rng(self.steps), CROPS[self.steps % len(CROPS)]
            crops = (_crop(Example.load(paths[index]), side, rng) for index in rng.integers(len(paths), size=count))
            self.network.zero_grad()
            loss_and_scores(self.network, *(torch.stack(part) for part in zip(*crops, strict=True)))[0].backward()
            now = rate * min((self.steps + 1) / WARMING, 1, (1 - self.steps / steps) / DECAYING)
            self.muon.rate.fill_(now)
            for group, share in zip(self.adam.param_groups, SLOWER, strict=True):
                group["lr"] = share * now
            if nn.utils.clip_grad_norm_(self.network.parameters(), 2.0).isfinite():
                self.muon.step()
                self.adam.step()
            self.steps += 1
            for mean, values in zip(self.averaged.parameters(), self.network.parameters(), strict=True):
                mean.data.lerp_(values.data, max(1 / AVERAGED, 8 / (self.steps + 8)))
            yield self.steps
