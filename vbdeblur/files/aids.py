"""Masks, noise images and labels: files whose values go with another image's pixels."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vbdeblur.core.notices import Notice
from vbdeblur.errors import UsageError
from vbdeblur.files.formats import TIFF, identify, split_hdu
from vbdeblur.files.picture import Picture, are_opposite, row_order_notice
from vbdeblur.files.rasters import TurnedOver, reordered
from vbdeblur.files.reading import open_picture, open_series

PASSED_ON = ("more-images", "option-unused")  # of an aid's own notices, those that may mean the wrong pixels


def open_aid(path: Path, image: Picture | None = None) -> Picture:
    """A file with as many series as the image's has one for each of them."""
    file, hdu = split_hdu(path)
    if image and image.series[1] > 1 and hdu is None and len(series := open_series(file)) == image.series[1]:
        return series[image.series[0]]
    return open_picture(file, hdu=hdu)


def read_noise(path: Path, image: Picture) -> Picture:
    return _aligned(_plain(open_aid(path, image)), path, image)


def read_mask(path: Path, image: Picture) -> Picture:
    """Paint of any colour is trusted, unless the colours can be a mask for each of the image's."""
    mask = _plain(open_aid(path, image))
    if mask.colour == "rgb" and mask.axes == "YXS":
        painted = mask.pixels[...] != 0
        is_per_colour = image.colour == "rgb" and painted.any(axis=(0, 1)).all()
        mask = replace(mask, pixels=painted) if is_per_colour else replace(mask, pixels=painted.any(axis=2), axes="YX")
    return _aligned(mask, path, image)


def read_labels(path: Path, image: Picture) -> Picture:
    """Saved under a colourful look-up table, the numbers are the palette's indices."""
    labels = _plain(open_aid(path, image))
    if labels.colour == "grey":
        return _aligned(labels, path, image)
    from PIL import Image, UnidentifiedImageError

    with suppress(UnidentifiedImageError), Image.open(path) as stored:
        if stored.mode == "P" and labels.is_flat:
            return _aligned(replace(labels, pixels=np.asarray(stored), axes="YX"), path, image)
    raise UsageError(
        f"the label image '{path}' holds colours: save the objects' numbers, as an 8, 16 or 32-bit grey image"
    )


def _plain(aid: Picture) -> Picture:
    """Without alpha. One that was saved in colour, as paint programs do, counts as grey if it is."""
    if not (aid.is_flat and aid.size("S") > 1):
        return aid
    values = aid.flat()
    if aid.alpha:
        values = np.where(values[..., -1:] != 0, values[..., :-1], 0)
    if (values == values[..., :1]).all():
        return replace(aid, pixels=values[..., 0], axes="YX", colour="grey", alpha=False)
    return replace(aid, pixels=values, axes="YXS", alpha=False)


def _aligned(aid: Picture, path: Path, image: Picture) -> Picture:
    """With its axes and rows in the image's order."""
    if all(
        axis in image.axes and aid.size(axis) == image.size(axis) - (image.alpha and axis == "S") for axis in aid.axes
    ):
        aid = reordered(aid, "".join(sorted(aid.axes, key=image.axes.index)))
    notices = [Notice(each.code, f"'{path}': {each}") for each in aid.notices if each.code in PASSED_ON]
    turned = are_opposite(aid, image)
    if turned or (image.bottom_up and identify(split_hdu(path)[0]) is TIFF):
        notices.append(row_order_notice(f"'{path}'", turned))
    pixels = TurnedOver(aid.pixels, aid.axes.index("Y")) if turned else aid.pixels
    return replace(aid, pixels=pixels, notices=tuple(notices))
