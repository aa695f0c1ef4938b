"""The Muon optimiser (Jordan et al. 2024). PyTorch's can't be recorded in a CUDA graph, nor batch its matrices."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
QUINTIC = 3.4445, -4.775, 2.0315  # iterated, it brings every singular value near 1


class Muon:
    def __init__(self, filters: Sequence[Tensor], rate: Tensor, decay: float) -> None:
        self.rate, self.decay = rate, decay
        shapes = dict.fromkeys(layer.shape for layer in filters)
        self.groups = [[layer for layer in filters if layer.shape == shape] for shape in shapes]
        self.momenta = [torch.stack(group).detach().zero_() for group in self.groups]

    @torch.no_grad()
    def step(self) -> None:
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            slopes = torch.stack([layer.grad for layer in group])  # type: ignore[misc]
            ahead = slopes.lerp(momentum.lerp_(slopes, 1 - MOMENTUM), MOMENTUM).flatten(2)
            # The factor makes a step as large as Adam's.
            direction = 0.2 * max(ahead.shape[1:]) ** 0.5 * _orthogonal(ahead).reshape(slopes.shape)
            moves = self.rate * (direction + self.decay * torch.stack(group))
            for layer, move in zip(group, moves, strict=True):
                layer.sub_(move)


def _orthogonal(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    near, (a, b, c) = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12), QUINTIC
    near = near.bfloat16() if near.is_cuda else near  # many CPUs only emulate it
    for _ in range(5):
        gram = near @ near.mT
        near = torch.baddbmm(near, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), near, beta=a)
    return near.float()
