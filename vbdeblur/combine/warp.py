"""Where each pixel of the first shot lies in another. Points are (row, column), along the first axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region, Shape

Mapping = Callable[[Array], Array]
NODE_SPACING = 16  # pixels between the points that are mapped exactly
NEGLIGIBLE = 0.02  # pixels
SPLINE_REACH = 4  # pixels by which interpolation widens a kernel


def transform(matrix: Array, points: Array) -> Array:
    """Apply a homography."""
    moved = np.tensordot(matrix, np.concatenate([points, np.ones_like(points[:1])]), 1)
    return moved[:2] / moved[2]


def rigid(angle: float = 0.0, pivot: Array | float = 0.0, target: Array | float = 0.0) -> Array:
    """The homography that turns about `pivot`, and moves it to `target`."""
    matrix = np.eye(3)
    matrix[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    matrix[:2, 2] = target - matrix[:2, :2] @ np.broadcast_to(pivot, 2)
    return matrix


def middle(shape: Shape) -> Array:
    return (np.array(shape) - 1) / 2


@dataclass(frozen=True, eq=False)
class Warp:
    """A homography, and then the mapping that the two shots' world coordinates give, if they have any."""

    matrix: Array = field(default_factory=lambda: np.eye(3))
    world: Mapping | None = None

    def __call__(self, points: Array) -> Array:
        moved = transform(self.matrix, np.asarray(points, float))
        return self.world(moved) if self.world else moved

    def after(self, matrix: Array) -> Warp:
        return replace(self, matrix=self.matrix @ matrix)

    def jacobian(self, point: Array) -> Array:
        return (self(point[:, None] + np.eye(2)) - self(point[:, None] - np.eye(2))) / 2

    def shift(self, shape: Shape) -> Array | None:
        """The translation, if over a frame of this shape it is nothing more."""
        points = np.indices((3, 3)).reshape(2, -1) * middle(shape)[:, None]
        moves = self(points) - points
        return moves[:, 4] if abs(moves - moves[:, 4:5]).max() < NEGLIGIBLE else None

    def over(self, region: Region, factor: int = 1) -> Array:
        """Where each pixel of `region` goes, with both shots shrunk by `factor`. A WCS is too slow to ask for all."""
        lines = [np.arange(span.start, span.stop) for span in region]
        nodes = [np.linspace(line[0], line[-1] + 1, 2 + len(line) * factor // NODE_SPACING) for line in lines]
        centre = (factor - 1) / 2
        exact = (self(np.array(np.meshgrid(*nodes, indexing="ij")) * factor + centre) - centre) / factor
        down, across = (
            (1 - abs(line[:, None] - at) / (at[1] - at[0])).clip(0) for line, at in zip(lines, nodes, strict=True)
        )
        return down @ np.nan_to_num(exact, nan=-1e9) @ across.T


def footprint(points: Array, shape: Shape) -> Region:
    """The part of a frame from which these points are interpolated. It is never empty."""
    flat = points.reshape(2, -1)
    starts = np.clip(flat.min(1) - 2 * SPLINE_REACH, 0, np.array(shape) - 1).astype(int)
    stops = np.clip(flat.max(1) + 2 * SPLINE_REACH, starts + 1, shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))


class Sampler:
    """Reads planes, which cover `region` of their frame, at any points."""

    def __init__(self, points: Array, region: Region) -> None:
        self.points = points - np.reshape([span.start for span in region], (2, 1, 1))
        self.nearest = np.rint(self.points).astype(np.intp)
        height, width = (span.stop - span.start for span in region)
        rows, columns = self.nearest
        self.inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        self._flat = np.where(self.inside, rows * width + columns, 0)

    def smooth(self, plane: Array) -> Array:
        spline = ndimage.spline_filter(plane, output=np.float32, mode="mirror")
        return ndimage.map_coordinates(spline, self.points, prefilter=False, mode="mirror")

    def pick(self, plane: Array) -> Array:
        """The nearest pixel; zero or False outside."""
        return plane.take(self._flat) * self.inside


def map_kernel(kernel: Array, jacobian: Array, offset: Array | float = 0.0) -> Array:
    """k(J u + offset): a shot's kernel as it looks in other axes. Its sides are odd."""
    if abs(jacobian - np.eye(2)).max() < 1e-4 and np.abs(offset).max() < 1e-3:
        return same_size([kernel])[0]
    origin = np.array(kernel.shape) // 2
    support = np.argwhere(kernel).T - (origin + offset)[:, None]
    reach = np.ceil(abs(np.linalg.solve(jacobian, support)).max(1)).astype(int) + SPLINE_REACH
    # A kernel that is shrunk is sampled more finely and then averaged, or a thin trail would break up.
    fine = max(1, round(abs(np.linalg.det(jacobian)) ** 0.5))
    places = (np.indices(fine * (2 * reach + 1)).T + 0.5) / fine - 0.5 - reach
    points = (places @ jacobian.T + offset + origin).T
    mapped = ndimage.map_coordinates(kernel.astype(float), points, order=5, mode="grid-constant")
    mapped = mapped.reshape(-1, fine, mapped.shape[1] // fine, fine).sum((1, 3))
    return mapped / mapped.sum()


def centroid(kernel: Array) -> Array:
    """From the origin."""
    return np.array(ndimage.center_of_mass(kernel)) - np.array(kernel.shape) // 2


def trim(kernel: Array) -> Array:
    """Drop empty margins, keeping the origin. Its sides are then odd."""
    kernel = same_size([kernel])[0]
    origin = np.array(kernel.shape) // 2
    reach = abs(np.argwhere(abs(kernel) > 1e-6 * kernel.max()) - origin).max(0)
    kept = kernel[*map(slice, origin - reach, origin + reach + 1)]
    return kept / kept.sum()


def same_size(kernels: list[Array], spare: int = 0) -> Array:
    """The kernels, padded to the same odd sides and stacked."""
    reach = np.max([kernel.shape for kernel in kernels], 0) // 2 + spare
    return np.array(
        [np.pad(k, [(r - n // 2, r - (n - 1) // 2) for r, n in zip(reach, k.shape, strict=True)]) for k in kernels]
    )
