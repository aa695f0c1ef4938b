"""Find each shot's PSF: first what sets it apart from the others, and then the blur that they all share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vbdeblur.blind import estimate_psf
from vbdeblur.blind.kernels import covariance
from vbdeblur.blind.limb import limb_width
from vbdeblur.combine.burst import GROUP, Burst
from vbdeblur.combine.equivalent import stacked
from vbdeblur.combine.given import GivenBlurs
from vbdeblur.combine.halo import find_halo
from vbdeblur.combine.joint import Crops, polish_kernels, prediction_errors, trace_kernels
from vbdeblur.combine.merge import Merged
from vbdeblur.combine.outliers import find_outliers
from vbdeblur.combine.output import as_image
from vbdeblur.combine.placed import Placed
from vbdeblur.combine.register import Reference
from vbdeblur.combine.regression import KernelRegression
from vbdeblur.combine.shot import POINT, Pixels
from vbdeblur.combine.warp import around, middle_of, translation
from vbdeblur.core.arrays import Array, Region, Shape, shape_of, whole
from vbdeblur.errors import DeblurError
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.source import Altered, ArraySource, Source
from vbdeblur.operators.kernels import centroid, convolved, same_size, shifted, transformed, trimmed
from vbdeblur.optics.families import gauss
from vbdeblur.optics.psf import ESTIMATE_DOUBT, PSF
from vbdeblur.optics.specs import Formula, mirror_spec
from vbdeblur.pipeline.parts import Image, split

WIDEST = 101  # pixels
ROOM = 4  # pixels by which another shot's kernel may outreach those of the sharpest
COVERED = 0.5  # of the crop, for a shot to be compared there
UNKNOWN_BLUR = 8.0  # pixels by which shots are smoothed before intruders are sought, while there are no kernels
TRIFLE = 0.15  # counts as noise in that search, for an image that spans 1: fainter intruders do no harm
# With no kernels, the shots predict each other so many times worse: for the kernels to weigh the shots, and for them
# to be taken as the blur itself.
DIFFERENT, REVEALING = 1.15, 2.0
OBLONG = 0.5  # pixels between a kernel's standard deviations along its two axes, for it to be a shake
SLIGHT = gauss(1.1).max()  # kernels that the shots reveal come out too wide by a blur with such a peak already
UNSURE = 0.2  # a shared blur with more doubt may be the scene's own softness, and undoing that does harm
JOINT_DOUBT = ESTIMATE_DOUBT / 2  # of kernels that the shots alone revealed
CAUTION = 0.95  # of a limb's width, which markings may widen: too wide a kernel rings, and no network weighs it here
WEAKEST = 0.1  # of a transfer function: where it passes less, it is not undone
SHARED_SIDE = 1024  # pixels on a side, at most, in which a shared blur is sought beneath a known one
# A pixel's own width, behind a lens that matches it: no estimate sees so little, but on a finer grid it is blur.
SHARPEST = PSF(gauss(0.5), "estimate", formula=Formula("gauss", {"long": 0.5}))
UNUSED = PSF(0 * POINT, "estimate")


def estimate_alone(burst: Burst, start: str | Sequence[PSF]) -> list[PSF]:
    """Each from its own shot. `start` is a formula to fit, or a PSF for each shot, to be refined."""

    def alone(number: int) -> PSF:
        parts, own = burst.open(number).parts, start if isinstance(start, str) else start[number]
        return _one_kernel(_estimated(burst, parts[len(parts) // 2], own), parts[0].shape)

    found = burst.each(range(len(burst.shots)), alone)
    if not found:
        raise DeblurError(burst.left_out[0])
    psfs = [found.get(number, UNUSED) for number in range(len(burst.shots))]
    return [replace(psfs[0], notices=(*psfs[0].notices, *burst.notices())), *psfs[1:]]


class EstimatedBlurs(GivenBlurs):
    """The shots are merged under the least blur that explains their differences. The rest is found as in one image."""

    def __init__(self, burst: Burst, spec: str) -> None:
        self.burst, self.spec = burst, spec
        self.gain = 1.0  # how many times better the shots predict each other with their kernels
        self.is_shaken = False  # focus and seeing differ only in width, which says nothing of the sharpest's own
        self.regression: KernelRegression | None = None
        self.shared: PSF | None = None  # where it is needed before the merge, as it is on a finer grid
        self.kernels: dict[int, Array] = {}

    @property
    def needs_reference(self) -> bool:
        return True

    def for_anchors(self, anchors: dict[int, Placed]) -> dict[int, Placed]:
        """Unknown blurs mislead the registration, so it is repeated with the first estimates, and so are they."""
        burst, widest = self.burst, min(WIDEST, min(shape_of(self.burst.crop)) // 4)
        numbers = sorted(anchors, key=lambda number: number != burst.view)
        solved = {n: anchors[n] for n in numbers if _read(anchors[n], burst.crop).present.mean() > COVERED}
        if len(solved) < 2 or burst.view not in solved or widest < 8:
            return {number: _with_kernel(each, POINT) for number, each in anchors.items()}
        solved = self._placed_again(solved, trace_kernels(_without_intruders(self._crops(solved)), widest))
        crops = _without_intruders(self._crops(solved), [each.kernel for each in solved.values()])
        kernels = polish_kernels(crops, [transformed(each.own_kernel, each.jacobian) for each in solved.values()])
        errors = prediction_errors(crops, [kernels, [shifted(POINT, -centroid(kernel)) for kernel in kernels]])
        self.gain = float(errors[1] / max(errors[0], 1e-9))
        if self.gain > DIFFERENT:
            axes = np.linalg.eigvalsh([covariance(kernel) for kernel in kernels]).clip(0) ** 0.5
            solved, self.is_shaken = self._placed_again(solved, kernels), bool(np.median(np.diff(axes)) > OBLONG)
        else:
            moves = (translation(centroid(kernel) - centroid(kernels[0])) for kernel in kernels)
            solved = {
                n: _with_kernel(replace(each, warp=each.warp.after(next(moves))), POINT) for n, each in solved.items()
            }
        usual = trimmed(same_size([each.own_kernel for each in solved.values()]).mean(0))
        return {number: solved.get(number) or _with_kernel(each, usual) for number, each in anchors.items()}

    def learn(self, merged: Merged, anchors: Sequence[Placed], reference: Reference) -> None:
        self.reference, crop = reference, self.burst.crop
        if self.gain > DIFFERENT:
            kernels = same_size([transformed(each.own_kernel, each.jacobian) for each in anchors], ROOM)
            pixels, noise = merged.read(len(merged.variances) // 2, crop), np.mean([each.variances for each in anchors])
            self.known = _as_crops([pixels], [np.zeros(2)])
            self.regression = KernelRegression(self.known, merged.kernel, kernels.mean(0), noise / len(pixels.values))
        else:
            self.burst.kernels = [merged.kernel] * len(self.burst.shots)  # so they are matched as they are

    def for_shot(self, placed: Placed) -> Placed:
        if not self.regression:
            return replace(placed, own_kernel=POINT)
        placed = self._regressed(placed)
        return (
            placed if self.reference.is_faint else self._regressed(self.reference.place(placed.shot, placed.warp, True))
        )

    def settle(self, merged: Merged) -> None:
        found = self._of_frame(merged, as_image(merged, self.burst.first))[1]
        self.shared = found if found.kernel.max() < SHARPEST.kernel.max() else SHARPEST

    def psf_of(self, number: int, placed: Placed) -> PSF:
        assert self.shared
        is_alike = placed.own_kernel is POINT
        return self.shared if is_alike else PSF(convolved(placed.own_kernel, self.shared.kernel), "estimate")

    def used(self, number: int, placed: Placed) -> None:
        self.kernels[number] = placed.own_kernel

    def results(self, merged: Merged, image: Image, scale: int) -> tuple[PSF, tuple[PSF, ...]]:
        if scale > 1 and self.shared:
            shared = self.shared
            psf = PSF(merged.kernel, "estimate", doubt=max(shared.doubt, ESTIMATE_DOUBT))
        else:
            psf, shared = self._of_frame(merged, image)
        own = {
            n: shared if k is POINT else PSF(convolved(k, shared.kernel).astype(np.float32), "estimate")
            for n, k in self.kernels.items()
        }
        return psf, tuple(own.get(number, UNUSED) for number in range(len(self.burst.shots)))

    def _of_frame(self, merged: Merged, image: Image) -> tuple[PSF, PSF]:
        """The merged frame's PSF, and the part of it that all the shots share."""
        burst, plane, is_known = self.burst, len(merged.variances) // 2, self.is_shaken and self.gain > REVEALING
        pixels = merged.read(plane, around(middle_of(burst.crop), SHARED_SIDE, burst.window))
        light = np.array(list(map(fill_missing, pixels.values, pixels.present)))
        known = merged.kernel if is_known else POINT
        has_limb = self.spec == "auto" and (len(burst.shots) > GROUP or limb_width(light.mean(0)))
        halo = find_halo(_undone(light, known).mean(0)) if has_limb else None
        halo = POINT if halo is None else halo
        light = _undone(light, convolved(known, halo), merged.variances[plane])
        if has_limb and (width := limb_width(light.mean(0))):
            found = PSF(gauss(CAUTION * width), "estimate")
        elif is_known or halo is not POINT:
            stored = np.where(pixels.present, burst.first.recordings[plane].camera.units.encode(light), np.nan)
            found = _one_kernel(_estimated(burst, ArraySource(stored), self.spec), stored.shape[1:])
            if halo is POINT and (found.kernel.max() > SLIGHT or found.doubt > UNSURE):
                found = PSF(POINT)
        else:
            part = split(image, [2])[plane]
            found = _estimated(burst, part, self.spec, burst.window)
            if not self.is_shaken and found.is_from_scene and not found.spec:  # no hand shakes the same way twice
                found = _estimated(burst, part, "gauss:auto", burst.window)
            return found, self._shared_part(_one_kernel(found, burst.first.shape), merged)
        kernel = convolved(found.kernel, halo)
        found = PSF(kernel, "estimate", doubt=max(found.doubt, ESTIMATE_DOUBT if kernel.max() < 1 else JOINT_DOUBT))
        if is_known:
            return replace(found, kernel=convolved(known, found.kernel), is_confirmed=True), found
        return found, self._shared_part(found, merged)

    def _shared_part(self, psf: PSF, merged: Merged) -> PSF:
        """Of all the merged frame's blur."""
        if self.gain <= DIFFERENT:
            return psf
        padded = same_size([psf.kernel, merged.kernel], ROOM)[:1].astype(np.float32)
        return PSF(trimmed(_undone(padded, merged.kernel)[0].clip(0)), "estimate", doubt=psf.doubt)

    def _placed_again(self, shots: dict[int, Placed], kernels: Sequence[Array]) -> dict[int, Placed]:
        """Under those kernels. The first's is centred, which keeps the result in its view."""
        centred = (shifted(kernel, centroid(kernels[0]).round()) for kernel in kernels)
        shots = dict(zip(shots, map(_with_kernel, shots.values(), centred), strict=True))
        if (reference := Reference(self.burst.first, self.burst.window)).is_faint:
            return shots
        return shots | self.burst.each(list(shots)[1:], lambda n: reference.place(shots[n].shot, shots[n].warp, True))

    def _crops(self, shots: dict[int, Placed]) -> Crops:
        return _as_crops(
            [_read(each, self.burst.crop) for each in shots.values()], [each.fraction for each in shots.values()]
        )

    def _regressed(self, placed: Placed) -> Placed:
        assert self.regression
        pixels = _read(placed, self.burst.crop)
        if (present := pixels.present.all(0)).mean() < COVERED:
            raise DeblurError("it shows too little of the scene for its PSF to be estimated")
        plane = np.where(present, pixels.values.mean(0), self.known.values[0])
        return _with_kernel(placed, self.regression.kernel(plane, placed.fraction))


