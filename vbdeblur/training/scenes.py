"""Sharp training scenes, made from scikit-image's CC0 and public-domain pictures.

`camera`, `coffee`, `cell` and `hubble_deep_field` are kept out, for the samples and `bench`.
"""

from __future__ import annotations

import string
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

from vbdeblur.core.arrays import Array

# How often each is drawn: ordinary photographs count for more than textures.
PICTURES = {
    "astronaut": 8,
    "chelsea": 4,
    "rocket": 3,
    "coins": 2,
    "brick": 1.5,
    "grass": 2,
    "gravel": 2,
    "immunohistochemistry": 1.5,
    "text": 0.5,
    "retina": 0.5,
}


@cache
def _picture(name: str) -> Array:
    return np.atleast_3d(getattr(data, name)()).astype(np.float32) / 255


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def photograph(rng: np.random.Generator, side: int, zoom: float) -> Array:
    """A random view of a picture: turned, scaled, with its channels mixed and its tones bent."""
    odds = np.array(list(PICTURES.values()))
    picture = _picture(rng.choice(list(PICTURES), p=odds / odds.sum()))
    span = int(np.ceil(side / zoom))
    reach = int(span * 1.42) + 4

    def mirrored(length: int) -> Array:
        line = (rng.integers(length) - reach // 2 + np.arange(reach)) % (2 * length)
        return np.minimum(line, 2 * length - 1 - line)

    grey = picture[np.ix_(*map(mirrored, picture.shape[:2]))] @ rng.dirichlet([2] * picture.shape[2]).astype("f4")
    angle = rng.uniform(0, 360) if rng.random() < 0.5 else 90 * int(rng.integers(4))
    start = (reach - span) // 2
    view = Image.fromarray(grey ** np.float32(log_uniform(rng, 0.6, 1.6))).rotate(angle, Image.Resampling.BICUBIC)
    view = view.resize((side, side), Image.Resampling.LANCZOS, (start, start, start + span, start + span))
    return np.array(view)[:, :: rng.choice([-1, 1])]


def _grating(rng: np.random.Generator, side: int) -> Array:
    rows, cols = np.ogrid[:side, :side]
    angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.integers(2) * np.pi / 2 + rng.normal(0, 0.05)
    phase = rows * np.sin(angle) + cols * np.cos(angle) + rng.uniform(0, 8) * np.sin(rows / 47) * np.sin(cols / 61)
    wave = np.sin(2 * np.pi * phase / log_uniform(rng, 6, 40)) + rng.uniform(-0.8, 0.8)
    return (0.3 * np.tanh(log_uniform(rng, 0.5, 6) * wave)).astype(np.float32)


def _leaf(rng: np.random.Generator, size: int, tilt: float) -> Array:
    """The mask of an ellipse, a polygon, a box, a twig or some letters."""
    image = Image.new("L", (size, size))
    draw, kind = ImageDraw.Draw(image), rng.random()
    inset = rng.uniform(0.15, 0.47) * size
    if kind < 0.25:
        draw.ellipse((0, inset - 0.15 * size, size, 1.15 * size - inset), 255)
        tilt = rng.uniform(0, 180)
    elif kind < 0.55:
        angles = np.linspace(0, 2 * np.pi, rng.integers(4, 40))
        radii = size / 2 * np.exp(-abs(rng.normal(0, 0.15, len(angles)).cumsum()))
        draw.polygon((size / 2 + radii * [np.cos(angles), np.sin(angles)]).T.ravel().tolist(), 255)
        tilt = rng.uniform(0, 360)
    elif kind < 0.8:
        draw.rectangle((0.15 * size, inset, 0.85 * size, size - inset), 255)
    elif kind < 0.95:
        heading = rng.uniform(0, 2 * np.pi) + rng.normal(0, rng.choice([0.01, 0.2]), 12).cumsum()
        path = size / 12 * np.array([np.cos(heading), np.sin(heading)]).cumsum(1)
        draw.line((size / 2 + path.T - path.mean(1)).ravel().tolist(), 255, int(rng.integers(1, 7)))
    else:
        lines = ["".join(rng.choice(list(string.ascii_letters + "  "), 30)) for _ in range(rng.integers(1, 6))]
        draw.text((0, inset), "\n".join(lines), 255, ImageFont.load_default(int(rng.integers(16, 60))))
    return np.asarray(image.rotate(tilt + 90 * rng.integers(2), Image.Resampling.BILINEAR)) / np.float32(255)


def collage(rng: np.random.Generator, side: int) -> Array:
    """Textured shapes of all sizes that hide one another, as objects do (the dead-leaves model)."""
    fine = 2 * side
    textures = [photograph(rng, fine, log_uniform(rng, 0.8, 2.5)) for _ in range(3)]
    canvas = np.pad(textures[0] * log_uniform(rng, 0.1, 1), side)
    textures = [texture - texture.mean() for texture in textures] * 3 + [_grating(rng, fine)]
    tilt, contrast = rng.normal(0, 10) * rng.integers(2), log_uniform(rng, 0.08, 0.3)
    sizes = np.minimum(log_uniform(rng, 8, 50) / rng.random(int(log_uniform(rng, 20, 400))) ** 0.8, fine - 1)
    for size in sorted(sizes.astype(int), key=lambda s: -s * log_uniform(rng, 0.3, 3)):
        top, left = rng.integers(side, side + fine, 2) - size // 2
        row, col = rng.integers(fine - size, size=2)
        texture = textures[rng.integers(len(textures))][row : row + size, col : col + size]
        under = canvas[top : top + size, left : left + size]
        tone = 0.5 * float(under[size // 2, size // 2]) + 0.25 + rng.normal(0, contrast)
        under += _leaf(rng, size, tilt) * (tone + log_uniform(rng, 0.08, 1.3) * texture - under)
    lens = rng.choice([Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BILINEAR])
    return np.array(Image.fromarray(canvas[side:-side, side:-side].copy()).resize((side, side), lens))


def scene(rng: np.random.Generator, side: int) -> Array:
    image = photograph(rng, side, log_uniform(rng, 0.35, 1.1)) if rng.random() < 0.5 else collage(rng, side)
    image = image + rng.normal(0, log_uniform(rng, 0.001, 0.012), image.shape).astype(np.float32)
    return ndimage.gaussian_filter(image.clip(0, 1), rng.uniform(0.3, 0.9) * (rng.random() < 0.15))
