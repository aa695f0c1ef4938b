"""A whole widefield stack, under a PSF that reaches across it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import tifffile
from scipy import signal
from skimage.restoration import richardson_lucy

from vbdeblur.bench.speed.clock import Timing, seconds, watch_memory
from vbdeblur.files.psf import Setting, load_psfs

if TYPE_CHECKING:
    from vbdeblur.bench.speed.sections import Sizes

SPEC = "widefield:na=1.4,wavelength=520,index=1.515,pixel=100,step=250"
LUCY_STEPS, TIMED_STEPS = 50, 2  # every step of the peer's costs the same, and all 50 take many minutes


def widefield(sizes: Sizes) -> Iterator[Timing]:
    """a 50x512x512 stack through the command, with its memory"""
    shape = (50, 512, 512) if sizes == type(sizes)() else (6, 32, 32)
    rng, kernel = np.random.default_rng(0), load_psfs([SPEC], Setting("ZYX", shape))[0].kernel
    beads = np.float32(1e6) * (rng.random(shape, np.float32) < 2e-4)
    counts = rng.poisson(signal.fftconvolve(beads, kernel, "same").clip(0) + 100).astype(np.uint16)
    tifffile.imwrite("stack.tif", counts, imagej=True, metadata={"axes": "ZYX"})
    timing = watch_memory("widefield stack", ["restore", "stack.tif", "--psf", SPEC, "--float"], counts.size)
    yield timing
    peer = seconds(lambda: richardson_lucy(counts / np.float32(counts.max()), kernel, TIMED_STEPS))
    yield replace(timing, peer="richardson_lucy", peer_seconds=peer * LUCY_STEPS / TIMED_STEPS)
