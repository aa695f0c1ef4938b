"""The shots' PSFs, where the user gave them. `estimate.py` has the same steps for those that must be found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vbdeblur.combine.burst import Burst
from vbdeblur.combine.merge import Merged
from vbdeblur.combine.placed import Placed
from vbdeblur.combine.register import Reference
from vbdeblur.core.threads import cores
from vbdeblur.operators.kernels import on_coarser_grid
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.estimating import estimate_blur
from vbdeblur.pipeline.parts import Image


class GivenBlurs:
    def __init__(self, burst: Burst, psfs: Sequence[PSF], refine: bool) -> None:
        """To `refine` them is to improve the merged frame's."""
        self.burst, self.psfs, self.refine = burst, psfs, refine

    @property
    def needs_reference(self) -> bool:
        """Whether it must `learn` from the sharpest shots, merged."""
        return False

    def for_anchors(self, anchors: dict[int, Placed]) -> dict[int, Placed]:
        """The first shot and the sharpest others, with their kernels."""
        return anchors

    def learn(self, merged: Merged, anchors: Sequence[Placed], reference: Reference) -> None:
        """From those, before any further shots come."""

    def for_shot(self, placed: Placed) -> Placed:
        """Any further shot, with its kernel."""
        return placed

    def settle(self, merged: Merged) -> None:
        """From the same, before `psf_of` is asked."""

    def psf_of(self, number: int, placed: Placed) -> PSF:
        """All of a shot's blur, which a merge on a finer grid needs."""
        return self.psfs[number]

    def used(self, number: int, placed: Placed) -> None:
        """A shot has been merged."""

    def results(self, merged: Merged, image: Image, scale: int) -> tuple[PSF, tuple[PSF, ...]]:
        """The PSF of the merged frame, which is that `image` at that `scale`; and each shot's."""
        first, notices = self.psfs[0], tuple(dict.fromkeys(notice for psf in self.psfs for notice in psf.notices))
        if len(set(self.psfs)) > 1 or scale > 1:  # its formula is not the merged frame's
            first = replace(first, spec=None, formula=None, oversampled=None)
        psf = replace(first, kernel=merged.kernel, doubt=max(psf.doubt for psf in self.psfs), notices=notices)
        if not self.refine:
            return replace(psf, is_confirmed=merged.is_confirmed and len(set(self.psfs)) > 1), tuple(self.psfs)
        start = [PSF(psf.kernel.clip(0) / psf.kernel.clip(0).sum())]
        psf = estimate_blur(image, start, cores(), linear_light=self.burst.settings.linear_light)
        return psf, (replace(psf, kernel=on_coarser_grid(psf.kernel, scale)) if scale > 1 else psf,) * len(self.psfs)
