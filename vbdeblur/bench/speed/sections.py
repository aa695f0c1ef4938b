"""What is timed. Each section runs in an empty folder of its own.

Our calls estimate the noise and return a variance map. scikit-image's run on their defaults, in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from skimage import restoration

from vbdeblur.api import restore
from vbdeblur.bench.speed import inputs
from vbdeblur.bench.speed.clock import Job, Timing, python, race, seconds, vbdeblur, watch_memory
from vbdeblur.bench.speed.estimating import blind
from vbdeblur.bench.speed.shots import combine, video
from vbdeblur.bench.speed.stack import widefield
from vbdeblur.core.arrays import Array
from vbdeblur.files.picture import Picture
from vbdeblur.files.psf import Setting, load_psfs, psf
from vbdeblur.files.reading import read_picture
from vbdeblur.files.writing import write_picture
from vbdeblur.solvers import solver_names

GAUSS = psf("gauss:2")
PEER_SCRIPT = """import numpy as np, imageio.v3 as iio
from skimage.restoration import richardson_lucy
out = richardson_lucy(iio.imread("in.png") / np.float32(255), np.load("psf.npy"))
iio.imwrite("peer.png", (255 * out).astype("uint8"))"""


@dataclass(frozen=True)
class Sizes:
    """Pixels on a side, but for the numbers of `files` and `frames`."""

    thumbnail: int = 256
    small: int = 500
    large: int = 1500
    photograph: int = 3464  # 12 megapixels
    poster: int = 6325  # 40 megapixels
    giant: int = 32768
    planet: int = 320
    files: int = 100
    frames: int = 2000

    @classmethod
    def tiny(cls) -> Sizes:
        return cls(48, 64, 80, 96, 200, 300, 96, 2, 12)


def _peer(name: str, image: Array, kernel: Array = GAUSS) -> tuple[str, Job]:
    planes = np.moveaxis(image, -1, 0) if image.ndim > kernel.ndim else image[None]
    unit, kernel = (planes / planes.max()).astype(np.float32, order="C"), kernel.astype(np.float32)
    return name, lambda: [getattr(restoration, name)(plane, kernel) for plane in unit]


def _call(label: str, image: Array, kernel: Array = GAUSS, peer: str | None = None, **options: Any) -> Timing:
    shape = image.shape[:2] if "channel_axis" in options else image.shape
    job = partial(restore, image, kernel, **options)
    label = f"{label}, {'x'.join(map(str, shape))}"
    return race(label, job, int(np.prod(shape)), _peer(peer, image, kernel) if peer else None)


def _restore_command(*words: object) -> Job:
    return vbdeblur("restore", *words, "--psf", "gauss:2", "--overwrite")


def call(sizes: Sizes) -> Iterator[Timing]:
    """the Python call, beside scikit-image"""
    for image in map(inputs.grey, (sizes.small, sizes.large)):
        yield _call("vb", image, peer="richardson_lucy")
        yield _call("smooth", image, peer="unsupervised_wiener", method="smooth")


def methods(sizes: Sizes) -> Iterator[Timing]:
    """every method, through the Python call"""
    thumbnail, small = inputs.grey(sizes.thumbnail), inputs.grey(sizes.small)
    crop = thumbnail[: sizes.thumbnail // 3, : sizes.thumbnail // 3]
    sampled = {"gibbs:tv": thumbnail, "gibbs:gaussian": crop, "gibbs:lasso": crop}
    for method in solver_names():
        yield _call(method, sampled.get(method, small), method=method)
    for method in ("vb:tv", "vb:lasso"):
        yield _call(method, inputs.grey(2 * sizes.small), method=method)
    for rule in ("gcv", "lcurve", "discrepancy"):
        yield _call(f"smooth by {rule}", small, method="smooth", weight=rule)
    yield _call("smooth, sparse engine", inputs.grey(48, "gauss:1"), psf("gauss:1"), method="smooth", engine="sparse")


def features(sizes: Sizes) -> Iterator[Timing]:
    """what real cameras need, with the default method"""
    side, image = sizes.small, inputs.grey(sizes.small)
    yield _call("plain", image)
    yield _call("no variance", image, variance=False)
    yield _call("colour", inputs.colour(side), peer="richardson_lucy", channel_axis=-1)
    for spec in ("motion:21,30", "disk:14"):
        yield _call(spec, inputs.grey(2 * side, spec), psf(spec), peer="richardson_lucy")
    yield _call("linear light", image, linear_light=True)
    yield _call("missing pixels", image, mask=inputs.points(image.shape, side, 1) == 0)
    yield _call("clipped lights", inputs.night(side))
    yield _call("shot noise", inputs.counted(inputs.scene(side, side) ** 2 / 100, GAUSS))
    yield _call("stars", inputs.counted(inputs.points((side, side), side, 1e4), GAUSS), peer="richardson_lucy")
    yield _call("planes of a stack", np.stack([inputs.grey(sizes.thumbnail)] * 4))
    beads = inputs.points((sizes.thumbnail // 8, sizes.thumbnail // 4, sizes.thumbnail // 4), 50, 1e5)
    kernel = load_psfs(["widefield:1.4,520,1.515,100,250"], Setting("ZYX", beads.shape))[0].kernel
    yield _call("volume", inputs.counted(beads, kernel), kernel, peer="richardson_lucy")


def fields(sizes: Sizes) -> Iterator[Timing]:
    """a 5x5 field of kernels, beside one of its kernels"""
    field = inputs.lens()
    for side in (sizes.small, sizes.large):
        varying, even = (inputs.eight_bit(inputs.blurred(inputs.scene(side, side), k)) for k in (field, field[1, 1]))
        for method in ("vb", "smooth"):
            one = "one kernel", partial(restore, even, field[1, 1], method=method)
            yield race(f"{method}, {side}x{side}", partial(restore, varying, field, method=method), side**2, one)


def draws(sizes: Sizes) -> Iterator[Timing]:
    """draws and measurements from a result, beside restoring it"""
    for image in map(inputs.grey, (sizes.small, sizes.large)):
        result, size = restore(image, GAUSS), f"{len(image)}x{len(image)}"
        restoring = "restoring", partial(restore, image, GAUSS)
        yield race(f"32 draws, {size}", partial(result.draws, 32), image.size, restoring)
        yield race(f"measuring 16 objects, {size}", partial(result.measure, 1 + image // 16), image.size, restoring)


def files(sizes: Sizes) -> Iterator[Timing]:
    """reading and writing a colour image"""
    eight, side = inputs.colour(sizes.large), sizes.large
    cases = {
        "8.png": eight,
        "16.png": eight * np.uint16(257),
        "8.jpg": eight,
        "8.tif": eight,
        "32.tif": eight / np.float32(1),
    }
    for name, pixels in cases.items():
        path, label = Path(name), f"{name.replace('.', '-bit ')}, {side}x{side}"
        has_peer = name != "16.png"  # imageio can't write 16-bit colour PNG, and reads it as 8-bit
        writing = ("imageio", partial(iio.imwrite, f"peer{name}", pixels)) if has_peer else None
        yield race(f"write {label}", partial(write_picture, path, Picture(pixels, "YXS", "rgb")), side**2, writing)
        reading = ("imageio", partial(iio.imread, path)) if has_peer else None
        yield race(f"read {label}", partial(read_picture, path), side**2, reading)


def command(sizes: Sizes) -> Iterator[Timing]:
    """whole processes, start-up included"""
    yield race("--help", vbdeblur("--help"), peer=("import numpy", python("-c", "import numpy")))
    np.save("psf.npy", GAUSS.astype(np.float32))
    for side in (sizes.small, sizes.large):
        iio.imwrite("in.png", inputs.grey(side))
        peer = ("a richardson_lucy script", python("-c", PEER_SCRIPT))
        yield race(f"restore, {side}x{side} PNG", _restore_command("in.png"), side**2, peer)


def folder(sizes: Sizes) -> Iterator[Timing]:
    """a folder of small images"""
    Path("in").mkdir()
    side = sizes.thumbnail // 2
    for index, image in enumerate(np.split(inputs.grey(side, width=side * sizes.files), sizes.files, axis=1)):
        iio.imwrite(f"in/{index}.png", image)
    one, two = (seconds(_restore_command("in", "-o", f"out{jobs}/", "--jobs", jobs)) for jobs in (1, 2))
    label, pixels = f"{sizes.files} files of {side}x{side}", sizes.files * side**2
    yield Timing(f"{label}, --jobs 1", one, pixels)
    yield Timing(f"{label}, --jobs 2", two, pixels, "--jobs 1", one)


def memory(sizes: Sizes) -> Iterator[Timing]:
    """ten times the pixels within --memory 1G"""
    for side in (round(sizes.poster / 10**0.5), sizes.poster):
        inputs.write_large(Path("in.tif"), side)
        words: list[object] = ["restore", "in.tif", "--psf", "gauss:2", "--memory", "1G", "--overwrite"]
        yield watch_memory(f"restore, {side}x{side} TIFF", words, side**2)


def gigapixel(sizes: Sizes) -> Iterator[Timing]:
    """one TIFF under a 2 GiB cap; it needs 7 GB of disk in TMPDIR"""
    inputs.write_large(Path("in.tif"), sizes.giant)
    words: list[object] = ["restore", "in.tif", "--psf", "gauss:2", "--method", "smooth", "--memory", "1G"]
    yield watch_memory(f"smooth, {sizes.giant}x{sizes.giant} TIFF", words, sizes.giant**2, cap=2 * 2**30)


_CALLS = call, methods, features, fields, draws, combine, blind, files
_PROCESSES = command, folder, memory, video, widefield, gigapixel
SECTIONS: dict[str, Callable[[Sizes], Iterator[Timing]]] = {each.__name__: each for each in _CALLS + _PROCESSES}
OPT_IN = ("gigapixel",)
