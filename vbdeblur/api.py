"""The Python call: arrays in, a Restoration out."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from vbdeblur.core.arrays import Array, Region, shape_of, whole
from vbdeblur.core.axes import check_axes, describe_shape, looks_like_colour, parse_axes, stack_axes
from vbdeblur.core.settings import Keep, Settings, parse_bytes, parse_frames, positive, whole_number
from vbdeblur.errors import UsageError
from vbdeblur.files.psf import Setting, Spec, load_psfs, split_psfs
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import is_blind
from vbdeblur.pipeline.estimating import estimate_blur, with_subject
from vbdeblur.pipeline.finer import on_fine_grid
from vbdeblur.pipeline.parts import Image, split, with_frames
from vbdeblur.pipeline.posterior import TiledPosterior
from vbdeblur.pipeline.progress import Progress
from vbdeblur.pipeline.run import Summary, restore_image
from vbdeblur.pipeline.unused import unused_settings
from vbdeblur.pipeline.workers import Threads
from vbdeblur.solvers import load_solver

if TYPE_CHECKING:
    from vbdeblur.combine.run import Combined
    from vbdeblur.optics.blur import Blur


@dataclass(kw_only=True, repr=False, eq=False)
class Restoration(Summary):
    """The posterior mean and variance, in the input's axes and units, with what was found on the way."""

    mean: Array
    variance: Array | None  # None only with variance=False
    psfs: tuple[Array, ...]  # the kernel that was given or estimated, or one per channel or shot
    psf_spec: str | None = None  # for an estimated PSF, the formula that gives it, if there is one
    _posterior: TiledPosterior

    @property
    def psf(self) -> Array:
        """The kernel that was used; with one per channel, the first."""
        return self.psfs[0]

    def draws(self, n: int, seed: int = 0) -> Array:
        """`n` draws from the posterior, as float32 along a new first axis.

        Unlike the variance map, they show how neighbours' errors go together: compute anything on each draw, and
        the spread of the answers is its error bar.
        """
        return self._posterior.draws(whole_number("n", n, 1), whole_number("seed", seed, 0))

    def measure(self, labels: ArrayLike) -> Array:
        """Each labelled object's sum and mean, with their standard deviations.

        `labels` has the shape of the image, or of one plane or volume, and 0 is no object. The result is a structured
        array with the fields label, pixels, sum, sum_sd, mean, mean_sd, background, net and net_sd, and the channel or
        time where there are several.
        """
        return self._posterior.measure(_array("labels", labels))

    def __repr__(self) -> str:
        method = self.method + " (trained network)" * self.network
        return f"<Restoration of {describe_shape(self.mean.shape)} by {method}, noise {self.noise:.3g}>"


