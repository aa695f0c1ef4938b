"""Draws from the posterior, a tile at a time. Their noise is fixed to the image, so tiles leave no seam."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape, whole
from vbdeblur.core.settings import Settings
from vbdeblur.errors import UsageError
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.colour import mix
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.stripes import Stripes
from vbdeblur.solvers import abilities
from vbdeblur.solvers.base import Covariant, Errors, Posterior
from vbdeblur.solvers.split_spectrum import errors_of


def check_draws(settings: Settings) -> None:
    """Refuse a restoration that can give neither draws nor measurements."""
    if not settings.variance:
        raise UsageError("draws and measurements need the variance, which was turned off")
    if not abilities(settings.method).draws:
        raise UsageError(
            f"method '{settings.method}' can't draw from its posterior, so it gives no draws or measurements"
        )


def with_stripes(variance: Array, stripes: Sequence[Stripes | None]) -> Array:
    """Channels first."""
    if not any(stripes):
        return variance
    return variance + np.array([left.variance if left else 0 for left in stripes], np.float32)[:, None, None]


@dataclass(frozen=True)
class StandardErrors:
    """A block's errors, channels first, each over its standard deviation.

    So they suit the variance map in any units, and with whatever was added to it after the solve.
    """

    channels: tuple[tuple[Errors, Array], ...]  # each solved channel's, with its variance
    mixing: Array | None  # from the solved channels to the stored ones
    stripes: tuple[Stripes | None, ...] = ()  # what is left of them in each stored channel
    origin: Shape = ()

    @classmethod
    def of(
        cls,
        data: Sequence[Likelihood],
        solved: Sequence[Posterior],
        mixing: Array | None,
        stripes: Sequence[Stripes | None],
    ) -> StandardErrors | None:
        pairs = [(errors_of(*pair), pair[1].variance) for pair in zip(data, solved, strict=True)]
        channels = tuple((errors, variance) for errors, variance in pairs if errors and variance is not None)
        return cls(channels, mixing, tuple(stripes), data[0].output_origin) if channels else None

    def draws(self, noises: Sequence[WhiteNoise], core: Region) -> Iterator[Array]:
        variance = np.array([variance[core] for _, variance in self.channels], np.float32)
        scale = 1 / np.sqrt(with_stripes(self._mixed(variance, 2), self.stripes).clip(1e-30))
        streams = (errors.draws([n.stream(i) for n in noises]) for i, (errors, _) in enumerate(self.channels))
        for noise, *parts in zip(noises, *streams, strict=True):
            errors = self._mixed(np.array([part[core] for part in parts], np.float32), 1)
            for channel, left in enumerate(self.stripes):
                if left:
                    errors[channel] += left.draw(noise.stream(len(errors) + channel), self.origin)[core]
            errors *= scale
            yield errors

    def covariances(self, variance: Array, core: Region) -> list[Callable[[Array], Array]] | None:
        """For each stored channel, the product with the block's covariance, scaled to that `variance` in its core."""
        products = [errors.covariance() for errors, _ in self.channels if isinstance(errors, Covariant)]
        if len(products) < len(self.channels) or not np.isfinite(variance).all():
            return None
        own = with_stripes(self._mixed(np.array([each for _, each in self.channels], np.float32), 2), self.stripes)
        margins = [(part.start, n - part.stop) for part, n in zip(core, own.shape[1:], strict=True)]
        scales = np.pad(np.sqrt(variance / own[:, *core].clip(1e-30)), [(0, 0), *margins], "edge")
        shares = np.eye(len(products)) if self.mixing is None else self.mixing**2

        def times(channel: int, image: Array) -> Array:
            size = float(scales[channel].max()) or 1.0  # float32 holds the rest in any units
            scale = (scales[channel] / size).astype(np.float32)
            image = image * scale
            total = sum(
                share * product(image)
                for share, product in zip(shares[channel].tolist(), products, strict=True)
                if share
            )
            left = self.stripes[channel] if self.stripes else None
            return size**2 * (scale * (total + (left.times(image) if left else 0))).astype(float)

        return [partial(times, channel) for channel in range(len(products))]

    def _mixed(self, channels: Array, power: int) -> Array:
        return channels if self.mixing is None else mix(self.mixing**power, channels)


@dataclass(frozen=True)
class Piece:
    """One tile of a result, on the image's axes."""

    region: Region
    mean: Array
    variance: Array
    standard: StandardErrors | None = None  # where nothing was solved, the errors are the input's own, and white
    core: Region = ()  # of the block that was solved
    order: tuple[int, ...] = ()  # the image's axes, as that block has them
    part: Shape = ()  # where the plane or volume starts in the image: each has noise of its own

    @property
    def inside(self) -> Region:
        """Where it lies in its `block`, on the blurred axes."""
        return (
            self.core
            if self.standard
            else whole(tuple(self.mean.shape[axis] for axis in self.order[-len(self.core) :]))
        )

    @property
    def block(self) -> Region:
        """Of the image: the tile with its halo."""
        spans, sizes = list(self.region), self.standard.channels[0][1].shape if self.standard else ()
        for axis, inner, n in zip(self.order[-len(sizes) :], self.core, sizes, strict=False):
            spans[axis] = slice(start := spans[axis].start - inner.start, start + n)
        return tuple(spans)

    def channels_first(self, values: Array) -> Array:
        """From the image's axes to those of the block that was solved."""
        values = values.transpose(self.order)
        return values.reshape(-1, *values.shape[-len(self.core) :])

    def covariances(self) -> list[Callable[[Array], Array]] | None:
        """None if its errors can only be drawn."""
        return self.standard.covariances(self.channels_first(self.variance), self.core) if self.standard else None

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
