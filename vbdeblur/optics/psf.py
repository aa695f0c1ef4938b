"""A point spread function, with where it came from and how far it can be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.core.notices import Notice
from vbdeblur.optics.fringes import Fringes

if TYPE_CHECKING:
    from vbdeblur.operators.base import Operator
    from vbdeblur.optics.specs import Formula

ESTIMATE_DOUBT = 0.12  # see `PSF.doubt`
USUAL_SCORE = 7.0  # about the median of the search's, where it finds the blur


@dataclass(frozen=True, eq=False)
class PSF:
    kernel: Array  # a plane or a volume that sums to 1, with its origin at index n // 2; or a field of planes
    # A formula's angle is as displayed. Under "none", whose kernel is one pixel, the channel is left as it is.
    origin: Literal["formula", "values", "estimate", "none"] = "values"
    spec: str | None = None  # text for --psf that gives this kernel, where that isn't what the user typed
    doubt: float = 0.0  # the error to expect from it, over the change that restoring makes
    score: float = USUAL_SCORE  # of an estimate: how much better it explains the image than no blur, in units of chance
    notices: tuple[Notice, ...] = ()
    nodes: tuple[Array, ...] | None = None  # a field's rows and columns, unless evenly spaced from corner to corner
    linear_light: bool | None = None  # of an estimate: whether it was found to act under the sRGB curve
    is_partial: bool = False  # it blurred only part of the frame, or of the subject: the rest is sharp
    fringes: Fringes | None = None  # of an estimate: how red and blue differ from green, which the kernel is of
    rivals: tuple[PSF, ...] = ()  # of an estimate: the runners-up, for the preview
    matrix: Operator | None = None  # a user's own operator, of which `kernel` has the mean power spectrum
    formula: Formula | None = None  # that gave `kernel`, with its angle as the rows are stored
    oversampled: tuple[Array, float] | None = None  # `kernel` on a finer grid, and how many times finer that is
    is_confirmed: bool = False  # by shots that predict each other under it, which outweighs any look of the spectrum

    @property
    def is_field(self) -> bool:
        return self.kernel.ndim == 4

    @property
    def is_from_scene(self) -> bool:
        """Whether it was estimated from edges and textures. Stars say nothing of the light's curve."""
        return self.linear_light is not None

    @property
    def ndim(self) -> int:
        """How many axes it blurs."""
        return 2 if self.is_field else self.kernel.ndim

    def operator(self, frame_shape: Shape) -> Operator:
        from vbdeblur.operators.field import blur_operator  # a PSF alone needs nothing of SciPy

        return self.matrix or blur_operator(self.kernel, frame_shape, self.nodes)
