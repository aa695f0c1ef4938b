"""Blurred images of any size, made from the bundled pictures."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import tifffile

from vbdeblur.bench.problems import bundled_scene
from vbdeblur.core.arrays import Array, Shape
from vbdeblur.files.psf import psf
from vbdeblur.optics.simulate import observe_mirrored

NOISE = 2.55
TILE = 1024  # the grey picture and its mirror image, so that tiles join up


def scene(height: int, width: int, name: str = "camera") -> Array:
    """The picture, mirrored as often as it takes."""
    pixels = bundled_scene(name).pixels[:height, :width].astype(float)
    missing = [(0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)]
    return np.pad(pixels, missing[: pixels.ndim], "symmetric")


def blurred(plane: Array, kernel: Array, noise: float = NOISE) -> Array:
    return observe_mirrored(plane, kernel, noise, np.random.default_rng(0))


def eight_bit(values: Array) -> Array:
    return values.round().clip(0, 255).astype(np.uint8)


def grey(side: int, spec: str = "gauss:2", width: int | None = None) -> Array:
    return eight_bit(blurred(scene(side, width or side), psf(spec)))


def colour(side: int) -> Array:
    planes = np.moveaxis(scene(side, side, "coffee"), -1, 0)
    return eight_bit(np.dstack([blurred(plane, psf("gauss:2")) for plane in planes]))


def lens(nodes: int = 5) -> Array:
    """A field that is sharp in the middle, and drawn out along the radius in the corners."""
    field = np.zeros((nodes, nodes, 31, 31))
    for row, column in np.ndindex(nodes, nodes):
        place = complex(column, -row) * 2 / (nodes - 1) - (1 - 1j)
        kernel = psf(f"gauss:{1 + abs(place) ** 2},{1 + abs(place) ** 2 / 3},{np.angle(place, deg=True)}")
        field[row, column] = np.pad(kernel, [((31 - k) // 2,) * 2 for k in kernel.shape])
    return field


def night(side: int) -> Array:
    """Lamps far brighter than white."""
    lamps = points((side, side), 12 * side**2 // 256**2 + 1, 1e5)
    return eight_bit(blurred(0.6 * scene(side, side) + lamps, psf("gauss:2")))


def points(shape: Shape, count: int, flux: float) -> Array:
    rng, sky = np.random.default_rng(0), np.zeros(shape)
    sky[*(rng.integers(n, size=count) for n in shape)] = flux * rng.uniform(0.2, 1, count)
    return sky


def counted(light: Array, kernel: Array) -> Array:
    """Photons, as a 16-bit camera with a gain and an offset records them."""
    return (2 * np.random.default_rng(0).poisson(blurred(light, kernel, 0) + 5) + 100).astype(np.uint16)


def write_large(path: Path, side: int) -> None:
    """A grey tiled TIFF, written without ever being whole in memory."""
    tile, rng = blurred(scene(TILE, TILE), psf("gauss:2"), 0).astype(np.float32), np.random.default_rng(0)
    count = (-(-side // TILE)) ** 2
    tiles = (eight_bit(tile + NOISE * rng.standard_normal(tile.shape, np.float32)) for _ in range(count))
    tifffile.imwrite(path, tiles, shape=(side, side), dtype=np.uint8, tile=tile.shape)
