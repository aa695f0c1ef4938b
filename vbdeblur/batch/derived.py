"""The outputs that need the errors' correlations: draws from the posterior, and measurements of labelled objects."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vbdeblur.batch.canvas import Canvas
from vbdeblur.batch.request import Request
from vbdeblur.batch.series import Series
from vbdeblur.core.arrays import Array, relative, shape_of, whole
from vbdeblur.core.axes import LIST_AXES
from vbdeblur.core.notices import Notice
from vbdeblur.files.aids import read_labels
from vbdeblur.files.picture import Deferred
from vbdeblur.pipeline.draws import Piece
from vbdeblur.pipeline.finer import on_fine_grid
from vbdeblur.pipeline.measures import Measures
from vbdeblur.pipeline.parts import split

LISTED = 8  # the most labels that a warning names


class Derived:
    """One series' share of them, made as its tiles arrive. It adds the draws to the canvas's blanks."""

    def __init__(self, series: Series, canvas: Canvas, request: Request) -> None:
        self.canvas, self.count, self.seed = canvas, request.draws or 0, series.settings.seed
        self.measures, self.is_cropped = None, request.region is not None
        self.notices: list[Notice] = []
        if request.measure:
            image, blurred = series.image, split(series.image, [psf.ndim for psf in series.psfs])[0].spatial
            labels = read_labels(request.measure, series.picture)
            shape = shape_of(on_fine_grid(whole(image.shape), image.axes, series.settings.scale))
            self.notices += labels.notices
            self.measures = Measures(labels.pixels, shape, image.axes, blurred, self.seed, series.scale)
        if self.count:
            like = canvas.blanks["variance"]
            canvas.blanks["draws"] = replace(
                like,
                pixels=Deferred((self.count, *like.pixels.shape), np.float32),
                axes=next(letter for letter in LIST_AXES if letter not in like.axes) + like.axes,
                native={key: value for key, value in like.native.items() if key not in ("ome", "imagej")},
                record=like.record | {"content": "draws"},
            )

    @property
    def wanted(self) -> bool:
        return bool(self.count or self.measures)

    def add(self, piece: Piece) -> None:
        if self.measures:
            self.measures.add(piece)
        place = self.canvas.in_variance(relative(piece.region, self.canvas.extent))
        for number, error in enumerate(piece.errors(self.count, self.seed) if self.count else ()):
            with np.errstate(over="ignore"):
                draw = (piece.mean + error).astype(np.float32)
            self.canvas.rasters["draws"][slice(number, number + 1), *place] = draw.reshape(1, *shape_of(place))

    def table(self) -> Array:
        """Under `--region` it has one more column: how many of each object's pixels lie outside, and aren't summed."""
        assert self.measures
        table = self.measures.table()
        if not self.is_cropped:
            return table
        cut = np.array(self.measures.pixels_left_out(), table.dtype["pixels"])
        absent = {key[-1] for key in self.measures.sizes} - set(table["label"].tolist())
        if cut.any():
            sentence = f"The region cuts through objects ({_some(table['label'][cut > 0])}), so their sums are partial"
            self.notices.append(Notice("objects-cut", f"{sentence}: the column pixels_cut says by how much."))
        if absent:
            self.notices.append(Notice("objects-left-out", f"Objects outside the region have no row: {_some(absent)}."))
        rows = [(*row, pixels) for row, pixels in zip(table.tolist(), cut, strict=True)]
        return np.array(rows, [*table.dtype.descr, ("pixels_cut", cut.dtype)])


def _some(labels: Iterable[int]) -> str:
    first, rest = np.split(np.unique(list(labels)), [LISTED])
    return ", ".join(map(str, first)) + f" and {len(rest):,} more" * bool(len(rest))


def write_measures(path: Path, tables: Sequence[Array]) -> None:
    """One table for each series of the input."""
    columns = list(dict.fromkeys(name for table in tables for name in table.dtype.names or ()))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns + ["series"] * (len(tables) > 1), lineterminator="\n")
        writer.writeheader()
        for number, table in enumerate(tables):
            series = {"series": number} if len(tables) > 1 else {}
            writer.writerows(dict(zip(table.dtype.names or (), row, strict=True)) | series for row in table.tolist())
