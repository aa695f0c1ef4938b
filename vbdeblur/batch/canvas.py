"""The outputs that have a series' shape, which are filled in as its tiles arrive."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from vbdeblur.batch.series import Series
from vbdeblur.core.arrays import Array, Region, relative, shape_of
from vbdeblur.core.notices import Notice
from vbdeblur.files.picture import VARIANCE, Record
from vbdeblur.pipeline.parts import Raster

VARIANCE_LOST = Notice(
    "variance-range",
    "The variances are outside the range of float32: rescale the image's values, and restore it again.",
)


class Canvas:
    """Each of `blanks` whose kind the job has a name for becomes a file, and its pixels appear in `rasters`."""

    def __init__(self, series: Series, as_float: bool, record: Record) -> None:
        self.picture, self.extent = picture, extent = series.picture.enlarged(series.scale), series.extent
        opaque = tuple(
            slice(0, span.stop - picture.alpha) if name == "S" else span
            for name, span in zip(picture.axes, extent, strict=True)
        )
        self.blanks = {
            "variance": replace(picture.blank(opaque, as_float=True).without_looks(), record=VARIANCE | record),
            "restored": replace(picture.blank(extent, as_float), record=dict(record)),
        }
        self.rasters: dict[str, Raster] = {}
        self.notices: set[Notice] = set()

    def paint(self, region: Region, mean: Array, variance: Array | None) -> None:
        place, restored = relative(region, self.extent), self.rasters["restored"]
        restored[place] = mean
        if self.picture.alpha:
            axis, size = self.picture.axes.index("S"), self.picture.size("S")
            opacity = (*region[:axis], slice(size - 1, size), *region[axis + 1 :])
            restored[relative(opacity, self.extent)] = self.picture.pixels[opacity]
        if variance is not None and "variance" in self.rasters:
            largest, limits = float(variance.max()), np.finfo(np.float32)
            if 0 < largest < float(limits.tiny) or float(limits.max) < largest < math.inf:
                self.notices.add(VARIANCE_LOST)
            place = self.in_variance(place)
            with np.errstate(over="ignore"):
                self.rasters["variance"][place] = variance.astype(np.float32).reshape(shape_of(place))

    def add_to_records(self, findings: Record) -> None:
        for blank in self.blanks.values():
            blank.record.update(findings)

    def in_variance(self, place: Region) -> Region:
        """Grey with alpha has an axis of samples, which its variance map lacks."""
        kept = self.blanks["variance"].axes
        return tuple(span for name, span in zip(self.picture.axes, place, strict=True) if name in kept)
