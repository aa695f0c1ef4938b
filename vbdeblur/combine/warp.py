"""Where each pixel of the first shot lies in another. Points are (row, column), along the first axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region, Shape

NODE_SPACING = 16  # pixels between the points that are mapped exactly
NEGLIGIBLE = 0.02  # pixels
SPLINE_REACH = 8  # pixels past which a cubic spline's weights are under 1e-4


def transform(matrix: Array, points: Array) -> Array:
    """Apply a homography."""
    moved = (matrix[:, :2] @ points.reshape(2, -1) + matrix[:, 2:]).reshape(3, *points.shape[1:])
    return moved[:2] / moved[2]


def affine(linear: Array, pivot: Array | float = 0.0, target: Array | float = 0.0) -> Array:
    """The homography that applies a 2 × 2 matrix about `pivot`, and moves that to `target`."""
    matrix = np.eye(3)
    matrix[:2, :2], matrix[:2, 2] = linear, target - linear @ np.broadcast_to(pivot, 2)
    return matrix


def translation(offset: Array) -> Array:
    return affine(np.eye(2), target=offset)


def rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def middle(shape: Shape) -> Array:
    return (np.array(shape) - 1) / 2


def middle_of(region: Region) -> Array:
    return np.array([(span.start + span.stop - 1) / 2 for span in region])


def around(centre: Array, side: int, bounds: Region, multiple: int = 1) -> Region:
    """A square, moved and cut to lie within `bounds`. Its corner is at a `multiple` from theirs."""
    spans = []
    for at, span in zip(centre.tolist(), bounds, strict=True):
        start = span.start + max(0, min(int(at) - side // 2, span.stop - side) - span.start) // multiple * multiple
        spans.append(slice(start, min(start + side, span.stop)))
    return tuple(spans)


@dataclass(frozen=True, eq=False)
class Flow:
    """Local displacements, in pixels, at the centres of square cells that start at the frame's corner."""

    moves: Array  # down and right, for each cell
    cell: float  # pixels on a side

    def over(self, lines: list[Array]) -> Array:
        """At those rows and columns."""
        moves = self.moves
        for axis, line in enumerate(lines, 1):
            at = ((line + 0.5) / self.cell - 0.5).clip(0, moves.shape[axis] - 1)
            before, after = moves.take(at.astype(int), axis), moves.take(np.ceil(at).astype(int), axis)
            moves = before + (after - before) * (at % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        return moves


@dataclass(frozen=True, eq=False)
class Warp:
    """A flow, then a homography, and then the mapping that the two shots' world coordinates give, if they have any."""

    matrix: Array = field(default_factory=lambda: np.eye(3))
    world: Callable[[Array], Array] | None = None
    flow: Flow | None = None

    def __call__(self, points: Array) -> Array:
        """Without the flow."""
        moved = transform(self.matrix, np.asarray(points, float))
        return self.world(moved) if self.world else moved

    def after(self, matrix: Array) -> Warp:
        return replace(self, matrix=self.matrix @ matrix)

    def jacobian(self, point: Array) -> Array:
        moved = self(point[:, None] + np.hstack([np.eye(2), -np.eye(2)]))
        return (moved[:, :2] - moved[:, 2:]) / 2

    def shift(self, shape: Shape) -> Array | None:
        """The translation, if over a frame of this shape it is nothing more."""
        points = np.indices((3, 3)).reshape(2, -1) * middle(shape)[:, None]
        moves = self(points) - points
        return moves[:, 4] if abs(moves - moves[:, 4:5]).max() < NEGLIGIBLE and not self.flow else None

    def over(self, lines: list[Array]) -> Array:
        """Where each point on those rows and columns goes. A WCS is too slow to ask for all, so some are mapped."""
        nodes = [np.arange(line[0], line[-1] + NODE_SPACING, NODE_SPACING) for line in lines]
        exact = np.nan_to_num(self(np.array(np.meshgrid(*nodes, indexing="ij"))), nan=-1e6).astype(np.float32)
        points = Flow(exact, NODE_SPACING).over([line - line[0] + (NODE_SPACING - 1) / 2 for line in lines])
        if self.flow:
            turn = self.jacobian(np.array([line.mean() for line in lines])).astype(np.float32)
            points += Flow(np.tensordot(turn, self.flow.moves, 1), self.flow.cell).over(lines)
        return points


def centres(region: Region, factor: int = 1) -> list[Array]:
    """The rows and columns of a region's pixels, in a frame whose own are `factor` times as fine."""
    return [np.arange(span.start, span.stop) * factor + (factor - 1) / 2 for span in region]


def footprint(points: Array, shape: Shape) -> Region:
    """The part of a frame from which these points are interpolated. It is never empty."""
    flat = points.reshape(2, -1)
    starts = np.clip(flat.min(1) - SPLINE_REACH, 0, np.array(shape) - 1).astype(int)
    stops = np.clip(flat.max(1) + SPLINE_REACH, starts + 1, shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))


class Resampler:
    """Reads planes, which cover `region` of their frame, at any points."""

    def __init__(self, points: Array, region: Region) -> None:
        self.points = points - np.reshape([span.start for span in region], (2, 1, 1)).astype(points.dtype)
        rows, columns = self.nearest = np.rint(self.points).astype(np.int32)
        height, width = (span.stop - span.start for span in region)
        self.inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        self._flat = np.where(self.inside, rows * width + columns, 0).astype(np.intp)

    def smooth(self, planes: Array, order: int = 3) -> Array:
        """By a spline."""
        splines = (ndimage.spline_filter(plane, order, np.float32, "mirror") for plane in planes)
        options = {"order": order, "prefilter": False, "mode": "mirror"}
        return np.stack([ndimage.map_coordinates(spline, self.points, **options) for spline in splines])

    def pick(self, planes: Array) -> Array:
        """The nearest pixel; zero or False outside."""
        return planes.reshape(*planes.shape[:-2], -1).take(self._flat, -1) * self.inside
