"""Refine the mixture's mean and variance with a small recurrent network, which consults the data between rounds.

The network is defined in `training.network`, and runs here in 8-bit integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.threads import thread_map
from vbdeblur.solvers.patch.cells import SIZES, Cells, to_cells, to_image
from vbdeblur.solvers.patch.draft import Draft

FILE = Path(__file__).with_name("network.onnx")
ROUNDS = 4
WIDTH = 32  # channels of the state
STRIP, REACH = 60_000, 12  # cells: a round runs on strips of this many, which share out the cores, with this overlap
INPUTS = ("state", "moving", "fixed")


def unroll(
    step: Callable[..., Any], effect: Callable[[Any], Any], state: Any, moving: Any, fixed: Any, rounds: int
) -> Any:
    """The change to the mean, and the logarithm of the variance, in cells. Training runs this on tensors.

    `effect` is what a change does to the moving inputs.
    """
    state, change, widening = step(state, moving, fixed)
    for _ in range(rounds - 1):
        state, more, widening = step(state, moving + effect(change), fixed)
        change = change + more
    return change, widening


def refine(draft: Draft, ratio: float) -> tuple[Array, Array]:
    """The mean and the variance, on the draft's grid."""
    grid, cells, session = draft.grid, Cells.of(draft, ratio), _session()
    responses = [-np.float32(size) * response for size, response in zip(SIZES[2:], draft.responses, strict=True)]

    def step(*inputs: Array) -> list[Array]:
        rows, columns = inputs[0].shape[:2]
        outputs = [np.empty((rows, columns, channels), np.float32) for channels in (WIDTH, 4, 4)]
        strips = 2 * math.ceil(rows * columns / STRIP / 2) if rows > 8 * REACH else 1
        height = 4 * math.ceil(rows / strips / 4)

        def strip(top: int) -> None:
            first = max(top - REACH, 0)
            feeds = {name: a[None, first : top + height + REACH] for name, a in zip(INPUTS, inputs, strict=True)}
            for whole, part in zip(outputs, session.run(None, feeds), strict=True):
                whole[top : top + height] = part[0, top - first :][:height]

        thread_map(strip, range(0, rows, height))
        return outputs

    def effect(change: Array) -> Array:
        image = to_image(change * cells.unit)
        spectrum = grid.forward(image)
        moved = to_cells([*(size * image for size in SIZES[:2]), *(grid.inverse(spectrum, r) for r in responses)])
        moved /= cells.unit
        return moved

    state = np.zeros((*cells.unit.shape[:2], WIDTH), np.float32)
    change, widening = unroll(step, effect, state, cells.moving, cells.fixed, ROUNDS)
    return draft.mean + to_image(change * cells.unit), to_image(np.exp(widening) * cells.unit**2)


@cache
def _session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, True
    return onnxruntime.InferenceSession(FILE, options, providers=["CPUExecutionProvider"])