def restore(
    image: ArrayLike,
    psf: Spec | Blur | Sequence[Spec | Blur] | ArrayLike,
    *,
    method: str = "vb",
    channel_axis: int | None = None,
    axes: str | None = None,
    noise: float | ArrayLike | None = None,
    saturation: float | None = None,
    mask: ArrayLike | None = None,
    subject: ArrayLike | None = None,
    weight: float | str = "auto",
    engine: str = "auto",
    strength: float = 1.0,
    scale: int = 1,
    refine_psf: bool = False,
    combine: bool = False,
    keep: int | str | None = None,
    frames: slice | str | None = None,
    linear_light: bool | None = None,
    keep_hot_pixels: bool = False,
    variance: bool = True,
    seed: int | None = 0,
    sweeps: int | None = None,
    jobs: int | None = None,
    memory: int | str | None = None,
    progress: Progress | None = None,
) -> Restoration:
    """Deblur `image`, and say how sure the result is.

    Args:
        image: A plane or a stack of any real type. NaNs, and the masked values of a masked array, are filled in.
        psf: A spec such as "gauss:2" or "auto", a file, a kernel, a field of kernels, a `Blur`, or any other SciPy
            operator or sparse matrix; or a list with one of these per channel. A 2-D PSF restores each plane of a
            stack, and a 3-D PSF the volume.
        method: One of `vbdeblur.solvers.solver_names()`.
        channel_axis: The axis of colours or channels. Three under one PSF are taken for red, green and blue.
        axes: A letter per axis, such as "TZCYX", in place of `channel_axis`. S is RGB; C is unrelated channels.
        noise: The noise's standard deviation in the image's units, if known: a number or an array.
        saturation: Values from here up are only lower bounds. For when the data don't show it.
        mask: Non-zero where pixels are trusted, in the shape of the image or of one plane.
        subject: Where only a part is blurred: non-zero on that part, or its box as (x, y, width, height).
        weight: For "tikhonov" and "smooth": a number, "auto", "risk", "evidence", "gcv", "lcurve" or "discrepancy".
        engine: "auto", "sparse" (factorised, exact variance) or "fft" (matrix-free).
        strength: Below 1 is gentler, above 1 crisper.
        scale: Restore on a grid this many times as fine, up to 4. The PSF is still stated in the image's pixels.
        refine_psf: Start from the given PSF, and let the image improve it.
        combine: `image` is several shots of one scene: a list, or an array whose first axis (or T) runs over them.
            The result is in the first one's view. `psf`, `mask` and `noise` may each be a list with one per shot.
        keep: With `combine`, only the sharpest shots: a number, or a share such as "10%". By default, those that add.
        frames: Only these of the shots, or of a time series: a slice, or its text such as "100:200".
        linear_light: Whether to undo the sRGB curve before deblurring, and put it back after; by default the data say.
        keep_hot_pixels: Do not treat spikes as missing.
        variance: Whether to compute the variance map.
        seed: For the methods that draw random numbers. None takes a fresh one.
        sweeps: For the Gibbs samplers: the length of the chain, after its burn-in.
        jobs: Cores to use; by default all. The result does not depend on it.
        memory: For the tiles being solved, in bytes or as "1G"; by default a safe share of what is free.
        progress: Called with the share of the work that is done.

    Raises:
        DeblurError: With one sentence that names what is wrong. It is a ValueError.
    """
    level = (
        None if noise is None or isinstance(noise, list | tuple) or np.ndim(noise) else _array("noise", noise).item()
    )
    settings = Settings(
        method=method,
        weight=weight,
        engine=engine,
        noise=level,
        saturation=saturation,
        strength=strength,
        scale=scale,
        linear_light=linear_light,
        keep_hot_pixels=keep_hot_pixels,
        variance=variance,
        seed=int.from_bytes(os.urandom(8)) if seed is None else seed,
        sweeps=sweeps,
    )
    load_solver(method)
    if progress is not None and not callable(progress):
        raise UsageError(f"progress must be a function that takes the share that is done, not {progress!r}")
    local = _threads(jobs, memory)
    psfs: tuple[PSF, ...]
    described = (image, mask, None if level else noise, channel_axis, axes)
    if combine and subject is not None:
        raise UsageError("shots are combined whole, so give subject or combine, not both")
    if keep is not None and not combine:
        raise UsageError("keep chooses among shots, so it needs combine")
    chosen, used = None if frames is None else parse_frames(frames), 0
    if combine:
        found = _combine(described, chosen, psf, settings, local.cores, refine_psf, keep)
        used = found.used
        observed, settings, psfs, reported = found.image, found.settings, (found.psf,), found.shot_psfs
    else:
        observed = _image(*described) if chosen is None else with_frames(_image(*described), chosen)
        if subject is not None:
            observed = with_subject(observed, _array("subject", subject))
        specs = _specs(psf, observed)
        named = observed.axes if axes else observed.axes.replace("Z", "H")  # a bare stack may be of bands
        psfs = () if is_estimated(specs) else load_psfs(specs, Setting(named, observed.shape))
        if refine_psf or not psfs:
            psfs = (estimate_blur(observed, psfs or str(specs[0]), local.cores, linear_light=linear_light),)
        reported = psfs
    shape = shape_of(on_fine_grid(whole(observed.shape), observed.axes, settings.scale))
    mean = np.empty(shape, np.result_type(observed.pixels.dtype, np.float32))
    variances = np.empty_like(mean) if variance else None

    def store(region: Region, part_mean: Array, part_variance: Array | None) -> None:
        mean[region] = part_mean
        if variances is not None:
            variances[region] = part_variance

    blurred = split(observed, [psf.ndim for psf in psfs])[0].spatial
    posterior = TiledPosterior(mean, variances, observed.axes, blurred, settings, local.cores, int(scale))
    summary = restore_image(observed, psfs, settings, store, local, progress=progress, keep=posterior.keep)
    summary.counts["shots"] = used
    summary.warn(*unused_settings(settings, refine_psf and is_blind(psf)))
    return Restoration(
        **vars(summary),
        mean=mean,
        variance=variances,
        psfs=tuple(psf.kernel for psf in reported),
        psf_spec=reported[0].spec,
        _posterior=posterior,
    )


