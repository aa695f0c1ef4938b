"""Run the trained stages, which `training.network` defines, in 8-bit integers."""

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
from vbdeblur.solvers.unrolled.stages import Physics, Problem, unroll

FOLDER = Path(__file__).with_name("trained")
STAGES = {"luma": 5, "chroma": 3}  # chroma holds a twentieth of a photograph's error
CELL, TILE = 2, 8  # pixels a side: of the cells that the network works on, and of those on its coarsest grid
WIDTH = 32  # channels of the state
STRIP, REACH = 160_000, 12  # cells: a stage runs on strips of this many, which share out the cores, with this overlap


def refine(problem: Problem, physics: Physics, grid: Grid) -> tuple[Array, Array]:
    """The encoded mean on the grid, and its variance in the frame."""
    kind = "chroma" if problem.guide.ndim else "luma"
    stages = [partial(_run, load_network(file_of(kind, index))) for index in range(STAGES[kind])]
    # The grid is rounded up for the FFT's sake, and nothing past the scene needs refining.
    cells = (
        min(n, TILE * math.ceil((part.stop + part.start) / TILE)) // CELL
        for n, part in zip(grid.shape, grid.scene, strict=True)
    )
    mean, variance = unroll(problem, physics, stages, np.zeros((*cells, WIDTH), np.uint8))
    return mean, to_image(variance)[grid.frame]


def _run(session: Any, state: Array, images: Sequence[Array], problem: Problem) -> tuple[Array, Array]:
    images, (rows, columns) = [*images, problem.guide] if problem.guide.ndim else images, state.shape[:2]
    strips = 2 * math.ceil(rows * columns / STRIP / 2) if rows > 6 * REACH else 1
    height, change = 4 * math.ceil(rows / strips / 4), np.zeros_like(images[0])

    def strip(top: int) -> Array:
        first, last = max(top - REACH, 0), min(top + height + REACH, rows)
        cells = to_cells([image[CELL * first : CELL * last, : CELL * columns] for image in images])
        local = problem.conditioning[first // 2 : last // 2, : columns // 2]
        parts = state[first:last], cells, local, problem.context
        feeds = {slot.name: part[None] for slot, part in zip(session.get_inputs(), parts, strict=True)}
        new, moved = (output[0, top - first :][:height] for output in session.run(None, feeds))
        change[CELL * top : CELL * (top + len(moved)), : CELL * columns] = to_image(moved)
        return new

    return np.concatenate(thread_map(strip, range(0, rows, height))), change


def to_cells(images: Sequence[Array]) -> Array:
    """Four channels for each image, last."""
    rows, columns = images[0].shape
    pairs = np.empty((rows // 2, columns // 2, 2 * len(images)), np.complex64)  # two pixels move as one
    for index, image in enumerate(images):
        paired = image.astype(np.float32, copy=False).view(np.complex64)
        pairs[..., 2 * index], pairs[..., 2 * index + 1] = paired[::2], paired[1::2]
    return pairs.view(np.float32)


def to_image(cells: Array) -> Array:
    """The reverse, for one image."""
    pairs = np.ascontiguousarray(cells).view(np.complex64)
    return np.stack([pairs[..., 0], pairs[..., 1]], 1).view(np.float32).reshape(2 * len(cells), -1)


def file_of(kind: str, index: int) -> Path:
    return FOLDER / f"{kind}-{index}.onnx"
