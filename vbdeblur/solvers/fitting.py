"""Fit a method to a sample, within what the method says it can do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from vbdeblur.core.settings import Settings
from vbdeblur.errors import UsageError
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.operators.convolution import Convolution
from vbdeblur.operators.field import Field
from vbdeblur.solvers import BUILT_IN, abilities, load_solver
from vbdeblur.solvers.base import Fit

if TYPE_CHECKING:
    from vbdeblur.solvers.frozen import ModelFit


def fit_method(method: str, sample: Sequence[Likelihood], settings: Settings) -> Fit:
    """A fit that solves any region of the image, under any operator."""
    able, solver = abilities(method), load_solver(method)
    if sample[0].kernel.ndim > 2 and not able.volumes:
        raise UsageError(f"{method} restores flat images only: for a 3-D PSF, use vb, vb:emission or vb:tv")
    if settings.engine == "sparse" and not able.sparse:
        raise UsageError(f"{method} is matrix-free only: for --engine sparse, use smooth, vb:tv or vb:lasso")
    if settings.engine == "sparse" and method in BUILT_IN:
        from vbdeblur.solvers.engines import fits_sparse

        if not fits_sparse(sample[0]):  # a region of the image still may, so its parameters are found without
            fit = cast("ModelFit", solver(sample, replace(settings, engine="fft")))
            return replace(fit, settings=settings, solved=None)
    if able.fields == "operator" or all(isinstance(data.operator, Convolution) for data in sample):
        return solver(sample, settings)
    if not all(isinstance(data.operator, Convolution | Field) for data in sample):
        raise UsageError(f"{method} takes a kernel or a field on the image's own grid, and no other operator")
    from vbdeblur.solvers.windowed import fit_in_windows

    return fit_in_windows(method, sample, settings)


def choose_method(sample: Sequence[Likelihood], settings: Settings, eight_bits: bool = False) -> str:
    """The method that was asked for, or the one that it chooses for this sample."""
    if not abilities(settings.method).chooses:
        return settings.method
    from vbdeblur.solvers.automatic import choose

    return choose(sample, settings, eight_bits)
