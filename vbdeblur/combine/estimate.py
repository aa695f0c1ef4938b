"""Find each shot's PSF: what sets it apart from the others, and then the blur that they all share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from vbdeblur.blind import estimate_psf
from vbdeblur.blind.kernels import centre, covariance
from vbdeblur.combine.joint import Crops, polish_kernels, trace_kernels
from vbdeblur.combine.layers import Placed
from vbdeblur.combine.register import Reference
from vbdeblur.combine.shot import UNKNOWN, Exposure, Shot
from vbdeblur.combine.warp import centroid, map_kernel, trim
from vbdeblur.core.arrays import Array, Region
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.errors import DeblurError
from vbdeblur.model.source import ArraySource, Source
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.optics.specs import mirror_spec
from vbdeblur.pipeline.parts import split

ANCHORS = 6  # shots that are solved for together; each of the others is then compared with them
CROP_SIDE = 480
WIDEST = 101
COVERED = 0.5  # of the crop, for a shot to be compared there
COMPACT = 1.6  # pixels of standard deviation: a kernel within this may be no more than the prior's idea of a point
ALIKE = 0.4  # squared pixels


def estimate_psfs(
    shots: Sequence[Shot], start: str | Sequence[PSF], settings: Settings, progress: Callable[[float], None]
) -> list[PSF]:
    """`start` is a spec such as "auto", or a PSF for each shot, to be refined. A formula needs no other shot's help."""

    def alone(number: int) -> PSF:
        try:
            planes = split(shots[number].open(), [2])
            own = start if isinstance(start, str) else start[number]
            found = _from_one(planes[len(planes) // 2], own, settings.linear_light)
            return replace(found, spec=mirror_spec(found.spec)) if found.spec and shots[number].bottom_up else found
        except DeblurError:
            if number == 0:
                raise
            return UNKNOWN

    if start != "auto":
        return thread_map(alone, range(len(shots)))
    burst = _Burst(shots, settings)
    if len(burst.anchors) < 2:
        return [alone(0), *(alone(n) if burst.place(n) else UNKNOWN for n in range(1, len(shots)))]
    burst.solve()
    progress(0.4)
    notices = burst.pin_down()
    progress(0.8)

    def together(number: int) -> PSF:
        placed = burst.anchors.get(number) or burst.place(number)
        if placed is None:
            return UNKNOWN
        if not burst.covers(placed):
            return alone(number)
        known = burst.kernels | burst.shared
        kernel = known[number] if number in known else burst.compare(placed)
        return PSF(_own(kernel, placed), "estimate", doubt=ESTIMATE_DOUBT * (not notices), notices=notices)

    return thread_map(together, range(len(shots)))


class _Burst:
    """Some shots from all through the burst, seen in one crop. Kernels are in the first shot's axes."""

    def __init__(self, shots: Sequence[Shot], settings: Settings) -> None:
        self.shots, self.settings = shots, settings
        self.reference = Reference(Exposure(shots[0], None, settings))
        self.crop: Region = self.reference.busiest(CROP_SIDE)
        self.widest = min(WIDEST, min(span.stop - span.start for span in self.crop) // 4)
        numbers = np.linspace(0, len(shots) - 1, min(ANCHORS, len(shots))).round().astype(int).tolist()
        found = zip(numbers, thread_map(self.place, numbers), strict=True)
        self.anchors = {n: placed for n, placed in found if placed and self.covers(placed) and self.widest >= 8}
        self.kernels: dict[int, Array] = {}  # each with what is left of its shot's shift
        self.shared: dict[int, Array] = {}  # of the shots that are no more blurred than any other

    def place(self, number: int, kernel: Array | None = None) -> Placed | None:
        if number == 0:
            return self.reference.itself()
        try:
            return self.reference.place(Exposure(self.shots[number], kernel, self.settings))
        except DeblurError:
            return None

    def covers(self, placed: Placed) -> bool:
        return bool(self._crops([placed]).usable.mean() > COVERED)

    def solve(self) -> None:
        """Unknown blurs mislead the registration, so it is repeated with the first estimates, and so are they."""
        traced = trace_kernels(self._crops(list(self.anchors.values())).without_intruders(), self.widest)
        own = {n: _own(kernel, placed) for (n, placed), kernel in zip(self.anchors.items(), traced, strict=True)}
        self.reference = Reference(Exposure(self.shots[0], own.get(0), self.settings))
        again = dict(zip(own, thread_map(lambda n: self.place(n, own[n]), own), strict=True))
        self.anchors = {n: placed for n, placed in again.items() if placed} or self.anchors
        start = [placed.kernel for placed in self.anchors.values()]
        crops = self._crops(list(self.anchors.values())).without_intruders(start)
        self.kernels = dict(zip(self.anchors, polish_kernels(crops, start), strict=True))

    def compare(self, placed: Placed) -> Array:
        crops = self._crops([*(self.anchors[number] for number in self.kernels), placed]).without_intruders()
        return trace_kernels(crops, self.widest, list(self.kernels.values()))[0]

    def pin_down(self) -> tuple[Notice, ...]:
        """Where a kernel came out as a point, the others have told nothing of that shot's blur: it is in them too.

        So it is estimated from the mean of such shots, as from one image, and the rest are compared with those.
        """
        spreads = {number: _spread(kernel) for number, kernel in self.kernels.items()}
        sharpest = [number for number, spread in spreads.items() if spread < min(spreads.values()) + ALIKE]
        if min(spreads.values()) > COMPACT**2:
            return ()
        crops = self._crops([self.anchors[number] for number in sharpest])
        offsets = [centroid(self.kernels[number]) for number in sharpest]
        planes = [ndimage.shift(plane, -by, mode="mirror") for plane, by in zip(crops.values, offsets, strict=True)]
        mean = np.where(crops.usable > 0, np.average(planes, 0, 1 / crops.noises), np.nan)
        found = _from_one(ArraySource(mean[None]), "auto", False)
        kernel = found.kernel
        if _spread(kernel) < 2 * min(spreads.values()) and len(sharpest) < len(spreads):
            return ()
        self.kernels = {n: map_kernel(kernel, np.eye(2), -by) for n, by in zip(sharpest, offsets, strict=True)}
        self.shared = dict.fromkeys(sharpest, kernel)
        return found.notices * (kernel.size == 1)

    def _crops(self, layers: Sequence[Placed]) -> Crops:
        """Grey, from the middle plane."""
        plane = len(self.reference.shot.planes) // 2
        frames = [layer.read(plane, self.crop) for layer in layers]
        present = np.all([frame.present.all(0) for frame in frames], 0)
        unclipped = present & ~np.any([frame.clipped.any(0) for frame in frames], 0)
        return Crops(
            np.array([frame.values.mean(0) for frame in frames]),
            np.array([np.median(f.variance[f.present]) / len(f.values) if f.present.any() else 1 for f in frames]),
            (unclipped if unclipped.sum() > present.sum() / 2 else present).astype(np.float32),
        )


def _from_one(source: Source, start: str | PSF, linear_light: bool | None) -> PSF:
    """One kernel, even where stars would give a field."""
    found = estimate_psf(source, start, linear_light=linear_light, whole=False)
    return replace(found, kernel=found.operator(source.shape).kernel, nodes=None)


def _spread(kernel: Array) -> float:
    """The variance along its longest axis."""
    return float(np.linalg.eigvalsh(covariance(kernel))[1])


def _own(kernel: Array, placed: Placed) -> Array:
    """In the shot's own axes, and centred."""
    return centre(trim(map_kernel(kernel.clip(0), np.linalg.inv(placed.jacobian)).clip(0)))
