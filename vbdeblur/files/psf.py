"""From whatever names a PSF (a formula, a file or an array) to the kernels for an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.axes import LIST_AXES
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError, UsageError, explain
from vbdeblur.files.description import Channel
from vbdeblur.files.formats import TIFF, identify, split_hdu
from vbdeblur.optics import families
from vbdeblur.optics.field import measured_field
from vbdeblur.optics.limits import check_psf_values
from vbdeblur.optics.measured import as_kernel, may_hold_many, resample
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import MICROSCOPES, NONE, Formula, parse_spec

if TYPE_CHECKING:
    from vbdeblur.files.picture import Picture
    from vbdeblur.files.psf_file import Sampling, StoredPSF

Spec = str | Path | Array | PSF
SAME_PIXEL = 0.02  # sizes that differ by less than this share are taken to be equal
LOPSIDED = 0.1  # the share of its light that moves when a PSF is turned over, from which its way up matters
MAX_ZOOM = 10  # beyond it, a wrong unit is likelier than another camera
FOCUSED, EVEN = 0.1, 0.4  # the end planes' peak over the brightest plane's: lower in a volume, higher among bands


@dataclass(frozen=True)
class Setting:
    """What an image says about the PSF that it needs."""

    axes: str = "YX"
    shape: Shape = (1, 1)
    voxel: tuple[float, ...] | None = None  # nanometres: (z,) y, x
    pixel_scale: tuple[float, ...] | None = None  # seconds of arc: y, x
    channels: tuple[Channel, ...] = ()
    bottom_up: bool = False  # displayed with the first row at the bottom
    upright: bool = False  # a picture, whose first row is its top

    @classmethod
    def of(cls, picture: Picture) -> Setting:
        shape = picture.image().shape
        sizes = picture.voxel, picture.pixel_scale
        return cls(picture.axes, shape, *sizes, picture.channels, picture.bottom_up, picture.upright)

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


NO_IMAGE = Setting()


def load_psfs(specs: Sequence[Spec], setting: Setting = NO_IMAGE) -> tuple[PSF, ...]:
    """One PSF for all the channels, or one for each. A single spec can give either."""
    channels = setting.channels or (Channel(),)
    if len(specs) == 1:
        return tuple(_load(specs[0], setting, channels))
    each = channels if len(channels) == len(specs) else (Channel(),) * len(specs)
    alone = replace(setting, axes="ZYX", shape=setting.stack or (1, 1, 1))  # none of them can be a cube of bands
    return _alike([psf for spec, channel in zip(specs, each, strict=True) for psf in _load(spec, alone, [channel])])


def load_psf(spec: Spec, *, voxel: tuple[float, ...] | None = None) -> PSF:
    """For an image of which nothing is known but, perhaps, its voxel's size."""
    return load_psfs([spec], Setting(voxel=voxel))[0]


def psf(spec: str | Path | Array) -> Array:
    """The kernel for a spec such as "gauss:2", or for a PSF file. It sums to 1, and its origin is index n // 2."""
    return load_psf(spec).kernel


def split_psfs(specs: Sequence[Spec], count: int, setting: Setting = NO_IMAGE) -> Sequence[Spec]:
    """One for all the shots, or one for each. A stack with a plane for each shot is the latter."""
    if len(specs) not in (1, count):
        raise UsageError(f"{len(specs)} PSFs were given for {count} shots: give one, one per shot, or auto")
    source = parse_spec(specs[0]) if isinstance(specs[0], str) and not _is_none(specs[0]) else specs[0]
    if len(specs) > 1 or not isinstance(source, Path | np.ndarray) or is_matrix(source):
        return specs
    if isinstance(source, np.ndarray):
        return list(source) if source.ndim == 3 and len(source) == count else specs
    from vbdeblur.files.psf_file import read_psf_file

    stored = read_psf_file(source)
    if stored.values.ndim != 3 or len(stored.values) != count:
        return specs
    if stored.estimate:  # a shot that was not used has an empty plane
        from vbdeblur.operators.kernels import trimmed

        return [
            PSF(trimmed(plane) if plane.any() else plane[:1, :1], "estimate", **stored.estimate)
            for plane in stored.values
        ]
    return [_same_way_up(plane, source, stored, setting) for plane in load_psfs(list(stored.values))]


