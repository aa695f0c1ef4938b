"""The text that names a PSF. Nothing here needs NumPy, so a wrong spec is refused at once."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from vbdeblur.errors import UsageError

BLIND = ("auto", "gauss:auto", "disk:auto", "motion:auto")
NONE = "none"  # for a channel that is not to be restored


@dataclass(frozen=True)
class Family:
    """How a formula is written. The parameters are named as its function in `families` or `microscope` names them."""

    parameters: tuple[str, ...]
    required: int
    example: str


FAMILIES = {
    "gauss": Family(("long", "short", "angle"), 1, "gauss:2 or gauss:3,1,30"),
    "disk": Family(("radius",), 1, "disk:4"),
    "motion": Family(("length", "angle"), 1, "motion:15,30"),
    "box": Family(("width",), 1, "box:5"),
    "moffat": Family(("fwhm", "beta"), 1, "moffat:4,3"),
    "airy": Family(("radius",), 1, "airy:3"),
    "widefield": Family(
        ("na", "wavelength", "index", "pixel", "step", "sample", "depth"),
        0,
        "widefield:na=1.4,wavelength=520,index=1.515",
    ),
    "confocal": Family(
        ("na", "wavelength", "excitation", "index", "pinhole", "pixel", "step", "sample", "depth"),
        0,
        "confocal:na=1.4,wavelength=520,excitation=488,index=1.515,pinhole=1",
    ),
    "spinning-disk": Family(
        ("na", "wavelength", "excitation", "index", "pinhole", "spacing", "pixel", "step", "sample", "depth"),
        0,
        "spinning-disk:na=1.4,wavelength=520,excitation=488,index=1.515,pinhole=1.1,spacing=5",
    ),
    "two-photon": Family(
        ("na", "excitation", "index", "pixel", "step", "sample", "depth"),
        0,
        "two-photon:na=1,excitation=920,index=1.33",
    ),
    "light-sheet": Family(
        ("na", "wavelength", "index", "thickness", "pixel", "step", "sample", "depth"),
        0,
        "light-sheet:na=0.8,wavelength=520,index=1.33,thickness=3",
    ),
}
# The numbers that each can't do without, beside the voxel's size. Those that its spec leaves out come from the file.
MICROSCOPES = {
    "widefield": ("na", "wavelength", "index"),
    "confocal": ("na", "wavelength", "index"),
    "spinning-disk": ("na", "wavelength", "index"),
    "two-photon": ("na", "excitation", "index"),
    "light-sheet": ("na", "wavelength", "index", "thickness"),
}


@dataclass(frozen=True)
class Formula:
    family: str
    parameters: dict[str, float]


def is_blind(spec: object) -> bool:
    """Whether `spec` asks for the PSF to be estimated from the image."""
    return isinstance(spec, str) and spec in BLIND


def needs_voxel(spec: object) -> bool:
    """Whether `spec` gives a kernel only once the image's file is open."""
    if not isinstance(spec, str) or is_blind(spec) or spec == NONE:
        return False
    formula = parse_spec(spec)
    if not isinstance(formula, Formula) or formula.family not in MICROSCOPES:
        return False
    return not {*MICROSCOPES[formula.family], "pixel", "step"} <= formula.parameters.keys()


def parse_spec(spec: str) -> Formula | Path:
    """The formula or the existing file that `spec` names. A file's name may end in [HDU]."""
    if is_blind(spec):
        raise UsageError(f"PSF '{spec}' is estimated from an image, and there is none here: give a formula or a file")
    name, colon, arguments = spec.partition(":")
    name = name.strip().lower()
    if (os.path.isfile(spec) or os.path.isfile(re.sub(r"\[\w+\]$", "", spec))) and not (colon and name in FAMILIES):
        return Path(spec)
    if name not in FAMILIES:
        raise UsageError(f"PSF '{spec}' {_why_unknown(spec, name)}")
    try:
        return Formula(name, _parameters(FAMILIES[name], arguments))
    except UsageError as error:
        raise UsageError(f"PSF '{spec}': {error}; write it like {FAMILIES[name].example}") from None


def mirror_spec(spec: str) -> str:
    """The formula for the same blur, upside down."""
    formula = parse_spec(spec)
    if not isinstance(formula, Formula) or "angle" not in formula.parameters:
        return spec
    values = formula.parameters | {"angle": -formula.parameters["angle"] % 180}
    return f"{formula.family}:{','.join(f'{values[name]:g}' for name in FAMILIES[formula.family].parameters)}"


def _why_unknown(spec: str, name: str) -> str:
    if os.path.isdir(spec):
        return "is a folder: name the PSF's file"
    examples = {"auto": "auto"} | {key: family.example for key, family in FAMILIES.items()}
    if close := get_close_matches(re.split(r"[\s=(,]", name)[0], examples, 1, 0.72):
        return f"is neither a file nor a known formula: did you mean something like {examples[close[0]]}?"
    return f"is neither a file nor a known formula ({', '.join(FAMILIES)}), such as gauss:2"


def _parameters(family: Family, arguments: str) -> dict[str, float]:
    """Numbers in order, or as name=number."""
    if arguments.strip() == "auto":
        raise UsageError(f"only {', '.join(BLIND)} are estimated from the image")
    words = arguments.split(",") if arguments.strip() else []
    if len(words) > len(family.parameters):
        raise UsageError(f"too many numbers for {', '.join(family.parameters)} (decimals take a point, not a comma)")
    values: dict[str, float] = {}
    for position, word in zip(family.parameters, words, strict=False):
        key, named, text = word.rpartition("=")
        key = key.strip().lower() if named else position
        if key not in family.parameters:
            raise UsageError(f"'{key}' is not one of {', '.join(family.parameters)}")
        if key in values:
            raise UsageError(f"{key} is given twice")
        values[key] = _number(key, text)
    if missing := [key for key in family.parameters[: family.required] if key not in values]:
        raise UsageError(f"a number is missing ({', '.join(missing)})")
    if "short" in values:
        _check_ellipse(**values)
    return values


def _check_ellipse(long: float, short: float, angle: float | None = None) -> None:
    if short > long and angle is None:  # most likely gauss:1,5 for gauss:1.5
        raise UsageError("the long width comes first (decimals take a point, not a comma)")
    if min(long, short) < 0.25 and max(long, short) > 1 and (angle or 0) % 90:
        raise UsageError("so thin a slanted line misses the pixels' centres (use motion for a line)")


def _number(key: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UsageError(f"'{text.strip()}' is not a number")
    if value < 0 and key != "angle":
        raise UsageError(f"{text.strip()} is negative, and only an angle can be")
    return value
