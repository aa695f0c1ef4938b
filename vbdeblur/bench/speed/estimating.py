"""Estimating a PSF, alone and within the whole command."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import imageio.v3 as iio
import numpy as np

from vbdeblur.bench.speed import inputs
from vbdeblur.bench.speed.clock import Timing, race, vbdeblur
from vbdeblur.blind.forms import Trail
from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import available_cores
from vbdeblur.pipeline.estimating import estimate_blur
from vbdeblur.pipeline.parts import Image

if TYPE_CHECKING:
    from vbdeblur.bench.speed.sections import Sizes


def blind(sizes: Sizes) -> Iterator[Timing]:
    """estimating the PSF of a shaken colour photograph"""
    # 256 and 800 pixels on a side, and 16 megapixels.
    thumbnail, small, large = map(_shaken, (sizes.thumbnail, sizes.small * 8 // 5, sizes.large * 8 // 3))
    for spec, image in (("motion:auto", thumbnail), ("auto", thumbnail), ("auto", small), ("auto", large)):
        job = partial(estimate_blur, Image(image, "YXS"), spec, available_cores())
        yield race(f"{spec}, {len(image)}x{len(image)}", job)
    iio.imwrite("shaken.jpg", large, quality=92)
    command = vbdeblur("restore", "shaken.jpg", "--psf", "auto", "--overwrite")
    yield race(f"the whole command, {len(large)}x{len(large)}", command, len(large) ** 2)


def _shaken(side: int) -> Array:
    kernel = Trail.random(np.random.default_rng(0), min(side / 12, 25)).kernel
    planes = np.moveaxis(inputs.scene(side, side, "coffee"), -1, 0)
    return inputs.eight_bit(np.dstack([inputs.blurred(plane, kernel) for plane in planes]))
