"""A microscope's PSF, from the numbers in its spec and those in the image's file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from vbdeblur.core.notices import Notice
from vbdeblur.errors import UsageError
from vbdeblur.files.description import Channel
from vbdeblur.files.psf import Setting
from vbdeblur.optics import microscope
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import FAMILIES, MICROSCOPES, NONE, Formula

STOKES_RATIO = 0.94  # of the excitation to the emission, as for green fluorescent protein
SPACING = 5.0  # pinhole diameters: the common disk has holes of 50 µm, 250 µm apart
# What files call the other kinds.
STATED_AS = {"spinning-disk": "confocal", "two-photon": "confocal", "light-sheet": "widefield"}
# The makers' names for their detectors of transmitted light, and the usual ones for such channels.
TRANSMITTED = re.compile(r"\b(T[- ]?PMT|TL?D|ESID|DIC|BF|phase|bright ?field|trans(mi\w+)?)\d*\b", re.IGNORECASE)


def microscope_psfs(formula: Formula, setting: Setting, channels: Sequence[Channel]) -> list[PSF]:
    """One for each channel. Beside fluorescence, a channel that the formula can't describe is left as it is."""
    reasons = [_why_not_fluorescence(channel, formula) for channel in channels]
    psfs = []
    for number, (channel, reason) in enumerate(zip(channels, reasons, strict=True)):
        if reason and not all(reasons):
            name = f"Channel {number}" + f" ('{channel.name}')" * bool(channel.name)
            notice = Notice("channel-left-out", f"{name} was left as it is, since {reason}.")
            psfs.append(PSF(np.ones((1, 1, 1)), "none", NONE, notices=(notice,)))
        else:
            psfs.append(_microscope_psf(formula, setting, channel))
    return psfs


def _why_not_fluorescence(channel: Channel, formula: Formula) -> str | None:
    if channel.microscope == "transmitted" or (not channel.wavelength and TRANSMITTED.search(channel.name or "")):
        return "it is of transmitted light"
    light = "wavelength" if "wavelength" in MICROSCOPES[formula.family] else "excitation"
    return None if getattr(channel, light) or light in formula.parameters else f"no {light} is known for it"


def _microscope_psf(formula: Formula, setting: Setting, channel: Channel) -> PSF:
    family = FAMILIES[formula.family]
    z, y, x = (None, None, None, *(setting.voxel or ()))[-3:]
    stated: dict[str, Any] = asdict(channel) | {"step": z, "pixel": x}
    numbers = {key: stated[key] for key in family.parameters if stated.get(key)} | formula.parameters
    _check(numbers, formula.family)
    index, notices = numbers["index"], []
    objective = microscope.Objective(numbers["na"], index, numbers.get("sample", index), 1e3 * numbers.get("depth", 0))
    voxel = numbers["step"], formula.parameters.get("pixel", y or numbers["pixel"]), numbers["pixel"]
    usual = {"excitation": round(STOKES_RATIO * numbers.get("wavelength", 0)), "pinhole": 1.0, "spacing": SPACING}
    if assumed := {key: value for key, value in usual.items() if key in family.parameters and key not in numbers}:
        notices.append(Notice("psf-assumed", f"Neither the spec nor the file says, so {_text(assumed)} was assumed."))
    numbers |= assumed
    light = {key: numbers[key] for key in ("wavelength", *usual) if key in numbers}
    if "thickness" in numbers:
        light["thickness"] = 1e3 * numbers["thickness"]
    kernel = getattr(microscope, formula.family.replace("-", "_"))(objective, **light, voxel=voxel, stack=setting.stack)
    if channel.microscope not in (None, formula.family, STATED_AS.get(formula.family)):
        notices.append(Notice("psf-microscope", f"The file says that the microscopy was {channel.microscope}."))
    used = {key: numbers[key] for key in family.parameters if key in numbers}
    if abs(voxel[1] / voxel[2] - 1) > 1e-3:  # no spec can say so
        del used["pixel"]
    spec = None if used == formula.parameters else f"{formula.family}:{_text(used)}"
    return PSF(kernel, "formula", spec, notices=tuple(notices))


def _check(numbers: dict[str, float], family: str) -> None:
    if missing := [key for key in MICROSCOPES[family] if key not in numbers]:
        example = FAMILIES[family].example
        raise UsageError(f"a number is missing ({', '.join(missing)}) that no file gives: write it like {example}")
    if "pixel" not in numbers:
        raise UsageError("no pixel size is known: add pixel= and step=, in nanometres")
    if "step" not in numbers:
        raise UsageError("the distance between planes is not known: add step=, in nanometres (for one plane, use airy)")
    if "depth" in numbers and "sample" not in numbers:
        raise UsageError("depth matters only with the specimen's refractive index: add sample=, such as 1.33 for water")


def _text(numbers: dict[str, float]) -> str:
    return ",".join(f"{key}={value:.5g}" for key, value in numbers.items())
