"""Restore one file into its outputs."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from vbdeblur.batch.canvas import Canvas
from vbdeblur.batch.derived import Derived, write_measures
from vbdeblur.batch.records import findings_of, record_of
from vbdeblur.batch.request import Job, Outcome, Request
from vbdeblur.batch.rounding import RestoredFile
from vbdeblur.batch.series import Series, open_all
from vbdeblur.batch.stale import stale_notices
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import TIFF, output_format
from vbdeblur.files.picture import Picture
from vbdeblur.files.psf_file import estimate_record, psf_axes
from vbdeblur.files.staging import naming, staged
from vbdeblur.files.writing import filling, is_turned_over, write_draft
from vbdeblur.pipeline.run import Progress, Summary, restore_image
from vbdeblur.pipeline.workers import Threads, Workers

ESTIMATE_SHARE = 0.5  # of the progress, for finding an unknown PSF or combining shots


def run_job(
    job: Job, request: Request, local: Threads, cluster: Workers | None = None, progress: Progress | None = None
) -> Outcome:
    """Whatever goes wrong is this input's failure alone."""
    start = time.perf_counter()
    try:
        with staged(
            *job.outputs.values(), may_replace=lambda path: request.overwrite or job.is_leftover(path)
        ) as drafts:
            outcome = _restore(job, drafts, request, local, cluster, progress or (lambda share: None))
        if outcome.summary:
            outcome.summary.warn(*stale_notices(job.earlier, outcome.outputs.values()))
    except Exception as error:
        outcome = Outcome.failure(job.input, error)
    return replace(outcome, seconds=time.perf_counter() - start)


def _restore(
    job: Job, drafts: dict[Path, Path], request: Request, local: Threads, cluster: Workers | None, progress: Progress
) -> Outcome:
    head = ESTIMATE_SHARE * (request.finds_psf or request.combine)
    all_series, left_out = _open(job, request, local.cores, _stage(progress, 0, head, 0, 1))
    count = len(all_series)
    typed = [request.psfs] * count
    if request.finds_psf:
        typed = [(f"{job.outputs['psf']}{f'[{number}]' * (count > 1)}",) for number in range(count)]
    used = tuple(dict.fromkeys(series.psf_names(names) for series, names in zip(all_series, typed, strict=True)))
    records = [record_of(series, names, job, request) for series, names in zip(all_series, typed, strict=True)]
    canvases = list(map(Canvas, all_series, [request.as_float] * count, records))
    derived = list(map(Derived, all_series, canvases, [request] * count))
    estimates = list(map(_estimate, all_series)) if "psf" in job.outputs else []

    summary, tables = Summary(), []
    with _filling(job, drafts, canvases) as restored:
        for number in range(count):
            series, canvas = all_series.pop(0), canvases.pop(0)  # so that only one's pixels are held at a time
            extras = derived.pop(0)
            series.decode()
            series = series.with_saturation()
            found = restore_image(
                series.image,
                series.psfs,
                series.settings,
                canvas.paint,
                local,
                cluster=cluster,
                window=series.window,
                progress=_stage(progress, head, 1, number, count),
                keep=extras.add if extras.wanted else None,
            )
            found.counts["shots"] = series.shots
            records[number] |= findings_of(found)
            canvas.add_to_records(records[number])
            tables += [extras.table()] if extras.measures else []
            found.warn(*series.picture.notices, *canvas.notices, *extras.notices)
            summary = _joined(summary, found) if number else found
            if number == 0 and (path := job.outputs.get("preview")):
                from vbdeblur.batch.preview import preview_of

                preview = replace(preview_of(series, canvas), record={"content": "preview"} | records[0])
                write_draft(path, drafts[path], [preview])
    if path := job.outputs.get("psf"):
        pairs = zip(estimates, records, strict=True)
        write_draft(path, drafts[path], [replace(each, record=each.record | record) for each, record in pairs])
    if path := job.outputs.get("measures"):
        with naming(path):
            write_measures(drafts[path], tables)
    summary.warn(*left_out, *job.notices, *restored.notices)
    summary.counts["out_of_range"] = restored.clipped
    drafts[restored.path] = drafts.pop(job.outputs["restored"])
    return Outcome(job.input, "ok", job.outputs | {"restored": restored.path}, summary, used, request.finds_psf)


def _open(job: Job, request: Request, cores: int, progress: Progress) -> tuple[list[Series], list[Notice]]:
    """The job's series with their PSFs, and notices of any that were left out."""
    if job.shots:
        from vbdeblur.batch.shots import combine_series

        return [combine_series(job.shots, request, cores, progress)], []
    all_series, left_out = open_all(job.input, request)
    if request.finds_psf:
        all_series = [
            series.with_estimate(request.psfs[0], cores, _stage(progress, 0, 1, number, len(all_series)))
            for number, series in enumerate(all_series)
        ]
    return all_series, left_out


@contextmanager
def _filling(job: Job, drafts: dict[Path, Path], canvases: Sequence[Canvas]) -> Iterator[RestoredFile]:
    """Give each canvas its place in each of the files."""
    restored = RestoredFile(job.outputs["restored"], job.float_output)
    turned_over = is_turned_over(canvases[0].picture, restored.path)
    _check_disk(job, drafts[restored.path], canvases)
    with ExitStack() as stack:
        for kind in filter(job.outputs.__contains__, canvases[0].blanks):
            path, blanks = job.outputs[kind], [canvas.blanks[kind] for canvas in canvases]
            rasters = stack.enter_context(
                restored.filling(drafts[path], blanks, turned_over)
                if kind == "restored"
                else filling(path, drafts[path], blanks, turned_over)
            )
            for canvas, raster in zip(canvases, rasters, strict=True):
                canvas.rasters[kind] = raster
        yield restored


def _stage(progress: Progress, start: float, end: float, number: int, count: int) -> Progress:
    """The progress of one among `count` equal steps from `start` to `end`."""
    return lambda share: progress(start + (end - start) * (number + share) / count)


def _estimate(series: Series) -> Picture:
    found = series.found
    kernel = found.kernel.astype(np.float32, copy=False)
    return Picture(kernel, psf_axes(kernel), name=series.picture.name, record=estimate_record(found))


def _joined(first: Summary, second: Summary) -> Summary:
    first.warn_of_new(second.notices)
    first.reports += second.reports
    first.counts.update(second.counts)
    first.converged &= second.converged
    return first


def _check_disk(job: Job, draft: Path, canvases: Sequence[Canvas]) -> None:
    """Fail now, not after an hour. Only TIFFs are counted: they are the large ones, and their size is known."""
    need = sum(
        math.prod(blank.pixels.shape) * (blank.pixels.dtype.itemsize + 4 * blank.is_measurement)
        for canvas in canvases
        for kind, blank in canvas.blanks.items()
        if kind in job.outputs and output_format(job.outputs[kind]) is TIFF
    )
    with naming(job.outputs["restored"]):
        free = shutil.disk_usage(draft).free
    if need > free > 0:  # some network file systems always report none
        raise DeblurError(f"the outputs need {need / 2**20:,.0f} MiB, and the disk has {free / 2**20:,.0f} MiB free")
