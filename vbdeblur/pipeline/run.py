"""Restore a whole image: plan each of its parts, solve their tiles, and hand over the results piece by piece."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.errors import DeblurError
from vbdeblur.model.source import Block, Source
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import mirror_spec
from vbdeblur.pipeline.parts import Image, Part, relative, shape_of, split, whole
from vbdeblur.pipeline.plan import Plan, Report, Restored
from vbdeblur.pipeline.planning import make_plan
from vbdeblur.pipeline.tiles import BLOCK_PIXELS, cut, memory_needed
from vbdeblur.pipeline.workers import Threads, Workers, free_memory
from vbdeblur.solvers import abilities

Progress = Callable[[float], None]  # is told the share that is done
# Takes a region of the image, with the mean and the variance there.
Sink = Callable[[Region, Array, Array | None], None]
PARTS_AT_ONCE = 64  # so that a long stack's plans are not all held together


@dataclass
class Summary:
    """What was found while restoring."""

    reports: list[Report] = field(default_factory=list)  # one per plane, volume or channel
    converged: bool = True
    notices: list[Notice] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # values that were "missing", "hot" or "clipped"
    diagnostics: dict[str, float] = field(default_factory=dict)  # the solver's, from the first tile

    @property
    def method(self) -> str:
        return ", ".join(dict.fromkeys(report.method for report in self.reports))

    @property
    def noise(self) -> float:
        """A typical pixel's standard deviation, in the input's units."""
        return float(median(report.noise for report in self.reports))

    @property
    def warnings(self) -> list[str]:
        return [notice.sentence for notice in self.notices]

    def add(self, report: Report) -> None:
        """The planes of a stack give the same notice with other figures, and the first stands for them all."""
        given = {notice.code for notice in self.notices}
        self.warn(*(notice for notice in report.notices if notice.code not in given))
        self.reports.append(report)

    def warn(self, *notices: Notice) -> None:
        self.notices += [notice for notice in dict.fromkeys(notices) if notice not in self.notices]


def estimate_blur(
    image: Image,
    spec: str,
    cores: int,
    progress: Progress | None = None,
    bottom_up: bool = False,
    window: Region | None = None,
) -> PSF:
    """Estimate one PSF from `window` of the image's middle plane. A formula's angle is as displayed."""
    from vbdeblur.blind import estimate_psf

    parts = split(image, [2])
    plane: Source = parts[len(parts) // 2]
    if window and window != whole(plane.shape):
        plane = _Loaded(plane.read(window), plane.dtype)
    with using_cores(cores):
        found = estimate_psf(plane, spec, progress)
    return replace(found, spec=mirror_spec(found.spec)) if bottom_up and found.spec else found


def restore_image(
    image: Image,
    psfs: Sequence[PSF],
    settings: Settings,
    sink: Sink,
    local: Threads,
    *,
    cluster: Workers | None = None,
    window: Region | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Restore `image`, or the rows and columns `window` of it, into `sink`."""
    parts = split(image, [psf.ndim for psf in psfs])
    spatial = whole(parts[0].shape)
    if window:
        spatial = (*spatial[:-2], *window)
    summary, workers = Summary(), cluster or local
    summary.warn(*(notice for psf in psfs for notice in psf.notices))
    if settings.weight != Settings.weight and not abilities(settings.method).takes_weight:
        summary.warn(
            Notice(
                "weight-unused",
                f"The weight was not used: it is for tikhonov and smooth, and {settings.method} infers its own.",
            )
        )
    done, total = 0, len(parts) * math.prod(shape_of(spatial))
    for start in range(0, len(parts), PARTS_AT_ONCE):
        group = parts[start : start + PARTS_AT_ONCE]
        work = []
        for part, plan in zip(group, _plans(group, psfs, settings, local, cluster), strict=True):
            if plan is None:
                _leave_missing(part, spatial, settings, sink, summary)
                done += math.prod(shape_of(spatial))
                continue
            summary.add(plan.report)
            work += [(part, plan, tile) for tile in cut(spatial, part.shape, plan.halo)]
        need = max((memory_needed(shape_of(tile.block), part.channels) for part, _, tile in work), default=1)
        if cluster is None:
            _check_memory(need, local, summary)
        tasks = (partial(_solve, plan, part.read(t.block), relative(t.core, t.block)) for part, plan, t in work)
        for (part, _, tile), result in zip(work, workers.run(tasks, len(work), need), strict=True):
            variance = None if result.variance is None else part.to_image(result.variance)
            sink(part.locate(tile.core), part.to_image(result.mean), variance)
            summary.converged &= bool(result.converged)
            summary.counts.update({name: int(np.count_nonzero(flag)) for name, flag in result.flags.items()})
            summary.diagnostics = summary.diagnostics or result.diagnostics
            done += math.prod(shape_of(tile.core))
            if progress:
                progress(done / total)
    if not summary.reports:
        raise DeblurError("every pixel is missing: masked, transparent or not a number")
    if not summary.converged:
        summary.warn(
            Notice(
                "not-converged",
                "The solver stopped before it converged, so the result may be less sharp than it could be.",
            )
        )
    return summary