def _undone(planes: Array, kernel: Array, variances: Array | None = None) -> Array:
    """With that blur taken out. Given their noise's `variances`, more is added where it was amplified less.

    An estimate takes noise for white, and would see too much blur in what is left under it.
    """
    grid, rng = Grid(planes.shape[1:], kernel.shape, 16), np.random.default_rng(0)
    transfer = grid.transfer(kernel)
    inverse = transfer.conj() * (1 + WEAKEST**2) / (power(transfer) + WEAKEST**2)
    planes = np.array([grid.inverse(grid.forward(grid.extend(plane)), inverse, grid.frame) for plane in planes])
    lack = np.sqrt((np.median(power(inverse)) - power(inverse)).clip(0))
    for plane, variance in zip(planes, () if variances is None else variances, strict=False):
        plane += variance**0.5 * grid.filter(rng.standard_normal(grid.shape, np.float32), lack)[grid.frame]
    return planes


@dataclass(frozen=True)
class AsRecorded(Altered):
    """A merged frame is floats, but its shots' type says where white is, and whether it is a photograph."""

    stored: np.dtype

    @property
    def dtype(self) -> np.dtype:
        return self.stored


def _estimated(burst: Burst, source: Source, start: str | PSF, window: Region | None = None) -> PSF:
    """As of part of a frame. Only stars then give a field: from a scene, it may be its texture that varies."""
    source = ArraySource.of(source, window) if window and window != whole(source.shape) else source
    source = AsRecorded(source, burst.first.parts[0].dtype)
    found = estimate_psf(source, start, linear_light=burst.settings.linear_light, whole=False)
    found = replace(found, rivals=())
    return replace(found, spec=mirror_spec(found.spec)) if found.spec and burst.shots[0].bottom_up else found


