"""From whatever names a PSF (a formula, a file or an array) to a kernel."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.files.failures import explain
from vbdeblur.optics import families
from vbdeblur.optics.field import measured_field
from vbdeblur.optics.limits import check_psf_values
from vbdeblur.optics.measured import as_kernel, resample
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.optics.specs import Formula, parse_spec

Voxel = tuple[float, ...]  # nanometres: (z,) y, x
SAME_PIXEL = 0.02  # sizes that differ by less than this share are taken to be equal
MAX_ZOOM = 10  # beyond it, a wrong unit is likelier than another camera


def load_psf(spec: str | Path | Array, *, voxel: Voxel | None = None) -> PSF:
    """Make or read the PSF for an image whose voxel size, if known, is `voxel`."""
    source = parse_spec(spec) if isinstance(spec, str) else spec
    try:
        if isinstance(source, Formula):
            return PSF(_evaluate(source, voxel), "formula")
        return _from_file(source, voxel) if isinstance(source, Path) else _from_values(np.asarray(source))
    except (DeblurError, OSError) as error:
        name = f"'{spec}'" if isinstance(spec, str | Path) else "array"
        raise UsageError(f"PSF {name}: {explain(error, source if isinstance(source, Path) else None)}") from error


def psf(spec: str | Path | Array) -> Array:
    """The kernel for a spec such as "gauss:2", or for a PSF file. It sums to 1, and its origin is index n // 2."""
    return load_psf(spec).kernel


def _evaluate(formula: Formula, voxel: Voxel | None) -> Array:
    if formula.family != "widefield":
        return getattr(families, formula.family)(**formula.parameters)
    from vbdeblur.optics.widefield import widefield

    given = formula.parameters
    z, y, x = (None, None, None, *(voxel or ()))[-3:]
    z, y, x = given.get("step", z), given.get("pixel", y), given.get("pixel", x)
    if y is None or x is None:
        raise UsageError("no pixel size is known: add pixel= and step=, in nanometres")
    if z is None:
        raise UsageError("the distance between planes is not known: add step=, in nanometres (for one plane, use airy)")
    return widefield(given["na"], given["wavelength"], given["index"], (z, y, x))


def _from_file(path: Path, voxel: Voxel | None) -> PSF:
    from vbdeblur.files.psf_file import read_psf_file

    values, own_voxel, notes, estimated = read_psf_file(path)
    if estimated:  # a repair could take its faint parts for noise
        kernel = measured_field(values) if _is_field(values) else as_kernel(values, repair=False)[0]
        return PSF(kernel, "estimate", doubt=ESTIMATE_DOUBT)
    found = _from_values(values)
    kernel, notes = found.kernel, [*notes, *found.notices]
    if own_voxel and voxel:
        shared = min(len(own_voxel), len(voxel), found.ndim)
        own, wanted = own_voxel[-shared:], voxel[-shared:]
        zooms = np.divide(own, wanted)
        own_text, wanted_text = (" x ".join(f"{size:.4g}" for size in sizes) + " nm" for sizes in (own, wanted))
        if zooms.max() > MAX_ZOOM or zooms.min() < 1 / MAX_ZOOM:
            raise UsageError(f"its pixels are {own_text} and the image's {wanted_text}: correct one file's pixel size")
        if abs(zooms - 1).max() > SAME_PIXEL:
            each = [1.0] * (found.ndim - shared) + zooms.tolist()
            kernel = (
                np.array([[resample(k, each) for k in row] for row in kernel])
                if found.is_field
                else resample(kernel, each)
            )
            notes.append(
                Notice(
                    "psf-resampled", f"The PSF was resampled from pixels of {own_text} to the image's {wanted_text}."
                )
            )
    return PSF(kernel, notices=tuple(notes))


def _is_field(values: Array) -> bool:
    return values.ndim == 4 and values.shape[:2] != (1, 1)


def _from_values(values: Array) -> PSF:
    if values.dtype.kind not in "buif":
        raise UsageError(f"its values must be real numbers, not {values.dtype}")
    if values.size == 0:
        raise UsageError("it is empty")
    check_psf_values(values.shape)
    if _is_field(values):
        return PSF(measured_field(values))
    notes = []
    values = values.squeeze(tuple(axis for axis, n in enumerate(values.shape[:-2]) if n == 1))
    if values.ndim == 3 and values.shape[2] == 1 < values.shape[1]:  # one channel, last
        values = values[..., 0]
    if values.ndim == 3 and values.shape[2] == 3 and min(values.shape[:2]) > 6:
        values = values.mean(axis=2, dtype=float)
        notes.append(Notice("psf-axes", "The PSF's last axis was taken for three colours, and they were averaged."))
    if values.ndim == 1:
        values = values[None]
        notes.append(Notice("psf-axes", "The PSF has one axis, so it was taken for a horizontal blur."))
    if values.ndim not in (2, 3):
        raise UsageError(
            f"it has {values.ndim} axes, and needs 2 or 3, or 4 for a field: give each channel's PSF by itself"
        )
    kernel, repairs = as_kernel(values)
    return PSF(kernel, notices=(*notes, *repairs))
