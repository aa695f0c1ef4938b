"""Run the trained rounds, which `training.network` defines, in 8-bit integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.networks import load_network
from vbdeblur.core.threads import thread_map
from vbdeblur.linalg.grid import Grid
from vbdeblur.solvers.patch.cells import CELL, TILE, to_cells, to_image
from vbdeblur.solvers.patch.rounds import Problem, unroll

FOLDER = Path(__file__).with_name("trained")
ROUNDS = {"luma": 5, "chroma": 3}  # chroma holds a twentieth of a photograph's error
WIDTH = 32  # channels of the state
STRIP, REACH = 160_000, 12  # cells: a round runs on strips of this many, which share out the cores, with this overlap


def refine(problem: Problem, grid: Grid) -> tuple[Array, Array]:
    """The mean of the tones on the grid, and their variance in the frame."""
    kind = "chroma" if problem.guide.ndim else "luma"
    rounds = [partial(_run, load_network(file_of(kind, index))) for index in range(ROUNDS[kind])]
    # The grid is rounded up for the FFT's sake, and nothing past the scene needs refining.
    cells = (
        min(n, TILE * math.ceil((part.stop + part.start) / TILE)) // CELL
        for n, part in zip(grid.shape, grid.scene, strict=True)
    )
    mean, variance = unroll(problem, grid, rounds, np.zeros((*cells, WIDTH), np.uint8))
    return mean, to_image(variance)[grid.frame]


def _run(session: Any, state: Array, images: Sequence[Array], problem: Problem) -> tuple[Array, Array]:
    images, (rows, columns) = [*images, problem.guide] if problem.guide.ndim else images, state.shape[:2]
    strips = 2 * math.ceil(rows * columns / STRIP / 2) if rows > 6 * REACH else 1
    height, change = 4 * math.ceil(rows / strips / 4), np.zeros_like(images[0])

    def strip(top: int) -> Array:
        first, last = max(top - REACH, 0), min(top + height + REACH, rows)
        cells = to_cells([image[CELL * first : CELL * last, : CELL * columns] for image in images])
        parts = state[first:last], cells, problem.hints[first // 2 : last // 2, : columns // 2], problem.context
        feeds = {slot.name: part[None] for slot, part in zip(session.get_inputs(), parts, strict=True)}
        new, moved = (output[0, top - first :][:height] for output in session.run(None, feeds))
        change[CELL * top : CELL * (top + len(moved)), : CELL * columns] = to_image(moved)
        return new

    return np.concatenate(thread_map(strip, range(0, rows, height))), change


def file_of(kind: str, index: int) -> Path:
    return FOLDER / f"{kind}-{index}.onnx"
