"""What a header says of its axes, their steps and its channels; and the same for an image from another format."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from vbdeblur.files.description import NANOMETRES, SECONDS, Channel, hex_colour, positive, voxel
from vbdeblur.files.picture import Picture

BANDS = ("WAV", "AWAV", "FREQ", "ENER", "VRAD", "VOPT", "VELO", "ZOPT", "STOKES", "BAND", "FILTER")  # in CTYPE3
TYPES = {"X": "X", "Y": "Y", "Z": "Z", "T": "TIME", "C": "CHANNEL", "S": "RGB"}  # the CTYPE for each of our letters
LETTERS = {kind: letter for letter, kind in TYPES.items()} | dict.fromkeys(("UTC", "TAI", "TT", "TDB"), "T")
MAX_CHANNELS = 999  # a keyword has eight characters


def described(picture: Picture) -> Picture:
    """With its axes named, and its steps and channels, as far as its header says."""
    header = picture.native["fits"]
    if not picture.axes.endswith("YX"):
        return picture
    numbers = range(len(picture.axes), 2, -1)
    kinds = [str(header.get(f"CTYPE{number}", "")).strip().upper() for number in numbers]
    axes = "".join(LETTERS.get(kind, own) for kind, own in zip(kinds, picture.axes, strict=False)) + "YX"
    if kinds == [""] and picture.pixels.shape[0] == 3:  # as astrophotographers' programs save colour
        axes = "SYX"
    elif len(kinds) == 1 and kinds[0].startswith(BANDS):
        axes = "CYX"
    picture = replace(picture, axes=axes) if len(set(axes)) == len(axes) else picture
    steps = {}
    for number, axis in enumerate(picture.axes[::-1], 1):
        unit = (SECONDS if axis == "T" else NANOMETRES).get(header.get(f"CUNIT{number}", "s"), 0)
        steps[axis] = positive(header.get(f"CDELT{number}"), unit)
    channels = tuple(
        Channel(header.get(f"CHNAM{number}"), colour=hex_colour(header.get(f"CHCOL{number}")))
        for number in range(1, min(picture.size("C"), MAX_CHANNELS) + 1)
    )
    return replace(
        picture,
        colour="rgb" if picture.size("S") == 3 else "grey",
        voxel=voxel(*map(steps.get, "ZYX")),
        interval=steps.get("T"),
        channels=channels if set(channels) != {Channel()} else (),
    )


def describe(header: Any, picture: Picture, axes: str) -> None:
    """As linear world coordinates. `axes` are in the order in which they are stored."""
    for number, axis in enumerate(axes[::-1], 1):
        if axis in picture.steps or axis in "TZC" or (axis == "S" and len(axes) > 3):
            header[f"CTYPE{number}"] = TYPES[axis]
        if step := picture.steps.get(axis):
            start, stride = picture.placement.get(axis, (0, 1))
            place = {"CUNIT": "s" if axis == "T" else "um", "CDELT": step, "CRPIX": 1 - start / stride, "CRVAL": 0}
            header.update({f"{key}{number}": value for key, value in place.items()})
    for number, channel in enumerate(picture.channels[:MAX_CHANNELS], 1):
        if channel.name:
            header[f"CHNAM{number}"] = ascii(channel.name)[1:-1]
        if channel.colour:
            header[f"CHCOL{number}"] = channel.colour
