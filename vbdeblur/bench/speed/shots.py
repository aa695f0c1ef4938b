"""Combining a burst, beside restoring one of its shots; and a video, beside a plain stack of its frames."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import imageio.v3 as iio
import numpy as np
from scipy import ndimage, signal

from vbdeblur.api import restore
from vbdeblur.bench import seeing
from vbdeblur.bench.speed import inputs
from vbdeblur.bench.speed.clock import Timing, race, vbdeblur, watch_memory
from vbdeblur.core.arrays import Array
from vbdeblur.files import ser
from vbdeblur.files.psf import psf

if TYPE_CHECKING:
    from vbdeblur.bench.speed.sections import Sizes

COUNT, MANY = 8, 32
SER_MAGIC = b"LUCAM-RECORDER"
RIM = 32  # pixels by which the scene goes on past the frame


def combine(sizes: Sizes) -> Iterator[Timing]:
    """several shots with given PSFs, beside one of them"""
    for side, degrees in ((sizes.small, 0), (sizes.large, 0), (sizes.large, 1)):
        shots, specs = _burst(side, COUNT, degrees)
        label = f"{COUNT} {'turned' if degrees else 'shifted'} shots, {side}x{side}"
        one = "one shot", partial(restore, shots[0], specs[0])
        yield race(label, partial(restore, shots, specs, combine=True), side**2, one)

    side = sizes.large
    shots, specs = _burst(side, MANY, 0)
    for number, shot in enumerate(shots):
        iio.imwrite(f"{number}.png", shot)

    def words(count: int) -> list[object]:
        each = [word for number in range(count) for word in (f"{number}.png", "--psf", specs[number])]
        return ["restore", *each, "--overwrite", *["--combine"] * (count > 1)]

    yield race(f"the command, {COUNT} shots", vbdeblur(*words(COUNT)), side**2, ("one shot", vbdeblur(*words(1))))
    for count in (1, COUNT, MANY):
        yield watch_memory(f"memory, {count} of {side}x{side}", words(count), side**2)


def video(sizes: Sizes) -> Iterator[Timing]:
    """a planet through simulated seeing, with --psf auto, beside the Wiener-filtered mean of the sharpest tenth"""
    side, scene = sizes.planet, seeing.planet(sizes.planet)
    frames = np.array(list(seeing.video(scene, sizes.frames)))
    header = ser.HEADER.pack(ser.MONO, 0, side, side, 8, len(frames))
    Path("planet.ser").write_bytes(SER_MAGIC + header[len(SER_MAGIC) :] + frames.tobytes())
    words = ["restore", "planet.ser", "--combine", "--psf", "auto", "--float", "--overwrite", "--frames"]
    for count in (sizes.frames // 4, sizes.frames):
        timing = watch_memory(f"{count} frames of {side}x{side}", [*words, f":{count}"], count * side**2)
        images = iio.imread("planet.restored.tif"), seeing.plain_stack(frames[:count], scene)
        ours, plain = (seeing.psnr(image, scene) for image in images)
        yield replace(timing, remark=f"{timing.remark}; {ours:.2f} dB, and the plain stack {plain:.2f}")


def _burst(side: int, count: int, degrees: float) -> tuple[list[Array], list[str]]:
    rng, scene = np.random.default_rng(0), inputs.scene(side + 2 * RIM, side + 2 * RIM)
    specs = [f"motion:{rng.uniform(8, 16):.1f},{rng.uniform(0, 180):.0f}" for _ in range(count)]

    def shot(spec: str) -> Array:
        turned = ndimage.rotate(scene, rng.uniform(-degrees, degrees), reshape=False, order=1, mode="mirror")
        moved = ndimage.shift(turned, rng.uniform(-6, 6, 2), order=1, mode="mirror")
        blurred = signal.fftconvolve(moved, psf(spec), "same")[RIM:-RIM, RIM:-RIM]
        return inputs.eight_bit(blurred + rng.normal(0, inputs.NOISE, blurred.shape))

    return list(map(shot, specs)), specs
