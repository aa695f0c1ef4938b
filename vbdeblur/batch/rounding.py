"""Restored values go back into the input's type, unless that would change what a scientist measures from them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.files.formats import output_format
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import slabs
from vbdeblur.files.writing import filling, fit_values
from vbdeblur.pipeline.parts import Raster
from vbdeblur.pipeline.rasters import scratch

FLUX_TOLERANCE = 0.01
BACKGROUND = 0.01  # the quantile of a tile's values that is taken for it


class Rounded:
    """Pixels that take floats, and note what the picture's type does to them. `stored` may keep them exact."""

    def __init__(self, blank: Picture, stored: Raster) -> None:
        self.blank, self.stored, self.shape, self.dtype = blank, stored, stored.shape, stored.dtype
        self.clipped = 0
        # For each channel: the flux, and its change; the sources' flux, and what the ceiling cuts from it.
        self._sums: dict[int, Array] = defaultdict(lambda: np.zeros(4))

    def __getitem__(self, region: Any) -> Array:
        return self.stored[region]

    def __setitem__(self, region: Any, values: Any) -> None:
        fitted, clipped = fit_values(values, self.blank)
        self.stored[region] = fitted if fitted.dtype.kind == self.dtype.kind else values
        self.clipped += clipped
        if self.blank.is_measurement:
            if self.blank.tone != "linear" and fitted.dtype.itemsize == 1:  # it may be a scan, whose paper clips
                values = np.minimum(values, np.iinfo(fitted.dtype).max)
            change = fitted - values.astype(float)
            sources = np.maximum(values - np.quantile(values, BACKGROUND), 0).sum(dtype=float)
            channel = region[self.blank.axes.index("C")].start if "C" in self.blank.axes else 0
            self._sums[channel] += abs(values).sum(dtype=float), change.sum(), sources, -change[change < -1].sum()

    @property
    def flux_change(self) -> float:
        """As a share, in the channel where it is greatest. A bright sky must not hide what its stars lose."""
        sums = self._sums.values()
        return max(
            (max(abs(change) / (flux or 1), cut / (sources or 1)) for flux, change, sources, cut in sums), default=0
        )

    @property
    def lost_peaks(self) -> bool:
        return self.blank.tone == "linear" and any(cut for *_, cut in self._sums.values())


@dataclass
class RestoredFile:
    """The file of restored images. Its type, and so perhaps its name, is known only once it is filled."""

    path: Path
    float_path: Path | None  # its name if it has to be floats; None if it can't be
    clipped: int = 0
    notices: list[Notice] = field(default_factory=list)

    @contextmanager
    def filling(self, draft: Path, blanks: Sequence[Picture], turned_over: bool) -> Iterator[Sequence[Raster]]:
        if not (self.float_path and any(blank.is_measurement for blank in blanks)):
            with filling(self.path, draft, blanks, turned_over) as rasters:
                rounded = list(map(Rounded, blanks, rasters))
                yield rounded
            self._judge(rounded)
            return
        shapes = [(blank.pixels.shape, np.result_type(blank.pixels.dtype, np.float32)) for blank in blanks]
        rounded = list(map(Rounded, blanks, (scratch(*each, draft.parent) for each in shapes)))
        yield rounded
        if (change := max(pixels.flux_change for pixels in rounded)) > FLUX_TOLERANCE:
            reason = f"{blanks[0].pixels.dtype.name} would have changed its flux by {change:.1%}"
            self.notices.append(Notice("written-as-floats", f"The image was written as floats: {reason}."))
            self.path, blanks = self.float_path, [blank.blank(as_float=True) for blank in blanks]
        else:
            self._judge(rounded)
        with filling(self.path, draft, blanks, turned_over) as rasters:
            for blank, raster, exact in zip(blanks, rasters, rounded, strict=True):
                for slab in slabs(exact.shape):
                    raster[slab] = fit_values(exact[slab], blank)[0]

    def _judge(self, rounded: Sequence[Rounded]) -> None:
        self.clipped = sum(pixels.clipped for pixels in rounded)
        if (change := max(pixels.flux_change for pixels in rounded)) > FLUX_TOLERANCE:
            cause = f"{output_format(self.path).name} holds only integers, which changed the flux by {change:.1%}"
            self.notices.append(Notice("flux-changed", f"{cause}: write a .tif file to keep it."))
        elif any(pixels.lost_peaks for pixels in rounded):
            sentence = "The brightest peaks were clipped to fit the output's type; --float keeps them."
            self.notices.append(Notice("output-clipped", sentence))
