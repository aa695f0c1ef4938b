"""Test problems: a sharp picture, and what a camera would have made of it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError
from vbdeblur.files.reading import open_picture
from vbdeblur.optics.simulate import observe, under_frame

BUNDLED = ("camera", "coffee")  # CC0, inside scikit-image's wheel, and never trained on
DEFAULT_NOISE = 0.01  # of the peak
SMALLEST_FRAME = 16


@dataclass(frozen=True)
class Scene:
    name: str
    pixels: Array  # grey, or RGB with channels last

    @property
    def peak(self) -> float:
        """The reference for PSNR. Wider types than 8 bits are seldom filled, so theirs is the range in use."""
        return 255.0 if self.pixels.dtype == np.uint8 else float(np.ptp(self.pixels.astype(float)))


@dataclass(frozen=True, eq=False)
class BenchProblem:
    image: str
    psf: str
    noise: float
    kernel: Array  # or a field
    truth: Array
    blurred: Array  # float32: neither rounded nor clipped
    peak: float
    blind: str | None = None  # the spec that the methods get instead of the kernel

    @property
    def channel_axis(self) -> int | None:
        return -1 if self.truth.ndim == 3 else None


def bundled_scene(name: str) -> Scene:
    from skimage import data

    return Scene(name, getattr(data, name)())


def read_scene(path: Path) -> Scene:
    picture = open_picture(path)
    if not picture.is_flat or picture.colour == "cmyk":
        raise DeblurError("bench takes one grey or RGB plane, not a stack or CMYK")
    pixels = np.atleast_3d(picture.flat())
    pixels = pixels[..., :3] if picture.colour == "rgb" else pixels[..., 0]
    return Scene(str(path), pixels[::-1] if picture.bottom_up else pixels)


def make_problem(scene: Scene, psf: str, kernel: Array, noise: float | None, size: int, seed: int) -> BenchProblem:
    """Blur the middle of `scene` into a frame of at most `size` pixels a side.

    The scene goes on past the frame, as it does in a camera, so nothing gains from assuming a periodic image.
    """
    sides = list(zip(scene.pixels.shape, kernel.shape[-2:], strict=False))
    if min(n - k + 1 for n, k in sides) < SMALLEST_FRAME:
        raise DeblurError(f"it is too small for PSF '{psf}', which must leave a frame of {SMALLEST_FRAME} pixels")
    spans = [(n, min(n, size + k - 1)) for n, k in sides]
    seen = scene.pixels[*(slice((n - span) // 2, (n - span) // 2 + span) for n, span in spans)]
    truth = under_frame(seen, kernel)
    if not np.isfinite(scene.pixels).all() or truth.min() == truth.max():
        raise DeblurError("it is blank in the middle or has missing values, so it can't serve as the truth")
    noise = DEFAULT_NOISE * scene.peak if noise is None else noise
    rng = np.random.default_rng([seed, zlib.crc32(truth.tobytes())])  # so a row doesn't depend on the other rows
    planes = [observe(plane, kernel, noise, rng) for plane in np.moveaxis(np.atleast_3d(seen), -1, 0)]
    blurred = np.dstack(planes).reshape(truth.shape).astype(np.float32)
    return BenchProblem(scene.name, psf, noise, kernel, truth, blurred, scene.peak)
