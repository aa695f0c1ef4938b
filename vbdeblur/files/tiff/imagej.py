"""What ImageJ keeps in a TIFF: units, labels, display ranges, colour tables and overlays."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from vbdeblur.files.description import NANOMETRES, SECONDS, Channel, hex_colour, positive, voxel
from vbdeblur.files.picture import Picture

LAYOUT = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")  # tifffile works these out
DISPLAY = ("min", "max", "Ranges")
CALIBRATION = ("cf", "vunit", *(f"c{number}" for number in range(8)))  # from stored values to measured ones
POSITIONS = ("ROI", "Overlays")
BINARY = ("Info", "Labels", "Ranges", "LUTs", "Plot", "ROI", "Overlays", "Properties")  # not in the description
MIN_IS_WHITE = 0


def described(picture: Picture, metadata: dict[str, Any], page: Any) -> Picture:
    unit, size = NANOMETRES.get(metadata.get("unit", ""), 0), None
    if unit and picture.resolution:
        y_unit, z_unit = (NANOMETRES.get(metadata.get(name, ""), unit) for name in ("yunit", "zunit"))
        spacing = metadata.get("spacing", 1 if "Z" in picture.axes else 0)  # a step of 1 is left out
        step = positive(str(spacing).lstrip("-"), z_unit)
        size = voxel(step, y_unit / picture.resolution[1], unit / picture.resolution[0])
    display = {"colormap": page.colormap, "inverted": page.photometric == MIN_IS_WHITE}
    from_instrument = picture.colour == "grey" and (size or not picture.is_flat)
    return replace(
        picture,
        voxel=size,
        interval=positive(metadata.get("finterval"), SECONDS.get(metadata.get("tunit", "sec"), 0)),
        channels=_channels(picture, metadata, page.colormap if page.bitspersample == 8 else None),
        tone="linear" if from_instrument else picture.tone,
        native=picture.native | {"imagej": metadata, "imagej_display": display},
    )


def _channels(picture: Picture, metadata: dict[str, Any], colormap: Any) -> tuple[Channel, ...]:
    """Named by the first planes' labels, and in the brightest colours of their look-up tables."""
    count, labels = picture.size("C"), metadata.get("Labels")
    names = labels[:count] if isinstance(labels, list) and count > 1 else []
    if picture.axes != "CYX" and labels != names * (len(labels or ()) // count):  # they name the planes
        names = []
    tables = metadata.get("LUTs", [] if colormap is None else colormap >> 8)
    colours = [hex_colour(table[:, -1]) for table in np.reshape(tables, (-1, 3, 256))]
    channels = tuple(
        Channel(names[at] if len(names) == count else None, colour=colours[at] if len(colours) == count else None)
        for at in range(count)
    )
    return channels if set(channels) != {Channel()} else ()


def metadata(picture: Picture) -> dict[str, Any]:
    """What is still true."""
    stale = (
        LAYOUT
        + POSITIONS * bool(picture.placement)
        + ("Labels",) * bool(picture.frames)
        + (DISPLAY + CALIBRATION) * picture.is_variance
    )
    kept = {key: value for key, value in picture.native["imagej"].items() if key not in stale}
    for key, offset in zip(("yorigin", "xorigin"), picture.corner or (0, 0), strict=True):
        if origin := picture.scale * kept.pop(key, 0) - offset:
            kept[key] = origin
    if picture.frames and picture.interval:
        kept["finterval"] *= picture.frames[1].step
    return kept


def holds(picture: Picture) -> bool:
    types = "B" if "S" in picture.axes else "BHhf"
    return bool(re.fullmatch("T?Z?C?YXS?", picture.axes)) and picture.pixels.dtype.char in types


def options(picture: Picture) -> dict[str, Any]:
    """For tifffile."""
    kept = {key: value if key in BINARY else _escaped(value) for key, value in metadata(picture).items()}
    found: dict[str, Any] = {"metadata": kept | {"axes": picture.axes}}
    display = picture.native["imagej_display"]
    if not picture.is_variance and display["colormap"] is not None and display["colormap"].shape == (3, 256):
        found |= {"colormap": display["colormap"], "photometric": None}
    elif not picture.is_variance and display["inverted"]:
        found["photometric"] = "miniswhite"
    return found


def _escaped(value: Any) -> Any:
    """As ImageJ itself writes what isn't ASCII."""
    return re.sub(r"[^\0-\x7f]", lambda match: f"\\u{ord(match[0]):04X}", value) if isinstance(value, str) else value
