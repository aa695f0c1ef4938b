"""Draws from the posterior, a tile at a time. Their noise is fixed to the image, so tiles leave no seam."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.settings import Settings
from vbdeblur.errors import UsageError
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.colour import mix
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers import abilities
from vbdeblur.solvers.base import Errors, Posterior
from vbdeblur.solvers.split_spectrum import errors_of


def check_draws(settings: Settings) -> None:
    """Refuse a restoration that can give neither draws nor measurements."""
    if not settings.variance:
        raise UsageError("draws and measurements need the variance, which was turned off")
    if not abilities(settings.method).draws:
        raise UsageError(
            f"method '{settings.method}' can't draw from its posterior, so it gives no draws or measurements"
        )


@dataclass(frozen=True)
class StandardErrors:
    """A block's errors, channels first, each over its standard deviation.

    So they suit the variance map in any units, and with whatever was added to it after the solve.
    """

    channels: tuple[tuple[Errors, Array], ...]  # each solved channel's, with its variance
    mixing: Array | None  # from the solved channels to the stored ones

    @classmethod
    def of(cls, data: Sequence[Likelihood], solved: Sequence[Posterior], mixing: Array | None) -> StandardErrors | None:
        pairs = [(errors_of(*pair), pair[1].variance) for pair in zip(data, solved, strict=True)]
        channels = tuple((errors, variance) for errors, variance in pairs if errors and variance is not None)
        return cls(channels, mixing) if channels else None

    def draws(self, noises: Sequence[WhiteNoise], core: Region) -> Iterator[Array]:
        variance = np.array([variance[core] for _, variance in self.channels], np.float32)
        scale = 1 / np.sqrt(self._mixed(variance, 2).clip(1e-30))
        streams = (errors.draws([n.stream(i) for n in noises]) for i, (errors, _) in enumerate(self.channels))
        for parts in zip(*streams, strict=True):
            errors = self._mixed(np.array([part[core] for part in parts], np.float32), 1)
            errors *= scale
            yield errors

    def _mixed(self, channels: Array, power: int) -> Array:
        return channels if self.mixing is None else mix(self.mixing**power, channels)


@dataclass(frozen=True)
class Piece:
    """One tile of a result, on the image's axes."""

    region: Region
    mean: Array
    variance: Array
    standard: StandardErrors | None = (
        None  # None where nothing was solved: the errors are then the input's own, and white
    )
    core: Region = ()  # of the block that was solved
    order: tuple[int, ...] = ()  # the image's axes, as that block has them
    part: Shape = ()  # where the plane or volume starts in the image: each has noise of its own

    def errors(self, count: int, seed: int) -> Iterator[Array]:
        """Draws, less the mean. The first few are the same however many are asked for."""
        deviation, shape = np.sqrt(self.variance), [self.mean.shape[axis] for axis in self.order]
        noises = [WhiteNoise((seed, draw, *self.part)) for draw in range(count)]
        if self.standard:
            errors = self.standard.draws(noises, self.core)
        else:
            corner = self.region[self.order[-2]].start, self.region[self.order[-1]].start
            planes = range(math.prod(shape[:-2]))
            errors = (np.array([noise.stream(i).read(corner, tuple(shape[-2:])) for i in planes]) for noise in noises)
            deviation = np.where(np.isfinite(deviation), deviation, np.nan)
        return (deviation * error.reshape(shape).transpose(np.argsort(self.order)) for error in errors)
