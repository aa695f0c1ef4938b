"""From whatever names a PSF (a formula, a file or an array) to a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vbdeblur.arrays import Array
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.files.table import read_table
from vbdeblur.model import families
from vbdeblur.model.limits import check_psf_values
from vbdeblur.model.measured import as_kernel
from vbdeblur.model.specs import Formula, parse_spec

Voxel = tuple[float, ...]  # nanometres: (z,) y, x


@dataclass(frozen=True)
class PSF:
    kernel: Array  # 2-D or 3-D; sums to 1; its origin is index n // 2
    notes: tuple[str, ...] = ()  # a sentence for each repair that it needed
    from_formula: bool = False  # then its angle is as displayed, with the first row at the top


def load_psf(spec: str | Path | Array, *, voxel: Voxel | None = None) -> PSF:
    """Make or read the PSF for an image whose voxel size, if known, is `voxel`."""
    source = parse_spec(spec) if isinstance(spec, str) else spec
    try:
        if isinstance(source, Formula):
            return PSF(_evaluate(source, voxel), from_formula=True)
        if isinstance(source, Path):
            import imageio.v3 as iio

            source = (
                np.load(source)
                if source.suffix == ".npy"
                else read_table(source)
                if source.suffix in (".csv", ".txt")
                else iio.imread(source)
            )
        return _from_values(np.asarray(source))
    except DeblurError as error:
        name = f"'{spec}'" if isinstance(spec, str | Path) else "array"
        raise UsageError(f"PSF {name}: {error}") from error


def psf(spec: str | Path | Array) -> Array:
    """The kernel for a spec such as "gauss:2", or for a PSF file. It sums to 1, and its origin is index n // 2."""
    return load_psf(spec).kernel


def _evaluate(formula: Formula, voxel: Voxel | None) -> Array:
    if formula.family != "widefield":
        return getattr(families, formula.family)(**formula.parameters)
    from vbdeblur.model.widefield import widefield

    given = formula.parameters
    z, y, x = (None, None, None, *(voxel or ()))[-3:]
    z, y, x = given.get("step", z), given.get("pixel", y), given.get("pixel", x)
    if y is None or x is None:
        raise UsageError("no pixel size is known: add pixel= and step=, in nanometres")
    if z is None:
        raise UsageError("the distance between planes is not known: add step=, in nanometres (for one plane, use airy)")
    return widefield(given["na"], given["wavelength"], given["index"], (z, y, x))


def _from_values(values: Array) -> PSF:
    if values.dtype.kind not in "buif":
        raise UsageError(f"its values must be real numbers, not {values.dtype}")
    if values.size == 0:
        raise UsageError("it is empty")
    check_psf_values(values.shape)
    notes = []
    while values.ndim > 2 and 1 in (len(values), values.shape[-1]):
        values = values[0] if len(values) == 1 else values[..., 0]
    if values.ndim == 3 and values.shape[2] == 3 and min(values.shape[:2]) > 6:
        values = values.mean(axis=2, dtype=float)
        notes.append("The PSF's last axis was taken for three colours, and they were averaged.")
    if values.ndim == 1:
        values = values[None]
        notes.append("The PSF has one axis, so it was taken for a horizontal blur.")
    if values.ndim not in (2, 3):
        raise UsageError(f"it has {values.ndim} axes, and needs 2 or 3: give each channel's PSF by itself")
    kernel, repairs = as_kernel(values)
    return PSF(kernel, (*notes, *repairs))
