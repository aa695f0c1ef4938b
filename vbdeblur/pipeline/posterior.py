"""A result that is held in memory, with the means to draw from it and to measure it later."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import using_cores
from vbdeblur.errors import UsageError
from vbdeblur.pipeline.draws import Piece, check_draws
from vbdeblur.pipeline.measures import Measures
from vbdeblur.pipeline.workers import free_memory


@dataclass(frozen=True, eq=False)
class TiledPosterior:
    mean: Array
    variance: Array | None
    axes: str
    blurred: str  # the axes that the PSF spans
    settings: Settings
    cores: int
    scale: int  # of the result over the input
    pieces: list[Piece] = field(default_factory=list)

    def keep(self, piece: Piece) -> None:
        """Once its values are in `mean` and `variance`, which it then shares."""
        assert self.variance is not None
        self.pieces.append(replace(piece, mean=self.mean[piece.region], variance=self.variance[piece.region]))

    def draws(self, count: int, seed: int) -> Array:
        check_draws(self.settings)
        if (need := 4 * count * self.mean.size) > free_memory():
            raise UsageError(
                f"{count:,} draws need {need / 2**30:,.1f} GiB, which is not free: take a few with each seed"
            )
        draws = np.empty((count, *self.mean.shape), np.float32)
        with using_cores(self.cores):
            for piece in self.pieces:
                for draw, error in zip(draws, piece.errors(count, seed), strict=True):
                    np.add(piece.mean, error, out=draw[piece.region])
        return draws

    def measure(self, labels: Array) -> Array:
        check_draws(self.settings)
        measures = Measures(labels, self.mean.shape, self.axes, self.blurred, self.settings.seed, self.scale)
        with using_cores(self.cores):
            for piece in self.pieces:
                measures.add(piece)
        return measures.table()
