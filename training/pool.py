"""Recent examples, kept where the network trains. A GPU learns ten times as fast as the other cores can simulate."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from training.examples import Example, example_from, example_of
from training.scenes import Scenes
from training.symmetry import turned
from vbdeblur.core.threads import using_cores

DELIVERY = 4  # examples that a worker hands over at once
AHEAD = 8  # deliveries that each worker may have waiting


class Examples(data.IterableDataset[Example]):
    def __init__(self, pictures: Sequence[Path], kind: str, seed: int) -> None:
        self.pictures, self.kind, self.seed = pictures, kind, seed

    def __iter__(self) -> Iterator[Example]:
        worker = data.get_worker_info()
        scenes, rng = Scenes(self.pictures), np.random.default_rng([self.seed, 1 + (worker.id if worker else 0)])
        if worker:
            os.nice(10)  # the process that trains comes first
        while True:
            with using_cores(1):
                example = example_from(scenes, self.kind, rng)
            yield example


class Pool:
    """Batches from the latest `capacity` examples, each of which is met `uses` times on average.

    The workers deliver in turn, and training waits for them, so the batches don't depend on anyone's speed.
    """

    def __init__(self, examples: Examples, batch: int, uses: int, capacity: int, workers: int, device: str) -> None:
        spawned = {"multiprocessing_context": "spawn", "prefetch_factor": AHEAD} if workers else {}
        loader = data.DataLoader(examples, DELIVERY, num_workers=workers, pin_memory=device == "cuda", **spawned)  # type: ignore[arg-type]
        self._deliveries = (list(itertools.chain(*example)) for example in loader)
        self._batch, self._uses, self._rng = batch, uses, np.random.default_rng(examples.seed)
        first, size = next(self._deliveries), DELIVERY * -(-max(capacity, batch) // DELIVERY)
        self._stores = [torch.zeros((size, *part.shape[1:]), dtype=part.dtype, device=device) for part in first]
        self.count = self._used = 0
        self._keep(first)

    def batch(self) -> Example:
        self._used += self._batch
        while self.count < max(self._used / self._uses, self._batch):
            self._keep(next(self._deliveries))
        held = min(self.count, len(self._stores[0]))
        chosen = torch.from_numpy(self._rng.choice(held, self._batch, replace=False)).to(self._stores[0].device)
        return turned(example_of([store[chosen] for store in self._stores]), *self._rng.integers(2, size=3).tolist())

    def _keep(self, parts: list[Tensor]) -> None:
        """In place of the oldest."""
        for store, part in zip(self._stores, parts, strict=True):
            store[self.count % len(store) :][:DELIVERY].copy_(part, non_blocking=True)
        self.count += DELIVERY
