"""Say so when a setting was given that can have no effect."""

from __future__ import annotations

from collections.abc import Iterator

from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.solvers import BUILT_IN, abilities


def unused_settings(settings: Settings, refines_an_estimate: bool) -> Iterator[Notice]:
    if settings.weight != "auto" and not abilities(settings.method).takes_weight:
        sentence = f"The weight was not used: it is for tikhonov and smooth, and {settings.method} infers its own."
        yield Notice("weight-unused", sentence)
    if settings.sweeps and settings.method in BUILT_IN and not abilities(settings.method).random:
        yield unused("The number of sweeps", f"it is for the Gibbs samplers, and {settings.method} is not one")
    if refines_an_estimate:
        yield unused("Refining the PSF", "it starts from a PSF that is given, and this one was estimated")


def unused(option: str, reason: str) -> Notice:
    return Notice("option-unused", f"{option} had no effect: {reason}.")
