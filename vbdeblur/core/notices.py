"""Things that need the user's attention. Code acts on a notice's code, and only people read its sentence."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    code: str  # stable, such as "psf-misfit": scripts get it from --json
    sentence: str

    def __str__(self) -> str:
        return self.sentence