def _load(spec: Spec, setting: Setting, channels: Sequence[Channel]) -> list[PSF]:
    if _is_none(spec):
        return [PSF(np.ones((1, 1)), "none", NONE)]
    source = parse_spec(spec) if isinstance(spec, str) else spec
    try:
        if isinstance(source, PSF):
            return [source]
        if isinstance(source, Formula):
            return _from_formula(source, setting, channels)
        if is_matrix(spec):
            return [_from_matrix(Path(str(spec)), setting)]
        if isinstance(source, Path):
            return _from_file(source, setting)
        return [_from_values(each) for each in _per_band(_checked(np.asarray(source)), setting)]
    except (DeblurError, OSError) as error:
        name = f"'{spec}'" if isinstance(spec, str | Path) else "array"
        raise UsageError(f"PSF {name}: {explain(error, source if isinstance(source, Path) else None)}") from error


def is_matrix(spec: Spec) -> bool:
    return isinstance(spec, str | Path) and Path(spec).suffix.lower() == ".npz"


def _from_matrix(path: Path, setting: Setting) -> PSF:
    from vbdeblur.files.matrix import read_matrix
    from vbdeblur.optics.blur import psf_of_operator

    if setting.shape == NO_IMAGE.shape:
        raise UsageError("a matrix is the blur of one whole frame, so it needs that one image")
    return psf_of_operator(read_matrix(path), setting.stack or (1, setting.size("Y"), setting.size("X")))


def _is_none(spec: Spec) -> bool:
    return isinstance(spec, str) and spec == NONE


def _alike(psfs: Sequence[PSF]) -> tuple[PSF, ...]:
    """`none` takes as many axes as the others have."""
    point = np.ones((1,) * max((psf.ndim for psf in psfs), default=2))
    return tuple(replace(psf, kernel=point) if psf.origin == "none" else psf for psf in psfs)


def upside_down(kernel: Array) -> Array:
    """About its origin, which is the middle row only if their number is odd. A field's rows of kernels turn too."""
    rows = [(0, 0)] * (kernel.ndim - 2) + [(0, 1 - kernel.shape[-2] % 2), (0, 0)]
    return np.flip(np.pad(kernel, rows), (0, 2) if kernel.ndim == 4 else -2).copy()


def _from_formula(formula: Formula, setting: Setting, channels: Sequence[Channel]) -> list[PSF]:
    """Its angle is as displayed, so it is mirrored where the first row is shown last."""
    if formula.family not in MICROSCOPES:
        kernel = getattr(families, formula.family)(**formula.parameters)
        if setting.bottom_up and "angle" in formula.parameters:
            formula = Formula(formula.family, formula.parameters | {"angle": -formula.parameters["angle"]})
        return [PSF(upside_down(kernel) if setting.bottom_up else kernel, "formula", formula=formula)]
    from vbdeblur.files.psf_optics import microscope_psfs

    found = microscope_psfs(formula, setting, channels)
    return found if len({each.spec for each in found}) > 1 else found[:1]


def _from_file(path: Path, setting: Setting) -> list[PSF]:
    from vbdeblur.files.psf_file import read_psf_file

    values, sampling, notes, estimate, _ = stored = read_psf_file(path)
    if estimate:  # a repair could take its faint parts for noise
        kernel = measured_field(values) if _is_field(values) else as_kernel(values, repair=False)[0]
        return [PSF(kernel, "estimate", **estimate)]
    found = (_resampled(_from_values(each), sampling, setting) for each in _per_band(_checked(values), setting))
    return [_same_way_up(replace(each, notices=(*notes, *each.notices)), path, stored, setting) for each in found]


