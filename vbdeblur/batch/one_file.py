"""Restore one file into its outputs."""

from __future__ import annotations

import math
import os
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from vbdeblur import __version__
from vbdeblur.batch.request import Job, Outcome, Request
from vbdeblur.core.arrays import Array, Region
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import TIFF, output_format
from vbdeblur.files.layers import read_layer, read_mask
from vbdeblur.files.picture import Picture, Record
from vbdeblur.files.psf_file import ESTIMATE
from vbdeblur.files.reading import open_picture
from vbdeblur.files.staging import naming, staged
from vbdeblur.files.writing import clipping_warnings, filling, fit_values, write_draft
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.estimating import estimate_blur
from vbdeblur.pipeline.parts import Image, Raster, relative, shape_of, split, whole
from vbdeblur.pipeline.run import Progress, Summary, restore_image
from vbdeblur.pipeline.workers import Threads, Workers

PREVIEW_PLANES = 31  # of a stack, the most that the preview chooses among
PREVIEW_SIDE = 3072  # the preview chooses its detail from this much of the middle
ESTIMATE_SHARE = 0.5  # of the progress, for finding an unknown PSF


def run_job(
    job: Job, request: Request, local: Threads, cluster: Workers | None = None, progress: Progress | None = None
) -> Outcome:
    """Whatever goes wrong is this input's failure alone."""
    start = time.perf_counter()
    try:
        with staged(*job.outputs.values()) as drafts:
            summary, psfs = _restore(job, drafts, request, local, cluster, progress or (lambda share: None))
    except Exception as error:
        return Outcome.failure(job.input, error, time.perf_counter() - start)
    found = (psfs[0].spec or str(job.outputs["psf"])) if request.finds_psf else None
    return Outcome(job.input, "ok", job.outputs, summary, found, time.perf_counter() - start)


def _restore(
    job: Job, drafts: dict[Path, Path], request: Request, local: Threads, cluster: Workers | None, progress: Progress
) -> tuple[Summary, tuple[PSF, ...]]:
    picture = open_picture(job.input, axes=request.axes, hdu=request.hdu)
    mask = read_mask(request.mask, picture) if request.mask else None
    image = picture.image(mask, read_layer(request.noise) if request.noise else None)
    window = _window(request.region, picture)
    extent = _within(window, picture.axes, picture.pixels.shape)
    _check_disk(job, drafts, extent, 4 if request.as_float else picture.pixels.dtype.itemsize)
    picture.pixels[tuple(slice(0, 1) for _ in extent)]  # decode now, once, before any threads ask

    head = ESTIMATE_SHARE * request.finds_psf
    psfs = () if request.is_blind else request.psfs_for(picture)
    if request.finds_psf:
        found = estimate_blur(
            image,
            psfs or request.psfs[0],
            local.cores,
            lambda share: progress(head * share),
            picture.bottom_up,
            window,
            request.settings.linear_light,
        )
        psfs = (found,)
    record = _record(job, request, psfs)

    with ExitStack() as stack:
        canvas = _Canvas(picture, extent, request.as_float, record)
        for kind, blank in canvas.blanks.items():
            if path := job.outputs.get(kind):
                canvas.rasters[kind] = stack.enter_context(filling(path, drafts[path], blank))
        summary = restore_image(
            image,
            psfs,
            request.settings,
            canvas.paint,
            local,
            cluster=cluster,
            window=window,
            progress=lambda share: progress(head + (1 - head) * share),
        )
        summary.warn(*picture.notices, *job.notices, *canvas.warnings())
        summary.counts["out_of_range"] = canvas.clipped
        if path := job.outputs.get("psf"):
            kernel = psfs[0].kernel.astype(np.float32)
            write_draft(path, drafts[path], Picture(kernel, "YX", record=record | ESTIMATE))
        if path := job.outputs.get("preview"):
            write_draft(path, drafts[path], _preview(image, canvas, psfs, window))
    return summary, psfs