@dataclass(frozen=True)
class _Loaded:
    """Pixels that have been read, to stand alone or to be sent to another machine."""

    block: Block
    dtype: np.dtype

    @property
    def shape(self) -> Shape:
        return self.block.values.shape[1:]

    @property
    def channels(self) -> int:
        return len(self.block.values)

    def read(self, region: Region) -> Block:
        noise = None if self.block.noise is None else self.block.noise[:, *region]
        return Block(self.block.values[:, *region], tuple(part.start or 0 for part in region), noise)


def _plans(
    parts: Sequence[Part], psfs: Sequence[PSF], settings: Settings, local: Threads, cluster: Workers | None
) -> Iterator[Plan | None]:
    """A large part is planned here, from a sample, since the cluster may not see its file."""
    shape = parts[0].shape
    largest = BLOCK_PIXELS[len(shape)]
    workers = cluster if cluster and math.prod(shape) <= largest else local

    def task(part: Part) -> Callable[[], Plan | None]:
        source = part if workers is local else _Loaded(part.read(whole(shape)), part.dtype)
        return partial(_plan, source, psfs[part.psf], settings)

    need = memory_needed((min(math.prod(shape), largest),), parts[0].channels)
    return workers.run(map(task, parts), len(parts), need)


def _plan(source: Source, psf: PSF, settings: Settings) -> Plan | None:
    """None if there are no pixels to plan from."""
    tiles = cut(whole(source.shape), source.shape, (0,) * len(source.shape))
    if any(np.isfinite(source.read(tile.core).values).any() for tile in tiles):
        return make_plan(source, psf, settings)
    return None


def _solve(plan: Plan, block: Block, core: Region) -> Restored:
    result, kept = plan.restore(block), (slice(None), *core)
    return replace(
        result,
        mean=result.mean[kept],
        variance=None if result.variance is None else result.variance[kept],
        flags={name: flag[kept] for name, flag in result.flags.items()},
    )


def _leave_missing(part: Part, region: Region, settings: Settings, sink: Sink, summary: Summary) -> None:
    """One empty plane must not cost the rest of its stack."""
    for tile in cut(region, part.shape, (0,) * len(region)):
        place = part.locate(tile.core)
        values = part.image.pixels[place]
        sink(place, values.astype(float), np.full(values.shape, np.inf) if settings.variance else None)
        summary.counts["missing"] += values.size
    summary.warn(
        Notice("empty-plane", "A plane in which every pixel is missing was left as it was, with infinite variance.")
    )


def _check_memory(need: int, local: Threads, summary: Summary) -> None:
    if need <= local.memory:
        return
    cause = f"one tile of this image, with this PSF, needs about {need / 2**30:.2g} GiB"
    if need > 2 * (free := free_memory()):  # the estimate is rough, so only a hopeless case is refused
        raise DeblurError(f"{cause}, and {free / 2**30:.2g} GiB are free: crop the PSF, or try --region")
    summary.warn(Notice("memory-budget", f"The memory budget may have been exceeded: {cause}."))