def _same_way_up(found: PSF, path: Path, stored: StoredPSF, setting: Setting) -> PSF:
    """A picture and a FITS image are matched as they are displayed."""
    from vbdeblur.files.picture import are_opposite, row_order_notice

    if not stored.picture:
        return found
    turned, other = are_opposite(stored.picture, setting), upside_down(found.kernel)
    if not (turned or (setting.bottom_up and identify(split_hdu(path)[0]) is TIFF)):
        return found
    moved = abs(other - upside_down(other)).sum() / other.sum() / 2
    notices = [row_order_notice(f"The PSF '{path}'", turned)] * bool(moved > LOPSIDED)
    if turned:
        finer = found.oversampled
        found = replace(found, kernel=other, oversampled=finer and (upside_down(finer[0]), finer[1]))
    return replace(found, notices=(*found.notices, *notices))


def _per_band(values: Array, setting: Setting) -> list[Array]:
    """The planes of a cube that holds a PSF for each of the image's bands; otherwise the values as they are."""
    if values.ndim != 3 or len(values) == 1:
        return [values]
    if not setting.stack:
        return list(values) if len(values) in map(setting.size, "CS") else [values]
    if len(values) != setting.unnamed:
        return [values]
    peaks = values.max((1, 2)).astype(float) - np.median(values)
    ends = peaks[[0, -1]].max()
    if ends < FOCUSED * peaks.max() or (ends < peaks.max() and np.allclose(values, values[::-1], 1e-6, 0)):
        return [values]
    if ends > EVEN * peaks.max():
        return list(values)
    raise UsageError(
        f"its {len(values)} planes may be a PSF for each of the image's bands, or one 3-D PSF: "
        "say which with --axes CYX or --axes ZYX"
    )


def _resampled(found: PSF, own: Sampling, setting: Setting) -> PSF:
    """On the image's pixels, if its own are known to differ."""
    if own.voxel and setting.voxel:
        sizes, wanted, unit = own.voxel, setting.voxel, " nm"
    elif own.pixel_scale and setting.pixel_scale:
        sizes, wanted, unit = own.pixel_scale, setting.pixel_scale, " arcsec"
    else:
        sizes, wanted, unit = (1 / own.oversampling,) * 2, (1, 1), ""
    shared = min(len(sizes), len(wanted), found.ndim)
    zooms = np.divide(sizes[-shared:], wanted[-shared:])
    before, after = (" x ".join(f"{size:.4g}" for size in each[-shared:]) + unit for each in (sizes, wanted))
    if zooms.max() > MAX_ZOOM or zooms.min() * max(MAX_ZOOM, 2 * own.oversampling) < 1:
        raise UsageError(f"its pixels are {before} and the image's {after}: correct one file's pixel size")
    if abs(zooms - 1).max() <= SAME_PIXEL:
        return found
    each = [1.0] * (found.ndim - shared) + zooms.tolist()
    if found.is_field:
        kernel = np.array([[resample(one, each) for one in row] for row in found.kernel])
    else:
        kernel = resample(found.kernel, each)
    note = Notice("psf-resampled", f"The PSF was resampled from pixels of {before} to the image's {after}.")
    oversampled = None
    if found.ndim == 2 and zooms.max() < 1 and np.ptp(zooms) < SAME_PIXEL * zooms.max():
        from vbdeblur.optics.finer import through_pixel

        oversampled = through_pixel(found.kernel, 1 / zooms[-1]), float(1 / zooms[-1])
    return replace(found, kernel=kernel, oversampled=oversampled, notices=(*found.notices, note))


def _is_field(values: Array) -> bool:
    return values.ndim == 4 and values.shape[:2] != (1, 1)


def _checked(values: Array) -> Array:
    if values.dtype.kind not in "buif":
        raise UsageError(f"its values must be real numbers, not {values.dtype}")
    if values.size == 0:
        raise UsageError("it is empty")
    check_psf_values(values.shape)
    return values


def _from_values(values: Array) -> PSF:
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
    if may_hold_many(values):
        from vbdeblur.blind.beads import psf_of_beads

        if averaged := psf_of_beads(values):
            return replace(averaged, notices=(*notes, *averaged.notices))
    kernel, repairs = as_kernel(values)
    return PSF(kernel, notices=(*notes, *repairs))