def _image(image: Any, mask: Any, noise: Any, channel_axis: int | None, axes: str | None) -> Image:
    pixels = _array("image", image)
    if hasattr(image, "filled") and hasattr(image, "mask"):  # a masked array, known without importing numpy.ma
        pixels = np.where(image.mask, np.float32("nan"), pixels)
    return Image(
        pixels,
        _name_axes(pixels.shape, channel_axis, axes),
        mask=None if mask is None else _array("mask", mask),
        noise=None if noise is None else _array("noise", noise),
    )


def _combine(
    described: tuple[Any, ...],
    frames: slice | None,
    psf: object,
    settings: Settings,
    cores: int,
    refine: bool,
    keep: object,
) -> Combined:
    from vbdeblur.combine.inputs import shots_of, unstack
    from vbdeblur.combine.run import combine

    images = [_image(*each) for each in unstack(*described)[frames or slice(None)]]
    if len(images) < 2:
        raise UsageError(f"there must be at least two shots to combine, not {len(images)}")
    specs = _specs(psf, images[0])
    psfs = str(specs[0]) if is_estimated(specs) else load_psfs(split_psfs(specs, len(images)))
    return combine(shots_of(images), psfs, settings, cores, refine, None if keep is None else Keep.parse(keep))


def is_estimated(specs: Sequence[Spec]) -> bool:
    """Whether the PSF is to be found from the image."""
    blind = any(isinstance(spec, str) and is_blind(spec) for spec in specs)
    if blind and len(specs) > 1:
        raise UsageError("an estimated PSF serves all the channels: give 'auto' once, and no other PSF")
    return blind


def _array(name: str, values: object) -> Array:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the {name} must be an array of numbers, with rows of equal length") from error
    if array.dtype.kind not in "buif":
        what = array.dtype if array.ndim else repr(values)
        raise UsageError(f"the {name} must be real numbers, not {what}")
    return array


def _threads(jobs: int | None, memory: int | str | None) -> Threads:
    if memory is not None:
        memory = parse_bytes(memory) if isinstance(memory, str) else math.ceil(positive("memory", memory))
    return Threads.within(None if jobs is None else whole_number("jobs", jobs, 1), memory)


def _specs(psf: object, image: Image) -> list[Spec]:
    """A list of rows of numbers is one kernel; a list of specs or of kernels has one per channel."""
    items = psf if isinstance(psf, list | tuple) else []
    if not any(isinstance(item, str | Path | PSF) or getattr(item, "ndim", 0) > 1 for item in items):
        items = [psf]
    return [_spec(item, image) for item in items]


def _spec(item: object, image: Image) -> Spec:
    if isinstance(item, str | Path | PSF):
        return item
    if not (hasattr(item, "matvec") or hasattr(item, "tocsr")):
        return _array("PSF", item)
    from vbdeblur.optics.blur import psf_of_operator

    return psf_of_operator(item, tuple(image.size(axis) for axis in "ZYX"))


def _name_axes(shape: tuple[int, ...], channel_axis: int | None, axes: str | None) -> str:
    if axes is not None:
        if channel_axis is not None:
            raise UsageError("give axes or channel_axis, not both")
        return check_axes(parse_axes(str(axes)), shape)
    if channel_axis is None:
        if looks_like_colour(shape):
            raise UsageError(
                f"an image of {describe_shape(shape)} looks like colour: pass channel_axis=-1, "
                f"or axes='{stack_axes(len(shape))}' if it is a stack"
            )
        return stack_axes(len(shape))
    if not isinstance(channel_axis, Integral) or not -len(shape) <= channel_axis < len(shape) or len(shape) < 3:
        raise UsageError(f"an image of {describe_shape(shape)} has no channel axis {channel_axis}")
    letters = list(stack_axes(len(shape) - 1))
    letters.insert(channel_axis % len(shape), "S" if shape[channel_axis] == 3 else "C")
    return "".join(letters)
