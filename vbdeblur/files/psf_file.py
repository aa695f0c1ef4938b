"""The values in a PSF's file, in and out."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError
from vbdeblur.files.formats import FITS, NPY, extension_of, identify, output_format, split_hdu
from vbdeblur.files.picture import Picture, Record
from vbdeblur.files.reading import open_picture
from vbdeblur.files.staging import naming, staged
from vbdeblur.files.table import read_table
from vbdeblur.files.writing import write_picture
from vbdeblur.optics.fringes import Fringe, Fringes
from vbdeblur.optics.limits import MAX_PSF_WIDTH, check_psf_values
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF, USUAL_SCORE

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
ESTIMATE = {"content": "estimated PSF"}  # in the record of a file
MORE_IMAGES = Notice(
    "psf-more-images", "The PSF's file holds several images, and the first was used: choose as in psf.fits[NAME]."
)


class Sampling(NamedTuple):
    voxel: tuple[float, ...] | None = None  # nanometres
    pixel_scale: tuple[float, ...] | None = None  # seconds of arc
    oversampling: float = 1.0  # its pixels to one of the detector's


class StoredPSF(NamedTuple):
    values: Array  # brightnesses
    sampling: Sampling
    notes: list[Notice]
    estimate: dict[str, Any] | None = None  # if it is ours: what was found beside the kernel, as fields of `PSF`
    picture: Picture | None = None  # unless it is a table


def read_psf_file(path: Path) -> StoredPSF:
    """Any file but an image is a table."""
    path, hdu = split_hdu(path)
    if not extension_of(path):
        return StoredPSF(read_table(path), Sampling(), [])
    picture = open_picture(path, hdu=hdu)
    check_psf_values(picture.pixels.shape)
    notes = [MORE_IMAGES] * any(notice.code == "more-images" for notice in picture.notices)
    notes += [notice for notice in picture.notices if notice.code == "option-unused"]
    values, sampling = picture.pixels[...], _sampling(picture)
    if identify(path) in (NPY, FITS):  # they don't name their axes
        return StoredPSF(values, sampling, notes, None, picture)
    if values.ndim == 4 and picture.axes.endswith("YX") and "C" not in picture.axes:  # a field, whatever their names
        return StoredPSF(values, sampling, notes, _findings(picture.record), picture)
    if picture.size("C") > 1 or picture.size("T") > 1:
        raise DeblurError(f"it holds several channels or times ({picture.axes}): save each channel's PSF by itself")
    if "S" in picture.axes:
        values, differ = _brightness(np.moveaxis(values, picture.axes.index("S"), 0).astype(float), picture)
        notes += [
            Notice("psf-colours", "The PSF's colours differ, and were averaged: repeat --psf to give one per channel.")
        ] * differ
    return StoredPSF(values, sampling, notes, _findings(picture.record), picture)


def estimate_record(psf: PSF) -> Record:
    """All that a restoration takes from an estimate, besides its kernel."""
    fringes = psf.fringes and [each._asdict() for each in psf.fringes]
    found = {name: getattr(psf, name) for name in ("doubt", "score", "linear_light", "is_partial")}
    return ESTIMATE | found | {"fringes": fringes}


def _findings(record: Record) -> dict[str, Any] | None:
    """Release 0.1.0 saved the kernel alone. 0.2.0 added `unresolved`, which the fusion network now finds itself."""
    if not ESTIMATE.items() <= record.items():
        return None
    try:
        doubt, score = float(record.get("doubt", ESTIMATE_DOUBT)), float(record.get("score", USUAL_SCORE))
        colours = [Fringe(*map(float, Fringe(**each))) for each in record.get("fringes") or ()]
        fringes, linear_light = Fringes(*colours) if colours else None, record.get("linear_light")
        is_sound = bool(np.all(np.abs([doubt, score, *np.ravel(colours)]) <= MAX_PSF_WIDTH))
    except (TypeError, ValueError):
        is_sound = False
    is_partial = record.get("is_partial", False)
    if not is_sound or linear_light not in (None, True, False) or is_partial not in (True, False):
        raise DeblurError("the record of what was estimated with it is damaged: estimate it again")
    return {"doubt": doubt, "score": score, "linear_light": linear_light, "is_partial": is_partial, "fringes": fringes}


def _sampling(picture: Picture) -> Sampling:
    """PSF models, such as STPSF's, give their pixels' size in keywords and have no coordinates."""
    header = picture.native.get("fits", {})
    scale, factor = (header.get(key) for key in ("PIXELSCL", "OVERSAMP"))
    own_scale = (scale, scale) if isinstance(scale, int | float) and scale > 0 else picture.pixel_scale
    return Sampling(picture.voxel, own_scale, factor if isinstance(factor, int | float) and factor > 0 else 1.0)


def _brightness(samples: Array, picture: Picture) -> tuple[Array, bool]:
    """The mean colour, and whether the colours differed."""
    if picture.colour == "cmyk":
        raise DeblurError("it is in CMYK inks: save it as grey or RGB")
    colours = samples[:-1] if picture.alpha else samples
    brightness = colours.mean(axis=0)
    if picture.alpha and np.ptp(opacity := samples[-1]) > 0 and not picture.premultiplied:
        # A stroke on a transparent layer is the PSF, even if it was drawn in black.
        lit = brightness * opacity
        brightness = lit if lit.any() else opacity
    return brightness, bool(np.ptp(colours, axis=0).any())


def psf_axes(kernel: Array) -> str:
    return "QIYX" if kernel.ndim == 4 else "ZYX"[-kernel.ndim :]


def write_psf_file(path: Path, kernel: Array, record: Record | None = None) -> None:
    """As a table or as floats; where the format has only integers, scaled so that the peak is white."""
    if delimiter := DELIMITERS.get(path.suffix.lower()):
        if kernel.ndim != 2:
            raise DeblurError(f"a table cannot hold a 3-D PSF or a field: name a .tif file in place of '{path}'")
        with staged(path) as drafts, naming(path):
            np.savetxt(drafts[path], kernel, "%.9e", delimiter)
        return
    kind, axes = output_format(path), psf_axes(kernel)
    if kind.floats:
        write_picture(path, Picture(kernel.astype(np.float32), axes, record=record or {}))
        return
    picture = Picture((65535 * kernel / kernel.max()).round().astype(np.uint16), axes)
    if not kind.codec.holds(picture, kind.name):
        raise DeblurError(f"{kind.name} would not keep this PSF's values: name a .tif file in place of '{path}'")
    write_picture(path, picture)
