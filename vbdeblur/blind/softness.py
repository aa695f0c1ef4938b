"""A simple blur, from the look of each cell of a picture.

A spectrum can't tell a soft lens from a smooth scene, nor a blurred subject from its sharp background. A small network,
which `training.softness` defines, gives each cell's likelihood under each blur of the `catalogue`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage, special

from vbdeblur.blind import kernels
from vbdeblur.blind.catalogue import CATALOGUE, ODDS
from vbdeblur.blind.formulas import Formula, psf_of_spec
from vbdeblur.blind.frame import Crop, Frame
from vbdeblur.core.arrays import Array
from vbdeblur.core.networks import load_network
from vbdeblur.core.threads import thread_map
from vbdeblur.optics.psf import PSF

NETWORK = Path(__file__).with_name("softness.onnx")
CELL = 16
TILE, TILES = 20 * CELL + 1, 3  # pixels, and how many along each side at most
SMALLEST_SIDE = 3 * CELL + 1
WIDEST = 4.3  # a standard deviation that is near the catalogue's end, and is measured again at half the scale
FURTHER = 0.35  # the chance that a cell is out of focus besides
STRAY = 0.02  # the chance that the network misreads a cell
INDEPENDENT = 25  # cells: a scene's quirks are shared between them all
ROUND = 0.8  # the shortest axis over the longest
AGREED = 0.28  # in the log of the size, and in radians
UNSEEN = 0.55  # the network takes this much softness for the scene's own
HALF_TRUSTED = 2.0  # so a narrower Gaussian's width is better told by the spectrum, and a wider one's by the network
NOTABLE = 0.75  # sharp pictures are often read as this much softer
NEAR = 0.15  # the relative error allowed in a field's widths
BACKGROUND = 1.0  # the most blur that a subject's sharp background has
LEAST_DISK = 1.5  # a smaller disk can't be told from a Gaussian, which has no zeros to ring at
SIZES = np.array([entry.size for entry in CATALOGUE])
COVARIANCES = np.array([entry.covariance for entry in CATALOGUE])


@dataclass(frozen=True)
class Softness:
    shape: str
    long: float  # standard deviations, in the frame's pixels
    short: float
    angle: float
    lead: float  # over no blur, in nats a cell
    scale: float  # that it was measured at

    @classmethod
    def of(cls, frame: Frame, scale: float, is_subject: bool = False) -> Softness | None:
        """The blur that most of the frame's detail has, or that a subject in it has. None if it looks sharp."""
        if min(frame.shape) * scale < SMALLEST_SIDE:
            return None
        ratios, weights, _ = _survey(frame, scale)
        scores = (_of_subject if is_subject else _of_frame)(ratios, weights)
        if (
            SIZES[best := int(scores.argmax())] < NOTABLE
        ):  # in a large subject, a wide blur leaves only noise to be seen
            return cls.of(frame, scale / 2, True) if is_subject and min(frame.shape) * scale > TILE else None
        shares = np.exp(INDEPENDENT * (scores - scores[best]))
        long, short, angle = _axes(np.average(COVARIANCES, 0, shares))
        if long > WIDEST and (coarser := cls.of(frame, scale / 2, is_subject)):
            return coarser
        return cls(CATALOGUE[best].shape, long / scale, short / scale, angle, float(scores[best] - scores[0]), scale)

    @classmethod
    def like(cls, kernel: Array) -> Softness:
        """The oval with that kernel's covariance."""
        return cls("oval", *_axes(kernels.covariance(kernel)), 0, 1)

    @property
    def family(self) -> str | None:
        """The formula that it takes, unless it is an oval."""
        if self.shape == "motion" or (self.shape == "disk" and self.short * self.scale > LEAST_DISK):
            return self.shape
        return "gauss" if self.short > ROUND * self.long else None

    @property
    def widths(self) -> Array:
        """Of its Gaussian."""
        return np.hypot([self.long, self.short], UNSEEN / self.scale)

    def agreed_with(self, form: Formula) -> Formula | None:
        """If that is about the same blur. Its zeros say the size finely; a Gaussian's two widths err apart."""
        other = self.like(form.kernel)
        turn = abs(math.sin(math.radians(self.angle - other.angle))) * (form.family == "motion")
        if form.family != self.family or turn > AGREED or abs(math.log(other.long / self.widths[0])) > AGREED:
            return None
        share = other.long**2 / (other.long**2 + HALF_TRUSTED**2)
        return form.enlarged((self.widths.mean() / other.long) ** share) if form.is_smooth else form

    def psf(self) -> PSF:
        long, short = self.widths
        specs = {
            "motion": f"motion:{math.sqrt(12) * self.long:.1f},{self.angle:.0f}",
            "disk": f"disk:{self.long + self.short:.2f}",
            "gauss": f"gauss:{(long + short) / 2:.2f}",
            None: f"gauss:{long:.2f},{short:.2f},{self.angle:.0f}",
        }
        return psf_of_spec(specs[self.family])


