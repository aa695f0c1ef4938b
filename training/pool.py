"""Recent examples, kept where the network trains. It learns ten times as fast as the other cores can simulate."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import queue
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from training.examples import Example, example_from, example_of
from training.scenes import Scenes
from training.symmetry import turned
from vbdeblur.core.threads import available_cores, using_cores

DELIVERY = 4  # examples that a worker hands over at once
MOST_USES = 16  # of an example, on average: training waits for new ones rather than learn them by heart
WAITING = 256  # deliveries, at most
PATIENCE = 300  # seconds without a delivery: a worker has failed


class Examples(data.IterableDataset[Example]):
    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self.kind = folder, kind

    def __iter__(self) -> Iterator[Example]:
        worker = data.get_worker_info()
        scenes, rng = Scenes(self.folder), np.random.default_rng(worker.id if worker else 0)
        os.nice(10)  # the process that trains comes first
        with using_cores(1):
            while True:
                yield example_from(scenes, self.kind, rng)


class Pool:
    """Holds `capacity` examples, and gives `batch` of them at a time."""

    def __init__(self, folder: Path, kind: str, capacity: int, batch: int, device: str) -> None:
        workers, spawn = max(available_cores() - 1, 1), multiprocessing.get_context("spawn")
        loader = data.DataLoader(
            Examples(folder, kind),
            DELIVERY,
            num_workers=workers,
            multiprocessing_context=spawn,
            pin_memory=device == "cuda",
        )
        deliveries = iter(loader)
        self._arrived: queue.Queue[list[Tensor]] = queue.Queue(WAITING)
        self._open, self._batch = True, batch

        def receive() -> None:
            for example in itertools.takewhile(lambda _: self._open, deliveries):
                self._arrived.put(list(itertools.chain(*example)))

        threading.Thread(target=receive, daemon=True).start()
        first = self._arrived.get(timeout=PATIENCE)
        size = capacity // DELIVERY * DELIVERY
        self._stores = [torch.zeros((size, *part.shape[1:]), dtype=part.dtype, device=device) for part in first]
        self.count, self._used, self._rng = 0, 0, np.random.default_rng(0)
        self._keep(first)

    def refresh(self) -> None:
        """Replace the oldest examples with those that have arrived."""
        while not self._arrived.empty() or self._used > MOST_USES * self.count:
            self._keep(self._arrived.get(timeout=PATIENCE))

    def batch(self) -> Example:
        self._used += self._batch
        held = min(self.count, len(self._stores[0]))
        chosen = torch.randint(held, (self._batch,), device=self._stores[0].device)
        return turned(example_of([store[chosen] for store in self._stores]), *self._rng.integers(2, size=3).tolist())

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        self._stores = []

    def _keep(self, parts: list[Tensor]) -> None:
        size = len(self._stores[0])
        for store, part in zip(self._stores, parts, strict=True):
            store[self.count % size :][:DELIVERY].copy_(part, non_blocking=True)
        self.count += DELIVERY
