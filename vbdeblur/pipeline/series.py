"""Plan the parts of an image. Those of one channel share a prior, so that a series doesn't flicker."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import mode

import numpy as np

from vbdeblur.core.arrays import whole
from vbdeblur.core.settings import Settings
from vbdeblur.model.source import ArraySource, Source
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.parts import Part
from vbdeblur.pipeline.plan import Plan
from vbdeblur.pipeline.planning import make_plan
from vbdeblur.pipeline.tiles import BLOCK_PIXELS, cut, memory_needed
from vbdeblur.pipeline.workers import Threads, Workers
from vbdeblur.solvers import abilities

VOTERS = (0.5, 0.2, 0.8)  # places along a series of the parts that choose its prior; the first breaks a tie


class Planner:
    def __init__(
        self, parts: Sequence[Part], psfs: Sequence[PSF], settings: Settings, local: Threads, cluster: Workers | None
    ) -> None:
        self.psfs, self.settings, self.local, self.cluster = psfs, settings, local, cluster
        self.methods: dict[tuple[int, ...], str] = {}
        series = defaultdict(list)
        for part in parts:
            series[_channel(part)].append(part)
        for channel, own in series.items():
            if len(own) > 1 and abilities(settings.method).chooses:
                voters = [own[index] for index in dict.fromkeys(int(place * len(own)) for place in VOTERS)]
                if votes := [plan.method for plan in self.plans(voters) if plan]:
                    self.methods[channel] = mode(votes)

    def plans(self, parts: Sequence[Part]) -> list[Plan | None]:
        """None for a part with no pixels. A large part is planned here, since the cluster may not see its file."""
        shape = parts[0].shape
        largest = BLOCK_PIXELS[len(shape)]
        workers = self.cluster if self.cluster and math.prod(shape) <= largest else self.local

        def task(part: Part) -> Callable[[], Plan | None]:
            source = part if workers is self.local else ArraySource.of(part, whole(shape))
            return partial(_plan, source, self.psfs[part.psf], self.settings, self.methods.get(_channel(part)))

        need = memory_needed((min(math.prod(shape), largest),), parts[0].channels)
        return list(workers.run(map(task, parts), len(parts), need))


def _channel(part: Part) -> tuple[int, ...]:
    return part.psf, *(span.start for name, span in zip(part.image.axes, part.extent, strict=True) if name in "CS")


def _plan(source: Source, psf: PSF, settings: Settings, method: str | None) -> Plan | None:
    tiles = cut(whole(source.shape), source.shape, (0,) * len(source.shape))
    if any(np.isfinite(source.read(tile.core).values).any() for tile in tiles):
        return make_plan(source, psf, settings, method)
    return None
