"""How a lens's blur differs between red, green and blue."""

from __future__ import annotations

from typing import NamedTuple


class Fringe(NamedTuple):
    """One colour's picture, against green's. Lengths are pixels, and are stretched over any frame as a field is."""

    down: float = 0.0  # how far it is moved at the middle of the frame, which in a crop is not on the lens's axis
    right: float = 0.0
    outward: float = 0.0  # how much further at the corners, since it is magnified
    softness: float = 0.0  # the variance of its blur, less green's


class Fringes(NamedTuple):
    red: Fringe
    blue: Fringe

    def __str__(self) -> str:
        return "; ".join(
            f"{name} is moved {each.down:z.2f} down, {each.right:z.2f} right and {each.outward:z.2f} outward at the "
            f"corners, and its blur's variance is {each.softness:+z.2f} on green's"
            for name, each in self._asdict().items()
            if any(each)
        )
