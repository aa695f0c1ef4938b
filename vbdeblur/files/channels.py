"""What a microscope's file says about each of its channels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Channel:
    """Whatever the file leaves out is None."""

    name: str | None = None
    microscope: Literal["widefield", "confocal"] | None = None
    na: float | None = None
    index: float | None = None  # of the immersion medium
    wavelength: float | None = None  # of the emission, in nanometres
    excitation: float | None = None  # nanometres
    pinhole: float | None = None  # Airy units