def lead_of_field(frame: Frame, scale: float, covariances_at: Callable[[Array], Array]) -> float:
    """By how many nats a cell a blur that varies beats any that doesn't.

    `covariances_at` takes offsets down and right from the frame's middle, and gives covariances like an entry's.
    """
    ratios, weights, places = _survey(frame, scale)
    shapes, ratios = _roots(COVARIANCES + UNSEEN**2 * np.eye(2)), _or_wider(ratios)

    def near(roots: Array) -> Array:
        distances = ((roots[:, None] - shapes) ** 2).sum(-1) / (roots**2).sum(-1, keepdims=True)
        return special.softmax(np.log(ODDS) - distances / (2 * NEAR**2), 1)

    varying = np.log((near(_roots(covariances_at(places.T))).T * ratios).sum(0) + STRAY)
    still = np.log(near(shapes) @ ratios + STRAY)
    return float(np.average(varying, weights=weights) - np.average(still, 1, weights).max())


def _roots(covariances: Array) -> Array:
    """Their square roots, flattened."""
    root = np.sqrt(np.linalg.det(covariances).clip(0))[:, None, None]
    roots = (covariances + root * np.eye(2)) / np.sqrt(np.trace(covariances, 0, 1, 2)[:, None, None] + 2 * root)
    return roots.reshape(-1, 4)


def _survey(frame: Frame, scale: float) -> tuple[Array, Array, Array]:
    """`_cells` from all over the frame, where no few edges outweigh the rest."""
    crops = frame.tiles(scale, TILE, [min(TILES, math.ceil(n * scale / TILE)) for n in frame.shape], False)
    ratios, contrasts, places = (np.concatenate(part, -1) for part in zip(*thread_map(_cells, crops), strict=True))
    return ratios, np.minimum(contrasts, np.quantile(contrasts, 0.9)) + 1e-10, places


def _axes(covariance: Array) -> tuple[float, float, float]:
    """The standard deviations along its longest and its shortest axis, and the first one's angle."""
    variances, axes = np.linalg.eigh(covariance)
    short, long = np.sqrt(variances.clip(0)).tolist()
    return long, short, math.degrees(math.atan2(axes[1, 1], axes[0, 1])) % 180


def _of_frame(ratios: Array, contrasts: Array) -> Array:
    """Each entry's log likelihood. A background may be softer still, and plain cells say little."""
    return np.average(np.log(_or_wider(ratios) + STRAY), 1, contrasts**2)


def _of_subject(ratios: Array, contrasts: Array) -> Array:
    """Likewise, where any cell may show the background instead. That has the stronger edges."""
    background = np.average(ratios, 0, ODDS * (SIZES < BACKGROUND))
    own = np.where((SIZES < BACKGROUND)[:, None], background, _or_wider(ratios))
    return np.average(np.log(own + background + STRAY), 1, contrasts)


def _or_wider(ratios: Array) -> Array:
    return (1 - FURTHER) * ratios + FURTHER * (_wider() @ ratios)


@cache
def _wider() -> Array:
    """For each entry, the odds of those that are about as wide or wider in every direction."""
    odds = ODDS * (np.linalg.eigvalsh(COVARIANCES - 0.85 * COVARIANCES[:, None])[..., 0] > -0.05)
    return (odds / odds.sum(1, keepdims=True)).astype(np.float32)


def _cells(crop: Crop) -> tuple[Array, Array, Array]:
    """Each entry's likelihood in each cell, over that of all entries; and each cell's contrast and place."""
    rows, columns = ((n - 1) // CELL for n in crop.values.shape)
    image = crop.values[None, None, : rows * CELL + 1, : columns * CELL + 1].astype(np.float32)
    ratios = np.exp(load_network(NETWORK).run(None, {"image": image})[0]).reshape(len(CATALOGUE), -1)
    edges = ndimage.gaussian_filter(crop.with_lights().gradients(), 1.5, axes=(1, 2))[
        :, : rows * CELL, : columns * CELL
    ]
    places = CELL * (np.indices((rows, columns)).reshape(2, -1).T + 0.5) + crop.place - np.divide(crop.values.shape, 2)
    return ratios, np.sqrt((edges**2).reshape(2, rows, CELL, columns, CELL).mean((0, 2, 4))).ravel(), places.T
