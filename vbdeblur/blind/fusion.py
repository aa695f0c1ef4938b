"""Run the network that fuses a picture with its restoration under a PSF that may be wrong. `training.fusion` makes it.

In each place it decides how far to trust that restoration, deblurs what is left, and gives the posterior's variance.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vbdeblur.core.arrays import Array, Region
from vbdeblur.core.networks import load_network
from vbdeblur.core.threads import thread_map

NETWORK = Path(__file__).with_name("fusion.onnx")
STRIDE = 16  # pixels a side of its coarsest cells
PATCH, OVERLAP = 416, 32  # it runs on patches of at most so many pixels a side, which reach so far past that


class Fused(NamedTuple):
    """Channels are first, and white is 1."""

    mean: Array
    variance: Array
    trust: Array  # the weight of the restoration, from 0 to 1
    blur: Array  # of the picture itself: the square root of its covariance, as that matrix's mean, plus and cross terms

    @property
    def spread(self) -> Array:
        """The blur's standard deviation along its longest axis, in pixels."""
        return np.asarray(self.blur[0] + np.hypot(*self.blur[1:]))


class Clues(NamedTuple):
    """What the whole frame says of the PSF, which no patch of it can tell."""

    score: float = 0.0  # see `PSF.score`
    is_partial: bool = False
    shape: float = 0.0  # see `kernels.unlike_gaussian`: a Gaussian's score says little of its width


def fuse(picture: Array, restored: Array | None = None, misfit: Array | None = None, clues: Clues = Clues()) -> Fused:  # noqa: B008
    """For one channel or three. With no restoration, the network works from the picture alone.

    `misfit` has three planes: the luma of the picture less the restoration blurred again, that of the restoration's
    standard deviation, and its kernel's standard deviation along the longest axis.
    """
    channels, shape = len(picture), picture.shape[1:]
    parts = (picture, picture if restored is None else restored, np.float32(0) if misfit is None else misfit)

    def run(region: Region) -> Array:
        planes = np.concatenate([np.broadcast_to(part, (3, *shape))[:, *region] for part in parts], dtype=np.float32)
        margins = [(0, 0), *((0, -n % STRIDE) for n in planes.shape[1:])]
        inputs = {"planes": np.pad(planes, margins, "symmetric")[None], "clues": np.array([clues], np.float32)}
        output = load_network(NETWORK).run(None, inputs)[0]
        return output[0, :, : planes.shape[1], : planes.shape[2]]

    patches = list(product(*map(_spans, shape)))
    total = np.zeros((10, *shape), np.float32)
    outputs = thread_map(run, [(rows, columns) for (rows, _), (columns, _) in patches])
    for ((rows, down), (columns, across)), output in zip(patches, outputs, strict=True):
        total[:, rows, columns] += output * (down[:, None] * across)
    return Fused(total[:channels], total[3 : 3 + channels], total[6], total[7:])


def _spans(length: int) -> Iterator[tuple[slice, Array]]:
    """Each patch's pixels along an axis, with weights that fade it into its neighbours."""
    count = math.ceil(length / PATCH)
    cuts = [length * index // count // STRIDE * STRIDE for index in range(count)]
    for start, stop in pairwise([*cuts, length]):
        span = slice(max(start - OVERLAP, 0), min(stop + OVERLAP, length))
        pixels = np.arange(span.start, span.stop, dtype=np.float32) + 0.5
        inside = np.minimum(pixels - start if start else np.inf, stop - pixels if stop < length else pixels * np.inf)
        yield span, (0.5 + inside / OVERLAP).clip(0, 1)
