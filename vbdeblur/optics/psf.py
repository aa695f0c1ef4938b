"""A point spread function, with where it came from and how far it can be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice

ESTIMATE_DOUBT = 0.15  # see `PSF.doubt`


@dataclass(frozen=True, eq=False)
class PSF:
    kernel: Array  # a plane or a volume that sums to 1, with its origin at index n // 2
    origin: Literal["formula", "values", "estimate"] = "values"  # a formula's angle is as displayed
    spec: str | None = None  # text for --psf that gives this kernel, where that isn't what the user typed
    doubt: float = 0.0  # the error to expect from it, over the change that restoring makes
    notices: tuple[Notice, ...] = ()
