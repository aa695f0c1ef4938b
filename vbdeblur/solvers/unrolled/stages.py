"""Each stage takes the likelihood's gradient, makes three preconditioned steps of it, and shows them to a network.

Restoring runs this on arrays, and training on batches of tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Problem(NamedTuple):
    """The network sees gamma-encoded values t, on a periodic grid. The data record the light t (linear + gamma |t|)."""

    values: Any  # the data
    weights: Any  # of each value's residual
    saturated: Any  # the part of that weight which is lifted where the scene is brighter than the value
    linear: Any
    gamma: Any  # None where t is the light itself
    start: Any  # the Wiener mean, encoded
    smooth: Any  # its local average
    slope: Any  # of the light against t, there
    guide: Any  # for a chroma, the detail of the encoded luma
    conditioning: Any  # see `conditioning.local_conditioning`
    context: Any  # see `conditioning.context_of`

    def light(self, encoded: Any) -> Any:
        return encoded if self.gamma is None else encoded * (self.linear + self.gamma * abs(encoded))

    def encoded_steps(self, steps: list[Any], encoded: Any) -> list[Any]:
        """From steps in the light. The slope at a pixel alone would be too flat in the shadows beside an edge."""
        if self.gamma is None:
            return steps
        slope = (self.slope + self.linear) / 2 + self.gamma * abs(encoded)
        return [step / slope for step in steps]

    def residual(self, predicted: Any) -> Any:
        """Weighted. The likelihood is censored: a saturated pixel gives a bound, not a value."""
        residual = self.values - predicted
        return self.weights * residual - self.saturated * residual.clip(max=0)


class Physics(NamedTuple):
    """What the stages need of the operator."""

    predict: Callable[[Any], Any]  # A x
    steps: Callable[[Any], list[Any]]  # from a residual r to (AᵀA + λᵢ)⁻¹ Aᵀ r, for a small, middling and large λ


# From the state, the detail and the three steps, and the problem: to the next state, and the change to make.
Stage = Callable[[Any, Sequence[Any], Problem], tuple[Any, Any]]


def unroll(problem: Problem, physics: Physics, stages: Sequence[Stage], state: Any) -> tuple[Any, Any]:
    """The encoded posterior mean, and what the last stage gives for a state: its variance, in cells."""
    encoded = problem.start
    for stage in stages:
        steps = physics.steps(problem.residual(physics.predict(problem.light(encoded))))
        state, change = stage(state, [encoded - problem.smooth, *problem.encoded_steps(steps, encoded)], problem)
        encoded = encoded + change
    return encoded, state
