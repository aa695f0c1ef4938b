"""Which PSF goes with which of the shots that are combined."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import UsageError
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.optics.specs import parse_spec

Spec = str | Path | Array | PSF


def split_psfs(specs: Sequence[Spec], count: int) -> Sequence[Spec]:
    """One for all the shots, or one for each. A stack with a plane for each shot is the latter."""
    if len(specs) not in (1, count):
        raise UsageError(f"{len(specs)} PSFs were given for {count} shots: give one, one per shot, or auto")
    source = parse_spec(specs[0]) if isinstance(specs[0], str) else specs[0]
    values, estimate = source, None
    if len(specs) == 1 and isinstance(source, Path):
        from vbdeblur.files.psf_file import read_psf_file

        values, _, _, estimate = read_psf_file(source)
    if len(specs) > 1 or not (isinstance(values, np.ndarray) and values.ndim == 3 and len(values) == count):
        return specs
    return [PSF(plane / plane.sum(), "estimate", doubt=ESTIMATE_DOUBT) if estimate else plane for plane in values]
