"""One random case: a scene, a blur, a camera, and perhaps a defect."""

from __future__ import annotations

from dataclasses import dataclass, replace

import imageio.v3 as iio
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from vbdeblur.bench.sweep.scenes import LIGHTS, PICTURES
from vbdeblur.core.arrays import Array
from vbdeblur.files.psf import psf
from vbdeblur.optics.simulate import observe, under_frame

SCENES = (*PICTURES, *LIGHTS)


@dataclass(frozen=True)
class Case:
    name: str
    stored: Array  # grey, or RGB with channels last
    clean: Array  # the same without the defect
    truth: Array  # in the same units
    kernel: Array
    scored: Array  # rows and columns that the defect does not hide


def make_case(seed: int, index: int, side: int) -> Case:
    """The frame has about `side` pixels a side, and the widest blurs are in proportion."""
    rng, scene_of = np.random.default_rng([seed, index]), SCENES[index % len(SCENES)]
    spec, kernel = random_blur(rng, side / (60 if scene_of in LIGHTS else 30), scene_of in LIGHTS)
    scene = scene_of(rng, tuple(int(side * rng.uniform(0.8, 1.2)) + k - 1 for k in kernel.shape))
    truth = under_frame(scene, kernel)
    planes = [observe(plane, kernel, 0, rng) for plane in np.moveaxis(np.atleast_3d(scene), -1, 0)]
    camera, stored, truth = (_counter if scene_of in LIGHTS else _camera)(
        rng, np.dstack(planes).reshape(truth.shape), truth
    )
    case = Case(
        f"{index} {scene_of.__name__} {spec} {camera}", stored, stored, truth, kernel, np.ones(truth.shape[:2], bool)
    )
    return _with_defect(rng, case) if rng.random() < 0.4 else case


def random_blur(rng: Generator, widest: float, optical: bool) -> tuple[str, Array]:
    spread, angle = 0.6 * (max(widest, 1.5) / 0.6) ** rng.random(), rng.integers(180)
    specs = [f"gauss:{spread:.1f}", f"moffat:{2 * spread:.1f},3", f"gauss:{spread:.1f},{0.4 + spread / 3:.1f},{angle}"]
    specs += (
        [f"airy:{2.5 * spread:.1f}"]
        if optical
        else [f"disk:{2 * spread:.1f}", f"motion:{5 * spread:.1f},{angle}", "shake"]
    )
    spec = str(rng.choice(specs))
    return (f"shake:{5 * spread:.0f}", _shake(rng, 5 * spread)) if spec == "shake" else (spec, psf(spec))


def _shake(rng: Generator, length: float) -> Array:
    """A path that keeps turning, at an uneven speed."""
    path = np.cumsum(rng.lognormal(0, 1, 20).repeat(10) * np.exp(1j * np.cumsum(rng.normal(0, 0.2, 200))))
    path = (path - path.mean()) * length / max(np.ptp(path.real), np.ptp(path.imag))
    half = int(abs(path).max()) + 2
    kernel = np.histogram2d(path.imag, path.real, np.arange(-half - 0.5, half + 1))[0]
    kernel = ndimage.gaussian_filter(kernel, 0.5)
    return kernel / kernel.sum()


def _camera(rng: Generator, frame: Array, truth: Array) -> tuple[str, Array, Array]:
    """Eight bits, with anything from no noise to a great deal, and often compressed."""
    noise = rng.choice([0, 1, 2, 4, 12])
    stored = (255 * frame + rng.normal(0, noise, frame.shape)).round().clip(0, 255).astype(np.uint8)
    if rng.random() < 0.35:
        quality = int(rng.choice([65, 80, 92]))
        stored = iio.imread(iio.imwrite("<bytes>", stored, extension=".jpg", quality=quality))
        return f"noise:{noise} jpeg:{quality}", stored, 255 * truth
    return f"noise:{noise}", stored, 255 * truth


def _counter(rng: Generator, frame: Array, truth: Array) -> tuple[str, Array, Array]:
    """Photons: counted one by one, or through a gain, an offset and read noise."""
    bright = round(10 ** rng.uniform(0.8, 3.5))
    exposure = bright / np.quantile(frame, 0.97)
    photons = rng.poisson(exposure * frame.clip(0))
    if rng.random() < 0.35:
        return f"photons:{bright}", photons.astype(np.uint16 if photons.max() < 2**16 else np.uint32), exposure * truth
    gain, offset = rng.uniform(0.4, 3), rng.choice([0, 200])
    stored = gain * (photons + rng.normal(0, rng.uniform(1, 4), frame.shape)) + offset
    return f"electrons:{bright}", stored.astype(np.float32), gain * exposure * truth + offset


def _with_defect(rng: Generator, case: Case) -> Case:
    """Pixels that never went through the blur."""
    height, width = case.scored.shape
    kind, hidden = str(rng.choice(["bars", "edge", "label", "wild", "hole"])), np.zeros((height, width), bool)
    stored, top = (
        case.stored.copy(),
        255 if case.stored.dtype == np.uint8 else min(65535, 30 * float(case.stored.max())),
    )
    if kind == "bars":
        hidden[: height // 8] = hidden[-(height // 8) :] = True
    elif kind == "edge":  # as after a rotation
        hidden = np.add.outer(0.2 * np.arange(height), np.arange(width)) < 0.2 * height
    elif kind == "wild":
        hidden[rng.integers(height, size=3), rng.integers(width, size=3)] = True
    else:
        hidden[-height // 5 : -height // 10, width // 10 : width // 2] = True
    if kind == "hole":
        stored = stored.astype(np.float32)
    stored[hidden] = {"wild": top, "hole": np.nan}.get(kind, 0)
    if kind == "label":  # a scale bar on a black ground
        stored[-height // 6 : -height // 6 + 2, width // 7 : 3 * width // 7] = case.stored.max()
    return replace(case, name=f"{case.name} {kind}", stored=stored, scored=~hidden)
