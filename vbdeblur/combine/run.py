"""Register the shots and merge them, a few at a time, into an image that is restored like any other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from vbdeblur.combine.equivalent import Equivalent
from vbdeblur.combine.layers import Layer, Placed, inside, padded
from vbdeblur.combine.merge import Merger
from vbdeblur.combine.register import Reference
from vbdeblur.combine.scratch import scratch
from vbdeblur.combine.shot import UNKNOWN, Exposure, Frame, Shot
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map, using_cores
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.estimating import with_light_decided
from vbdeblur.pipeline.parts import Image, shape_of

GROUP = 10  # the most that are merged at once. An equivalent frame is a shot too, so more are merged in stages.
ESTIMATE_SHARE = 0.7  # of the progress
BLOWN = 0.3  # the standard deviation of what every shot clipped, over its height above the usual level
TILE = 560  # pixels on a side, at most


@dataclass(frozen=True)
class Combined:
    image: Image  # like the first shot, with its noise
    psf: PSF  # of that image
    settings: Settings  # for restoring it
    shot_psfs: tuple[PSF, ...]  # as given, or as estimated


def combine(
    shots: Sequence[Shot],
    psfs: Sequence[PSF] | str,
    settings: Settings,
    cores: int,
    refine: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Combined:
    """`psfs` is one PSF for all the shots or one for each, which `refine` improves; or a spec such as "auto"."""
    tell, head = progress or (lambda share: None), 0.0
    if not isinstance(psfs, str):
        if any(psf.kernel.ndim != 2 for psf in psfs):
            raise UsageError("to combine shots, give each one 2-D PSF: not a volume, or a field")
        psfs = list(psfs) * (len(shots) // len(psfs))
    with using_cores(cores):
        if refine or isinstance(psfs, str):
            from vbdeblur.combine.estimate import estimate_psfs

            head = ESTIMATE_SHARE
            psfs = estimate_psfs(shots, psfs, settings, lambda share: tell(head * share))
        if settings.linear_light is None:
            settings = with_light_decided(psfs[:1], settings)
        run = _Run(shots, psfs, settings, lambda share: tell(head + (1 - head) * share))
        merged = run.merge(range(len(shots)))
    assert merged, "the first shot is never left out"
    notices = (*dict.fromkeys(notice for psf in psfs for notice in psf.notices), *run.notices())
    psf = PSF(merged.kernel, psfs[0].origin, doubt=max(psf.doubt for psf in psfs), notices=notices)
    return Combined(_as_image(merged, run.reference.shot), psf, replace(settings, noise=None), tuple(psfs))


class _Run:
    def __init__(
        self, shots: Sequence[Shot], psfs: Sequence[PSF], settings: Settings, progress: Callable[[float], None]
    ) -> None:
        self.shots, self.psfs, self.settings, self.progress = shots, psfs, settings, progress
        self.reference = Reference(Exposure(shots[0], psfs[0].kernel, settings))
        self.dark_skies = list(map(_is_dark_sky, self.reference.thumbnail.values))
        self.left_out: dict[int, str] = {}
        self.seen: dict[int, int] = {}  # the number of the shot with each fingerprint
        self.done = 0

    def merge(self, numbers: Sequence[int]) -> Merged | None:
        """Groups take every nth shot, so that a passer-by who lingers is a minority in each."""
        layers: Sequence[Layer | None]
        if len(numbers) <= GROUP:
            layers = list(map(self._unless_copy, numbers, thread_map(self._place, numbers)))
        else:
            count = min(GROUP, math.ceil(len(numbers) / GROUP))
            layers = [self.merge(numbers[start::count]) for start in range(count)]
        found = [layer for layer in layers if layer]
        merged = Merged(found, self.reference.shot, self.dark_skies) if found else None
        self.done += len(numbers) * (len(numbers) <= GROUP)
        self.progress(self.done / len(self.shots))
        return merged

    def _place(self, number: int) -> Placed | None:
        if number == 0:
            return self.reference.itself()
        try:
            placed = self.reference.place(Exposure(self.shots[number], self.psfs[number].kernel, self.settings))
            if self.psfs[number] is UNKNOWN:
                raise DeblurError("its PSF could not be estimated")
            return placed
        except DeblurError as error:
            self.left_out[number] = str(error)
            return None

    def _unless_copy(self, number: int, placed: Placed | None) -> Placed | None:
        """A repeated frame has the same noise, and counting it twice would make the variance too small."""
        if placed and (original := self.seen.setdefault(placed.fingerprint, number)) != number:
            self.left_out[number] = f"it is a copy of {self.shots[original].name}"
            return None
        return placed

    def notices(self) -> list[Notice]:
        return [
            Notice("shot-left-out", f"A shot was left out, {self.shots[number].name}: {cause}.")
            for number, cause in sorted(self.left_out.items())
        ]


class Merged:
    """A `Layer`: the equivalent frame of some others."""

    def __init__(self, layers: Sequence[Layer], first: Exposure, dark_skies: Sequence[bool]) -> None:
        typical = np.array([layer.variances for layer in layers])
        equivalent = Equivalent.of([layer.kernel for layer in layers], (typical / typical[0]).mean(1))
        self.kernel, self.variances = equivalent.kernel, equivalent.shares**2 @ typical
        self.shape, channels = first.shape, first.planes[0].part.channels
        size = (len(first.planes), channels, *self.shape)
        # A pixel that no shot saw has a variance of zero.
        self._values, self._variance = scratch(size, np.float32), scratch(size, np.float32)
        halo = 8 + max(equivalent.kernels.shape[1:]) // 2 * 3 // 2
        cores = tiles(self.shape, max(TILE, 6 * halo))
        sides = np.max([shape_of(core) for core in cores], 0) + 2 * halo
        merger = Merger(equivalent, tuple(sides.tolist()))

        def merge(task: tuple[int, Region]) -> None:
            plane, core = task
            block = tuple(slice(s.start - halo, s.start - halo + n) for s, n in zip(core, sides.tolist(), strict=True))
            kept = tuple(slice(halo, halo + n) for n in shape_of(core))
            frames = [vars(layer.read(plane, block)).values() for layer in layers]
            for channel in range(channels):
                shots = Frame(*(np.stack([each[channel] for each in maps]) for maps in zip(*frames, strict=True)))
                number = plane * channels + channel
                frame = merger.merge(shots, typical[:, number], dark_skies[number])
                self._values[plane, channel, *core] = frame.values[kept]
                self._variance[plane, channel, *core] = (frame.variance * frame.present)[kept]

        thread_map(merge, product(range(len(first.planes)), cores))

    def read(self, plane: int, region: Region) -> Frame:
        place = (plane, slice(None), *inside(region, self.shape))
        variance = self._variance[place]
        return padded(
            Frame(self._values[place], variance, variance > 0, np.zeros_like(variance, bool)), region, self.shape
        )


def tiles(shape: Shape, side: int) -> list[Region]:
    edges = (np.linspace(0, n, math.ceil(n / side) + 1).astype(int).tolist() for n in shape)
    return list(product(*([slice(*ends) for ends in pairwise(line)] for line in edges)))


def _is_dark_sky(plane: Array) -> bool:
    low, usual, high = np.quantile(plane, [0.05, 0.5, 1])
    return bool(high - usual > 8 * (usual - low))


def _as_image(merged: Merged, first: Exposure) -> Image:
    """Back in the first shot's units.

    Where no shot saw the scene, the first's own pixel stands: a bar or a caption is then treated as in a single shot.
    If it is clipped, it is only a lower bound.
    """
    dtype = np.result_type(first.image.pixels.dtype, np.float32)
    pixels, noise = scratch(first.image.shape, dtype), scratch(first.image.shape, dtype)
    for (number, plane), region in product(enumerate(first.planes), tiles(first.shape, 2 * TILE)):
        frame, part, units = merged.read(number, region), plane.part, plane.units
        own = part.read(region).values
        blown = ~frame.present & (own >= plane.nearly_clipped)
        values = np.where(blown, np.maximum(frame.values, units.decode(own)), frame.values)
        variance = np.where(
            frame.present, frame.variance, plane.variances[:, None, None] + blown * (BLOWN * values) ** 2
        )
        stored = np.where(frame.present | blown, units.encode(values), own)
        deviation = np.sqrt(units.encode_variance(values, variance)).clip(1e-6 * units.scale)
        pixels[part.locate(region)], noise[part.locate(region)] = part.to_image(stored), part.to_image(deviation)
    return Image(pixels, first.image.axes, noise=noise)