def _one_kernel(psf: PSF, shape: Shape) -> PSF:
    return replace(psf, kernel=psf.operator(shape).kernel, nodes=None)


def _with_kernel(placed: Placed, kernel: Array) -> Placed:
    """From one in the first shot's axes."""
    own = POINT if kernel is POINT else transformed(kernel, np.linalg.inv(placed.jacobian)).clip(0)
    placed.shot.kernel, placed.shot.is_blind = own, False
    return replace(placed, own_kernel=own)


def _read(placed: Placed, crop: Region) -> Pixels:
    return placed.read(len(placed.variances) // 2, crop)


def _as_crops(shots: Sequence[Pixels], offsets: Sequence[Array]) -> Crops:
    """In grey."""
    present = np.all([shot.present.all(0) for shot in shots], 0)
    unclipped = present & ~np.any([shot.clipped.any(0) for shot in shots], 0)
    return Crops(
        np.array([fill_missing(shot.values.mean(0), shot.present.min(0)) for shot in shots]),
        np.array(
            [1 / np.mean(1 / s.variance[s.present][::7]) / len(s.values) if s.present.any() else 1 for s in shots]
        ),
        (unclipped if unclipped.sum() > present.sum() / 2 else present).astype(np.float32),
        np.array(offsets),
    )


def _without_intruders(crops: Crops, kernels: Sequence[Array] | None = None) -> Crops:
    """Until there are kernels, the shots can be compared only well smoothed."""
    values, count, grid = crops.values, len(crops.values), Grid(crops.usable.shape, (1, 1), 48)
    if kernels is None:
        values = np.array(
            [grid.filter(grid.extend(plane), grid.gaussian(UNKNOWN_BLUR))[grid.frame] for plane in values]
        )
    stack = stacked(same_size(kernels or [POINT] * count), np.full(count, 1 / count), crops.usable.shape, 1)
    mean = values.mean(0)
    residuals = values - stack.predict(
        stack.first_guess(values, np.full((), 1 / count, np.float32), mean, lambda laplacian: 0 * laplacian + 1e-3)
    )
    present = np.broadcast_to(crops.usable > 0, values.shape)
    variances = np.broadcast_to((crops.noises + TRIFLE**2)[:, None, None], values.shape)
    usable = crops.usable * ~find_outliers(grid, residuals, variances, present, mean, False).any(0)
    return replace(crops, usable=usable) if usable.sum() > 0.2 * crops.usable.sum() else crops
