"""Sharp training scenes: views of photographs, collages textured with them, pages, and fluorescence.

scikit-image's `camera`, `coffee`, `cell` and `hubble_deep_field` are kept out, for the samples and `bench`.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage, special
from skimage import data

from training.manifest import pictures_in
from vbdeblur.core.arrays import Array

BUNDLED = ("astronaut", "chelsea", "rocket", "coins", "brick", "grass", "gravel", "immunohistochemistry")
COLLAGES, COLLAGE_SIDE, TEXTURES = 24, 320, 16
RENEWED = 0.25  # the chance that using a collage replaces it


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _view(picture: Array, rng: np.random.Generator, side: int, zoom: float, turn: bool = True) -> Array:
    """A random square of a picture, turned and scaled, channels last. Past its edges, the picture is mirrored."""
    span, angle = int(np.ceil(side / zoom)), rng.uniform(0, 90) * (turn and rng.random() < 0.4)
    reach, narrow = int(span * (1.42 if angle else 1)) + 8, span * min(rng.uniform(0.7, 1.3), 1)
    lens = rng.choice([Image.Resampling.LANCZOS] * 3 + [Image.Resampling.BICUBIC, Image.Resampling.HAMMING])

    def mirrored(length: int) -> Array:
        line = (rng.integers(max(length - reach, 0) + 1) + np.arange(reach)) % (2 * length)
        return np.minimum(line, 2 * length - 1 - line)

    start, planes = (reach - span) // 2, np.moveaxis(picture[np.ix_(*map(mirrored, picture.shape[:2]))], -1, 0)
    views = (
        Image.fromarray(np.ascontiguousarray(plane))
        .rotate(angle, Image.Resampling.BICUBIC)
        .resize((side, side), lens, (start, start, start + narrow, start + span))
        for plane in planes
    )
    return np.rot90(np.dstack(list(map(np.asarray, views)))[:: rng.choice([1, -1])], int(rng.integers(4)))


def _waves(rng: np.random.Generator, side: int, count: int) -> Array:
    """A smooth random field, with about `count` rises and falls across it."""
    coarse = Image.fromarray(rng.standard_normal((count + 1, count + 1), np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def _pattern(rng: np.random.Generator, side: int, period: float) -> Array:
    """Stripes, checks or tiles, as on cloth, fences and façades: bent, or in perspective."""
    rows, cols = np.indices((side, side), np.float32) - side / 2
    distance = 1 + float(rng.normal(0, 0.3)) * np.tanh(rows / side) + float(rng.normal(0, 0.3)) * np.tanh(cols / side)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.integers(2) * np.pi / 2 + rng.normal(0, 0.05)
    folds, bends = int(rng.integers(2, 12)), log_uniform(rng, 0.01, 0.4) * (rng.random() < 0.7)

    def stripes(angle: float, period: float) -> Array:
        along = (rows * math.sin(angle) + cols * math.cos(angle)) / distance.clip(0.5)
        phase = 2 * math.pi / period * (along + bends * side / folds * _waves(rng, side, folds))
        hardness = min(log_uniform(rng, 0.3, 6), period / 5)  # harmonics must not alias
        wave = np.tanh(hardness * (np.sin(phase) + rng.uniform(-0.8, 0.8)))
        return (wave - wave.mean()) / (wave.std() + 1e-3)

    first = stripes(angle, period)
    if rng.random() < 0.65:
        return 0.2 * first
    second = stripes(angle + rng.normal(np.pi / 2, 0.25), period * log_uniform(rng, 1, 3))
    return 0.14 * (first + rng.uniform(0, 1) * second + rng.uniform(-1, 1) * first * second)


def _clothed(rng: np.random.Generator, scene: Array) -> Array:
    """With patterns over some parts."""
    side = len(scene)
    for _ in range(rng.integers(1, 4)):
        where = (30 * (_waves(rng, side, int(rng.integers(2, 7))) - rng.uniform(0, 0.8))).clip(0, 1)
        shade = ndimage.uniform_filter(scene, 7) + float(rng.normal(0, 0.1))
        depth = log_uniform(rng, 0.25, 2) * (1 + 0.35 * _waves(rng, side, 10))
        scene = scene + where * (shade * (1 + depth * _pattern(rng, side, log_uniform(rng, 2.6, 14))) - scene)
    return scene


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


def _collage(rng: np.random.Generator, side: int, textures: list[Array]) -> Array:
    """Shapes of all sizes that hide one another, as objects do (dead leaves). `textures` are twice `side` wide."""
    fine = 2 * side
    canvas = np.pad(textures[0] * log_uniform(rng, 0.1, 1), side)
    textures = [texture - texture.mean() for texture in textures] * 3
    textures += [_pattern(rng, fine, log_uniform(rng, 5.5, 40)) for _ in range(rng.integers(3))]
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


def _page(rng: np.random.Generator, side: int, sizes: tuple[int, int] = (8, 60)) -> Array:
    """Lettering or a barcode, in either polarity. Its font's size in pixels is between `sizes`."""
    sheet, size = Image.new("L", (2 * side, 2 * side)), int(2 * log_uniform(rng, *sizes))
    pen, letters = ImageDraw.Draw(sheet), list(string.ascii_letters + string.digits + " " * 12)
    font, leading = ImageFont.load_default(size), int(size * rng.uniform(1.1, 2.2))
    for top in range(0, 2 * side, leading):
        words = "".join(rng.choice(letters, 4 * side // size + 1))
        pen.text((0, top), words, 255, font, stroke_width=int(size > 40 and top % 3 == 0))
    for _ in range(rng.integers(4)):
        pen.line(rng.integers(2 * side, size=4).tolist(), 255, int(rng.integers(1, 8)))
    if rng.random() < 0.2:
        bars = rng.integers(2, size=(rng.choice([1, 8 * side // size]), 8 * side // size), dtype=np.uint8)
        sheet = Image.fromarray(255 * bars).resize(sheet.size, Image.Resampling.NEAREST)
    ink = np.asarray(sheet.rotate(rng.normal(0, 4) * rng.integers(2), Image.Resampling.BILINEAR).reduce(2))
    ends = rng.permutation([rng.uniform(0, 0.3), rng.uniform(0.6, 1)])
    return (ends[0] + (ends[1] - ends[0]) * ink / 255).astype(np.float32)


def _fluorescence(rng: np.random.Generator, side: int) -> Array:
    """Mottled bodies, membranes and spots on a dark ground."""

    def waves(low: float, high: float) -> Array:
        field = ndimage.gaussian_filter(rng.standard_normal((side, side), np.float32), log_uniform(rng, low, high))
        return field / field.std()

    level = (waves(3, 16) - rng.uniform(0, 1.2)) / log_uniform(rng, 0.02, 0.3)
    spots = (rng.random((side, side)) < log_uniform(rng, 1e-4, 1e-2)) * rng.lognormal(0, 0.8, (side, side))
    light = special.expit(level) * np.exp(rng.uniform(0, 0.5) * waves(0.8, 4)) + rng.uniform(0, 2) / (1 + level**2) ** 2
    light += log_uniform(rng, 1, 20) * ndimage.gaussian_filter(spots, rng.uniform(0.4, 1.2))
    return (light / light.max()).astype(np.float32)


class Scenes:
    """Each is between 0 and 1."""

    def __init__(self, photographs: Path | Sequence[Path], bundled: bool = True) -> None:
        """From a folder or from files, and from those of scikit-image unless not `bundled`."""
        paths = pictures_in(photographs) if isinstance(photographs, Path) else photographs
        pictures = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
        pictures += [np.atleast_3d(getattr(data, name)()) for name in BUNDLED * bundled]
        self.pictures = [picture.astype(np.float32) / 255 for picture in pictures]
        detail = np.array([abs(np.diff(picture, axis=0)).mean(dtype=float) for picture in self.pictures])
        self.worth = detail.clip(0, 0.025) * [picture[..., 0].size ** 0.75 for picture in self.pictures]
        self.textures: dict[int, Array] = {}
        self.collages: dict[int, Array] = {}

    def _texture(self, rng: np.random.Generator) -> Array:
        if (slot := int(rng.integers(TEXTURES))) not in self.textures or rng.random() < RENEWED:
            self.textures[slot] = self.photograph(rng, 2 * COLLAGE_SIDE, log_uniform(rng, 0.9, 2.5))
        return self.textures[slot]

    def _collage(self, rng: np.random.Generator, side: int) -> Array:
        if (slot := int(rng.integers(COLLAGES))) not in self.collages or rng.random() < RENEWED:
            self.collages[slot] = _collage(rng, COLLAGE_SIDE, [self._texture(rng) for _ in range(3)])[..., None]
        return _view(self.collages[slot], rng, side, max(1, side / COLLAGE_SIDE / 1.5), turn=False)[..., 0]

    def _picture(self, rng: np.random.Generator, channels: int) -> Array:
        """One with at least that many channels. Small or plain ones teach little, and come up less often."""
        odds = self.worth * [picture.shape[2] >= channels for picture in self.pictures]
        return self.pictures[rng.choice(len(odds), p=odds / odds.sum())]

    def photograph(self, rng: np.random.Generator, side: int, zoom: float) -> Array:
        """With its channels mixed and a random gamma."""
        picture = self._picture(rng, 1)
        grey = picture @ rng.dirichlet([2] * picture.shape[2]).astype(np.float32)
        views = [_view(grey[..., None], rng, side, zoom)[..., 0] for _ in range(2)]
        busier = max(views, key=lambda view: float(abs(np.diff(view[::4])).mean()))  # half of a photograph is plain
        bent = busier.clip(0) ** np.float32(log_uniform(rng, 0.55, 1.3))
        return 1 - bent if rng.random() < 0.15 else bent

    def plain(self, rng: np.random.Generator, side: int) -> Array:
        """A view of any colour photograph, with nothing added."""
        coloured = [picture for picture in self.pictures if picture.shape[2] == 3]
        return _view(coloured[rng.integers(len(coloured))], rng, side, 1, turn=False).clip(0, 1)

    def small_print(self, rng: np.random.Generator, side: int) -> Array:
        """A page, or labels on a photograph."""
        page = _page(rng, side, (6, 14))
        return page if rng.random() < 0.5 else _pasted(rng, page, self.photograph(rng, side, _zoom(rng)).clip(0, 1))

    def striped(self, rng: np.random.Generator, side: int) -> Array:
        """Patterns on parts of a photograph, or over all of it."""
        scene = self.photograph(rng, side, _zoom(rng))
        if rng.random() < 0.7:
            return _finished(_clothed(rng, scene), rng)
        shade = ndimage.uniform_filter(scene, 15) / 2 + 0.25
        return _finished(shade * (1 + log_uniform(rng, 0.5, 4) * _pattern(rng, side, log_uniform(rng, 2.6, 30))), rng)

    def soft(self, rng: np.random.Generator, side: int) -> Array:
        """With no fine detail or grain, as fog, an enlargement or a defocused background has; in part or all over."""
        scene = self.photograph(rng, side, _zoom(rng)).clip(0, 1)
        soft = ndimage.gaussian_filter(scene, log_uniform(rng, 1.2, 10))
        return soft if rng.random() < 0.7 else _pasted(rng, scene, soft)

    def grey(self, rng: np.random.Generator, side: int) -> Array:
        makers: dict[Callable[[np.random.Generator, int], Array], float] = {
            lambda rng, side: _finished(self.photograph(rng, side, _zoom(rng)), rng): 0.47,
            lambda rng, side: _finished(self._collage(rng, side), rng): 0.2,
            self.striped: 0.13,
            self.small_print: 0.06,
            self.soft: 0.06,
            _page: 0.05,
            _fluorescence: 0.03,
        }
        return list(makers)[rng.choice(len(makers), p=list(makers.values()))](rng, side)

    def colour(self, rng: np.random.Generator, side: int) -> Array:
        if rng.random() < 0.2:  # ink on paper, or anything else in two colours
            dark, light = rng.uniform((0, 0.4), (0.6, 1), (3, 2)).astype(np.float32).T
            return dark + (light - dark) * self.grey(rng, side)[..., None]
        view = _view(self._picture(rng, 3), rng, side, _zoom(rng)).clip(0) ** np.float32(log_uniform(rng, 0.6, 1.2))
        grey = view.mean(2, keepdims=True)
        return _finished(grey + log_uniform(rng, 0.5, 1.5) * (view - grey)[..., rng.permutation(3)], rng)


def _pasted(rng: np.random.Generator, front: Array, back: Array) -> Array:
    """Patches of one scene over another."""
    return back + (30 * _waves(rng, len(back), int(rng.integers(2, 6)))).clip(0, 1) * (front - back)


def _zoom(rng: np.random.Generator) -> float:
    return rng.uniform(1, 1.5) if rng.random() < 0.08 else min(log_uniform(rng, 0.4, 1.25), 1)


def _finished(image: Array, rng: np.random.Generator) -> Array:
    """With grain, and now and then soft or sharpened."""
    grain = rng.standard_normal(image.shape[:2] + (1,) * (image.ndim - 2), np.float32)
    image = image + log_uniform(rng, 0.001, 0.016) * grain
    if (kind := rng.random()) < 0.36:
        soft = ndimage.gaussian_filter(image, rng.uniform(0.4, 1), axes=(0, 1))
        image = soft if kind < 0.18 else image + rng.uniform(0.2, 0.8) * (image - soft)
    return image.clip(0, 1)
