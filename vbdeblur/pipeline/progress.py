"""How much of an image is done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[float], None]  # is told the share that is done


@dataclass
class Meter:
    """Counts pixels. Within a tile it creeps on with each iteration, since nobody knows how many there will be."""

    report: Progress | None
    total: int
    done: int = 0
    tile_pixels: int = 0
    _left: float = 1.0  # of the tile that is being solved

    def iterated(self, share: float) -> None:
        self._left *= 1 - min(share, 0.5)
        self._show()

    def finished(self, pixels: int) -> None:
        self.done, self._left = self.done + pixels, 1.0
        self._show()

    def _show(self) -> None:
        if self.report:
            self.report((self.done + self.tile_pixels * (1 - self._left)) / self.total)