class _Canvas:
    """The restored image and the variance map, which are filled in as tiles arrive."""

    def __init__(self, picture: Picture, extent: Region, as_float: bool, record: Record) -> None:
        self.picture, self.extent = picture, extent
        restored = picture.blank(extent, as_float)
        opaque = tuple(
            slice(0, span.stop - picture.alpha) if name == "S" else span
            for name, span in zip(picture.axes, extent, strict=True)
        )
        variance = picture.blank(opaque, as_float=True).without_looks()
        self.blanks = {
            "variance": replace(variance, record=record | {"content": "variance"}),
            "restored": replace(restored, record=record),
        }
        self.rasters: dict[str, Raster] = {}
        self.clipped, self.variance_lost = 0, False

    def paint(self, region: Region, mean: Array, variance: Array | None) -> None:
        place, restored = relative(region, self.extent), self.rasters["restored"]
        values, clipped = fit_values(mean, self.blanks["restored"])
        restored[place] = values
        self.clipped += clipped
        if self.picture.alpha:
            axis, size = self.picture.axes.index("S"), self.picture.size("S")
            opacity = (*region[:axis], slice(size - 1, size), *region[axis + 1 :])
            restored[relative(opacity, self.extent)] = self.picture.pixels[opacity]
        if variance is not None:
            largest, limits = float(variance.max()), np.finfo(np.float32)
            self.variance_lost |= 0 < largest < float(limits.tiny) or float(limits.max) < largest < math.inf
            place = self.in_variance(place)
            with np.errstate(over="ignore"):
                self.rasters["variance"][place] = variance.astype(np.float32).reshape(shape_of(place))

    def in_variance(self, place: Region) -> Region:
        """Grey with alpha has an axis of samples, which its variance map lacks."""
        kept = self.blanks["variance"].axes
        return tuple(span for name, span in zip(self.picture.axes, place, strict=True) if name in kept)

    def warnings(self) -> list[Notice]:
        lost = "The variances are outside the range of float32: rescale the image's values, and restore it again."
        return clipping_warnings(self.clipped) + [Notice("variance-range", lost)] * self.variance_lost


def _window(region: tuple[int, int, int, int] | None, picture: Picture) -> Region:
    """The rows and columns to restore."""
    height, width = picture.size("Y"), picture.size("X")
    x, y, columns, rows = region or (0, 0, width, height)
    if x + columns > width or y + rows > height:
        raise DeblurError(f"the region {x},{y},{columns},{rows} is outside the image, {width} wide and {height} high")
    return slice(y, y + rows), slice(x, x + columns)


def _within(window: Region, axes: str, shape: tuple[int, ...]) -> Region:
    spans = dict(zip("YX", window, strict=True))
    return tuple(spans.get(name, span) for name, span in zip(axes, whole(shape), strict=True))


def _check_disk(job: Job, drafts: dict[Path, Path], extent: Region, restored_bytes: int) -> None:
    """Fail now, not after an hour. Only TIFFs are counted: they are the large ones, and their size is known."""
    restored = job.outputs["restored"]
    each = 4 * ("variance" in job.outputs) + restored_bytes * (output_format(restored) is TIFF)
    with naming(restored):
        need, free = each * math.prod(shape_of(extent)), shutil.disk_usage(drafts[restored]).free
    if need > free > 0:  # some network file systems always report none
        raise DeblurError(f"the outputs need {need / 2**20:,.0f} MiB, and the disk has {free / 2**20:,.0f} MiB free")


def _record(job: Job, request: Request, psfs: tuple[PSF, ...]) -> Record:
    """File names go without their folders, which a shared picture should not give away."""
    names = [os.path.basename(spec) for spec in request.psfs]
    record = {"source": job.input.name, "psf": " ".join(names), "method": request.settings.method}
    return record | ({"estimate": psfs[0].spec} if psfs[0].spec else {}) | {"version": __version__}


def _preview(image: Image, canvas: _Canvas, psfs: tuple[PSF, ...], window: Region) -> Picture:
    """Of a stack, a plane that is rich in contrast."""
    from vbdeblur.batch.preview import render_preview

    planes = split(image, [2])
    middles = [(span, (span.start + span.stop - PREVIEW_SIDE) // 2) for span in window]
    middle = tuple(slice(max(s.start, at), min(s.stop, at + PREVIEW_SIDE)) for s, at in middles)
    some = planes[:: len(planes) // PREVIEW_PLANES + 1]
    plane = max(some, key=lambda part: float(np.nan_to_num(part.read(middle).values, posinf=0, neginf=0).std()))
    region = plane.locate(middle)
    place = relative(region, canvas.extent)
    rows = slice(None, None, -1 if canvas.picture.bottom_up else 1)

    def shown(values: Array) -> Array:
        values = np.moveaxis(plane.from_image(values), 0, -1)[rows]
        return values if plane.channels == 3 else values[..., 0]

    variance = canvas.rasters.get("variance")
    channel = region[image.axes.find("C" if image.size("C") > 1 else "S")].start if len(psfs) > 1 else 0
    kernel = psfs[channel].kernel
    pixels = render_preview(
        shown(image.pixels[region]),
        shown(canvas.rasters["restored"][place]),
        None if variance is None else np.sqrt(shown(variance[canvas.in_variance(place)].reshape(shape_of(place)))),
        kernel[..., rows, :],
    )
    return Picture(pixels, "YXS", "rgb")
