"""Restore a whole image: plan each of its parts, solve their tiles, and hand over the results piece by piece."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

import numpy as np

from vbdeblur.core.arrays import Array, Region, relative, scaled, shape_of, whole
from vbdeblur.core.iteration import reporting
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.source import Block
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.draws import Piece
from vbdeblur.pipeline.estimating import with_light_decided
from vbdeblur.pipeline.finer import on_fine_grid
from vbdeblur.pipeline.parts import Image, Part, split
from vbdeblur.pipeline.plan import Plan, Report, Restored
from vbdeblur.pipeline.progress import Meter, Progress
from vbdeblur.pipeline.series import Planner
from vbdeblur.pipeline.tiles import Tile, cut, memory_needed
from vbdeblur.pipeline.workers import Threads, Workers, free_memory
from vbdeblur.solvers import abilities

# Takes a region of the result, with the mean and the variance there.
Sink = Callable[[Region, Array, Array | None], None]
PARTS_AT_ONCE = 64  # so that a long stack's plans are not all held together
NOT_CONVERGED = Notice(
    "not-converged", "The solver stopped before it converged, so the result may be less sharp than it could be."
)
MOSTLY = 0.5  # of the image
STILL_BLURRED = Notice(
    "no-blur-found",
    "No PSF was found for most of the blur, so it is still there, and the variance is wide: give a PSF if you can.",
)
PARTLY_SHARP = Notice(
    "partly-sharp", "Part of the frame is sharp, and this method may ring there: use the default, or name the subject."
)
EMPTY_PLANE = Notice(
    "empty-plane", "A plane in which every pixel is missing was left as it was, with infinite variance."
)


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
    def network(self) -> bool:
        """Whether a trained network made any of the result."""
        return any(report.network for report in self.reports)

    @property
    def sharp(self) -> bool:
        """Whether `auto` found the image sharp and clean, and left it as it was."""
        return all(report.sharp for report in self.reports)

    @property
    def noise(self) -> float:
        """A typical pixel's standard deviation, in the input's units."""
        return float(median(report.noise for report in self.reports))

    @property
    def warnings(self) -> list[str]:
        return [notice.sentence for notice in self.notices]

    def add(self, report: Report) -> None:
        self.warn_of_new(report.notices)
        self.reports.append(report)

    def warn_of_new(self, notices: Sequence[Notice]) -> None:
        """Planes and series give the same notice with other figures, and the first stands for them all."""
        given = {notice.code for notice in self.notices}
        self.warn(*(notice for notice in notices if notice.code not in given))

    def count(self, tile: Restored) -> None:
        self.converged &= bool(tile.converged)
        self.counts.update({name: int(np.count_nonzero(flag)) for name, flag in tile.flags.items()})
        self.diagnostics = self.diagnostics or tile.diagnostics

    def warn(self, *notices: Notice) -> None:
        self.notices += [notice for notice in dict.fromkeys(notices) if notice not in self.notices]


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
    keep: Callable[[Piece], None] | None = None,
) -> Summary:
    """Restore `image`, or the rows and columns `window` of it, into `sink`.

    `keep` gets each tile too, with the means to draw from its posterior.
    """
    settings, subject = with_light_decided(psfs, settings), None
    scale = settings.scale
    if image.subject is not None and scale > 1:
        raise UsageError("around a subject the input's own pixels are kept, so give subject or scale, not both")
    if image.subject is not None:
        from vbdeblur.pipeline.subject import Subject

        subject = Subject.of(image, psfs[0])
        image, psfs = subject.image, [replace(psf, is_partial=True) for psf in psfs]
    parts = split(image, [psf.ndim for psf in psfs])
    spatial = whole(parts[0].shape)
    if window:
        spatial = (*spatial[:-2], *window)
    summary, workers = Summary(), cluster or local
    summary.warn(*(notice for psf in psfs for notice in psf.notices))
    if psfs[0].is_partial and not (subject or abilities(settings.method).chooses):
        summary.warn(PARTLY_SHARP)
    pixels = len(parts) * math.prod(shape_of(spatial))
    meter = Meter(progress, pixels)

    def deliver(part: Part, tile: Tile, result: Restored, noise: float = math.inf) -> None:
        if subject:
            result = subject.blend(part, tile.core, result, noise)
        region, mean = on_fine_grid(part.locate(tile.core), image.axes, scale), part.to_image(result.mean)
        variance = None if result.variance is None else part.to_image(result.variance)
        sink(region, mean, variance)
        if keep and variance is not None:
            corner, core = tuple(span.start for span in part.extent), relative(tile.core, tile.block)
            core = on_fine_grid(core, part.spatial, scale)
            with using_cores(local.cores):
                keep(Piece(region, mean, variance, result.errors, core, part.order, corner))
        summary.count(result)
        meter.finished(math.prod(shape_of(tile.core)))

    bare_tiles = cut(spatial, parts[0].shape, (0,) * len(spatial))  # for what is left unsolved
    planner = Planner(parts, psfs, settings, local, cluster)
    for start in range(0, len(parts), PARTS_AT_ONCE):
        group = parts[start : start + PARTS_AT_ONCE]
        work = []
        for part, plan in zip(group, planner.plans(group), strict=True):
            if plan is None:
                summary.warn(EMPTY_PLANE)
                for tile in bare_tiles:
                    deliver(part, tile, _left_missing(part, tile.core, settings))
                continue
            if psfs[part.psf].origin == "none":
                summary.add(Report("none", plan.report.noise, ()))
                for tile in bare_tiles:
                    deliver(part, tile, _left_as_it_is(part, tile.core, settings, plan.report.noise), plan.report.noise)
                continue
            summary.add(plan.report)
            for tile in cut(spatial, part.shape, plan.halo, scale):
                if subject and subject.misses(tile.core):
                    deliver(part, tile, _left_missing(part, tile.core, settings), plan.report.noise)
                else:
                    work.append((part, plan, tile))
        need = max((memory_needed(shape_of(tile.block), part.channels) for part, _, tile in work), default=1)
        need *= scale**2
        if cluster is None:
            _check_memory(need, local, summary)
        tasks = (
            partial(_solve, plan, part.read(t.block), relative(t.core, t.block), bool(keep)) for part, plan, t in work
        )
        meter.tile_pixels = min((math.prod(shape_of(tile.core)) for _, _, tile in work), default=0)
        with reporting(meter.iterated):
            for (part, plan, tile), result in zip(work, workers.run(tasks, len(work), need), strict=True):
                deliver(part, tile, result, plan.report.noise)
    if not summary.reports:
        raise DeblurError("every pixel is missing: masked, transparent or not a number")
    if count := summary.counts["unexplained"]:
        summary.warn(_unexplained(count / (pixels * parts[0].channels), abilities(settings.method).chooses))
    if summary.counts["blurred"] > MOSTLY * pixels * parts[0].channels:
        summary.warn(STILL_BLURRED)
    if not summary.converged:
        summary.warn(NOT_CONVERGED)
    return summary


def _unexplained(share: float, replaced: bool) -> Notice:
    where = f"In {max(share, 0.001):.1%} of the image, the result did not agree with the data"
    outcome = "so it is gentler and less certain there" if replaced else "and may be wrong there"
    return Notice("unexplained", f"{where}, {outcome}: check the PSF{'' if replaced else ' and the method'}.")


def _solve(plan: Plan, block: Block, core: Region, with_errors: bool) -> Restored:
    result, kept = plan.restore(block), (slice(None), *core)
    fine = (*kept[:-2], *scaled(core[-2:], plan.settings.scale))
    return replace(
        result,
        mean=result.mean[fine],
        variance=None if result.variance is None else result.variance[fine],
        flags={name: flag[kept] for name, flag in result.flags.items()},
        errors=result.errors if with_errors else None,
    )


def _left_missing(part: Part, region: Region, settings: Settings) -> Restored:
    """One empty plane must not cost the rest of its stack."""
    values = part.from_image(part.image.pixels[part.locate(region)]).astype(float)
    mean = values.repeat(settings.scale, -1).repeat(settings.scale, -2)
    variance = np.full(mean.shape, np.inf) if settings.variance else None
    return Restored(mean, variance, True, {"missing": np.ones(values.shape, bool)})


def _left_as_it_is(part: Part, region: Region, settings: Settings, noise: float) -> Restored:
    """For a channel whose PSF is `none`."""
    left = _left_missing(part, region, settings)
    return replace(left, variance=None if left.variance is None else np.full(left.mean.shape, noise**2), flags={})


def _check_memory(need: int, local: Threads, summary: Summary) -> None:
    if need <= local.memory:
        return
    cause = f"one tile of this image, with this PSF, needs about {need / 2**30:.2g} GiB"
    if need > 2 * (free := free_memory()):  # the estimate is rough, so only a hopeless case is refused
        raise DeblurError(f"{cause}, and {free / 2**30:.2g} GiB are free: crop the PSF, or try --region")
    summary.warn(Notice("memory-budget", f"The memory budget may have been exceeded: {cause}."))
