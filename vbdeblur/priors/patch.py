"""A mixture of Gaussians on 8×8 patches: a shape k, a scale s, then x | k, s ~ N(0, s Cₖ)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array

SIDE = 8
SCALES = 4.0 ** np.arange(-4, 2)
FILE = Path(__file__).with_name("patch.npz")


@dataclass(frozen=True)
class PatchPrior:
    """Of patches less their means, for a photograph that spans 0 to 1."""

    roots: Array  # (shapes, 64, 63), with Cₖ = roots[k] @ roots[k].T
    weights: Array  # (shapes, scales), summing to 1


@cache
def patch_prior() -> PatchPrior:
    with np.load(FILE) as stored:
        return PatchPrior(stored["roots"].astype(float), stored["weights"].astype(float))
