"""One exposure, read as light with its noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from vbdeblur.core.arrays import Array, Region
from vbdeblur.core.settings import Settings
from vbdeblur.model.camera import Camera
from vbdeblur.model.noise import Noise
from vbdeblur.model.sample import choose_sample
from vbdeblur.model.sensor import RIPPLE
from vbdeblur.model.source import Block
from vbdeblur.operators.convolution import Convolution
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.parts import Image, Part, split

UNKNOWN = PSF(np.ones((1, 1)), "estimate")  # of a shot for which none could be estimated, and which is left out
SHARPEST_UNKNOWN = np.outer([1, 4, 1], [1, 4, 1]) / 36  # stands for a PSF that is still to be estimated


class World(Protocol):
    """World coordinates, such as astropy's `WCS`."""

    def pixel_to_world(self, x: Array, y: Array, /) -> object: ...

    def world_to_pixel(self, place: object, /) -> tuple[Array, Array]: ...


@dataclass(frozen=True)
class Shot:
    """One of the images to combine. It is opened when its turn comes, and let go afterwards."""

    name: str  # for messages
    open: Callable[[], Image]
    world: Callable[[], World | None] = lambda: None
    bottom_up: bool = False  # displayed with the first row at the bottom


@dataclass(frozen=True)
class Frame:
    """A region of a shot, channels first, in float32."""

    values: Array  # finite: a missing pixel holds a smooth guess
    variance: Array
    present: Array
    clipped: Array


class Plane:
    """One plane of a shot, grey or colour, and how it was recorded."""

    def __init__(self, part: Part, kernel: Array, settings: Settings) -> None:
        self.part, blocks = part, choose_sample(part, (1, 1))
        camera = Camera.fit(blocks, part.dtype, kernel, 0.0, settings)
        self.units, sensor = camera.units, camera.sensor
        self.nearly_clipped = sensor.ceilings[0] - RIPPLE * sensor.quantisation**0.5  # JPEG scatters the ceiling
        # What is clipped may be known from another shot, so no glare is taken out here.
        self._camera = replace(camera, sensor=replace(sensor, ceilings=()))
        self._quick = replace(self._camera, noises=tuple(Noise(noise.typical) for noise in camera.noises))
        some = tuple(slice(max(0, n // 2 - 64), n // 2 + 64) for n in blocks[0].values.shape[1:])
        middles = [
            replace(b, values=b.values[:, *some], noise=b.noise if b.noise is None else b.noise[:, *some])
            for b in blocks[::4]
        ]
        self.variances = np.median(
            [self._observe(block, self._quick).variance[:, ::4, ::4] for block in middles], (0, 2, 3)
        )

    def read(self, region: Region, quick: bool = False) -> Frame:
        """If `quick`, the variance does not follow the light."""
        return self._observe(self.part.read(region), self._quick if quick else self._camera)

    def _observe(self, block: Block, camera: Camera) -> Frame:
        views = camera.observe(block, Convolution(np.ones((1, 1)), block.values.shape[1:]))
        present = np.stack([view.trust > 0 for view in views])
        return Frame(
            np.stack([view.values for view in views]),
            np.stack([np.broadcast_to(view.variance, view.values.shape) for view in views]),
            present,
            present & (block.values >= self.nearly_clipped),
        )


class Exposure:
    """A shot that has been opened. Its `kernel` is None while it is still to be estimated."""

    def __init__(self, shot: Shot, kernel: Array | None, settings: Settings) -> None:
        self.image, self.world, self.kernel = shot.open(), shot.world(), kernel
        sharpest = SHARPEST_UNKNOWN if kernel is None else kernel
        self.planes = [Plane(part, sharpest, settings) for part in split(self.image, [2])]
        self.shape = self.planes[0].part.shape
        self.variances = np.concatenate([plane.variances for plane in self.planes])  # of a typical pixel, per channel
