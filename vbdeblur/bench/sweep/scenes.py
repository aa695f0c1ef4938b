"""Sharp scenes of any size. Pictures span 0 to 1; light on a dark ground has no ceiling."""

from __future__ import annotations

import string

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import transform

from vbdeblur.bench.problems import bundled_scene
from vbdeblur.core.arrays import Array, Shape


def _view(name: str, rng: Generator, shape: Shape) -> Array:
    pixels = np.rot90(bundled_scene(name).pixels, int(rng.integers(4))) / 255
    zoom = min(pixels.shape[0] / shape[0], pixels.shape[1] / shape[1], rng.uniform(1, 2.5))
    spans = [int(zoom * n) for n in shape]
    corner = [
        rng.integers((n - span) // 4, 3 * (n - span) // 4 + 1) for n, span in zip(pixels.shape, spans, strict=False)
    ]
    return transform.resize(pixels[*(slice(at, at + span) for at, span in zip(corner, spans, strict=True))], shape, 3)


def grey(rng: Generator, shape: Shape) -> Array:
    return _view("camera", rng, shape)


def colour(rng: Generator, shape: Shape) -> Array:
    return _view("coffee", rng, shape)


def page(rng: Generator, shape: Shape) -> Array:
    """Words in a ruled table, on unevenly lit paper."""
    height, width = (3 * n for n in shape)
    sheet, size = Image.new("L", (width, height)), int(rng.integers(30, 100))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(size)
    for top in range(-size // 2, height, 3 * size // 2):
        letters = rng.choice(list(string.ascii_letters + string.digits + " " * 14), 3 * width // size)
        pen.text((-size // 3, top), "".join(letters), 255, font)
        if rng.random() < 0.3:
            pen.line([0, top, width, top], 255, 4)
    ink = np.asarray(sheet.reduce(3)) / 255
    return (0.9 - rng.uniform(0.4, 0.8) * ink) * np.linspace(1, rng.uniform(0.7, 1), shape[1])


def code(rng: Generator, shape: Shape) -> Array:
    """A bar code or a matrix code, a little askew."""
    rows, columns = np.indices([3 * n for n in shape]) / (3 * rng.uniform(3, 10))
    tilt, bits = rng.uniform(0, 0.3), rng.random((256, 256)) < 0.5
    down, right = ((a + sign * tilt * b).astype(int) % 256 for a, b, sign in ((rows, columns, 1), (columns, rows, -1)))
    return 0.15 + 0.7 * transform.downscale_local_mean(1.0 * bits[down * rng.integers(2), right], 3)


def spots(rng: Generator, shape: Shape, fluxes: Array, width: float) -> Array:
    """Gaussian spots, between the pixels."""
    profiles = [np.exp(-0.5 * ((np.arange(n) - rng.uniform(0, n, (len(fluxes), 1))) / width) ** 2) for n in shape]
    return (profiles[0].T * fluxes) @ profiles[1] / (2 * np.pi * width**2)


def cloud(rng: Generator, shape: Shape, width: float) -> Array:
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), width)
    return (smooth - smooth.mean()) / smooth.std()


def sky(rng: Generator, shape: Shape) -> Array:
    """Stars whose counts follow a power law, so that a few outshine the rest; and perhaps a nebula."""
    count = 8 + int(shape[0] * shape[1] * 10 ** rng.uniform(-3.3, -1.7))
    stars = spots(rng, shape, rng.pareto(rng.uniform(0.7, 2), count).clip(0, 3000) + 1, 0.55)
    return 0.02 + stars + rng.choice([0, 0.05]) * np.exp(cloud(rng, shape, 14) + 0.3 * cloud(rng, shape, 2))


def cells(rng: Generator, shape: Shape) -> Array:
    """Grainy nuclei, with foci, among filaments."""
    nuclei = ndimage.gaussian_filter(1.0 * (cloud(rng, shape, rng.uniform(6, 11)) > 0.8), 0.8)
    filaments = np.exp(-((cloud(rng, shape, 8) / 0.08) ** 2)) * (1 - nuclei)
    foci = spots(rng, shape, rng.uniform(2, 12, shape[0] * shape[1] // 300), 0.9)
    return 0.01 + nuclei * (np.exp(0.25 * cloud(rng, shape, 1.5)) + foci) + rng.uniform(0, 1) * filaments


PICTURES, LIGHTS = (grey, colour, page, code), (sky, cells)
