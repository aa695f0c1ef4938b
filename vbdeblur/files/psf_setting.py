"""What an image says about the PSF that it needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from vbdeblur.core.arrays import Shape
from vbdeblur.core.axes import LIST_AXES
from vbdeblur.files.channels import Channel

if TYPE_CHECKING:
    from vbdeblur.files.picture import Picture


@dataclass(frozen=True)
class Setting:
    axes: str = "YX"
    shape: Shape = (1, 1)
    voxel: tuple[float, ...] | None = None  # nanometres: (z,) y, x
    pixel_scale: tuple[float, ...] | None = None  # seconds of arc: y, x
    channels: tuple[Channel, ...] = ()
    bottom_up: bool = False  # displayed with the first row at the bottom

    @classmethod
    def of(cls, picture: Picture) -> Setting:
        shape = picture.image().shape
        return cls(picture.axes, shape, picture.voxel, picture.pixel_scale, picture.channels, picture.bottom_up)

    def size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def unnamed(self) -> int:
        """The size of the one axis that may be depth or bands, or 1."""
        sizes = [size for size in map(self.size, LIST_AXES) if size > 1]
        return sizes[0] if len(sizes) == 1 and self.size("Z") == 1 else 1

    @property
    def stack(self) -> Shape | None:
        """The shape that a 3-D PSF would blur."""
        depth = max(self.size("Z"), self.unnamed)
        return (depth, self.size("Y"), self.size("X")) if depth > 1 else None
