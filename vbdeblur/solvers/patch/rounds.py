"""Refine a linear estimate in rounds. Each asks the data what is still amiss, and a network what to make of that.

Restoring runs this on arrays, and training on batches of tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Problem(NamedTuple):
    """On a periodic grid. The network sees tones t, of which the data record the light t (linear + bend |t|)."""

    values: Any
    trust: Any  # the weight of each pixel's residual: 0 past the frame
    freed: Any  # the part of that which is lifted where the scene is brighter than the pixel, since it was clipped
    transfer: Any
    gains: Any  # (3, ...): from the spectrum of Aᵀ times the residual to a bold, a plain and a cautious change
    linear: Any
    bend: Any  # None where the tones are the light
    start: Any  # the tones of the Wiener filter's estimate
    smooth: Any  # their local average
    slope: Any  # of the light against the tones, there
    guide: Any  # for a chroma, the detail of luma's tones
    hints: Any  # per block, channels last: see `hints.local_hints`
    context: Any  # see `hints.context_of`

    def light(self, tones: Any) -> Any:
        return tones if self.bend is None else tones * (self.linear + self.bend * abs(tones))

    def in_tones(self, changes: list[Any], tones: Any) -> list[Any]:
        """From changes to the light. The slope at a pixel alone would be too flat in the shadows beside an edge."""
        if self.bend is None:
            return changes
        slope = (self.slope + self.linear) / 2 + self.bend * abs(tones)
        return [change / slope for change in changes]

    def blurred(self, tones: Any, grid: Any) -> Any:
        return grid.inverse(grid.forward(self.light(tones)), self.transfer)

    def left(self, blurred: Any) -> Any:
        """The weighted residual. The likelihood is censored: a clipped pixel gives a bound, not a value."""
        left = self.values - blurred
        return self.trust * left - self.freed * left.clip(max=0)


# From the state, the detail and the three changes, and the problem: to the next state, and the change to make.
Round = Callable[[Any, Sequence[Any], Problem], tuple[Any, Any]]


def unroll(problem: Problem, grid: Any, rounds: Sequence[Round], state: Any) -> tuple[Any, Any]:
    """The tones' posterior mean, and what the last round gives for a state: their variance, in cells."""
    tones, back = problem.start, problem.transfer.conj()
    for refine in rounds:
        pull = grid.forward(problem.left(problem.blurred(tones, grid))) * back
        changes = problem.in_tones([grid.inverse(pull, gain) for gain in problem.gains.swapaxes(0, -3)], tones)
        state, change = refine(state, [tones - problem.smooth, *changes], problem)
        tones = tones + change
    return tones, state
