"""A window of the reference and the same window of a shot, made comparable cell by cell.

Each is blurred by the other's kernel, after which they differ only by their noise and their motion.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import ndimage

from vbdeblur.combine.shot import inside
from vbdeblur.combine.thumbnail import Thumbnail, shrunk
from vbdeblur.combine.warp import Warp, centres, footprint
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.linalg.grid import power
from vbdeblur.optics.measured import mean_reach

CELL, STRIDE = 8, 2  # pixels: a cell's side, and the spacing of the points that are compared in it
UNKNOWN_BLUR = 4.0  # pixels by which shots are smoothed, so that PSFs which are still unknown matter less
MISFIT = 0.1  # of a feature's contrast, under the right warp: no one feature may outweigh the rest
NOISE_MARGIN = 1.8  # a cell with less than this times the noise's energy has no detail
CLEAR = 4.0  # and one with more than this has some beyond doubt
UNCLIPPED = 1e-3  # of the pixels around a point may be clipped, without harm
UNTURNED = 3.0  # pixels: a warp that stays this near to a shift is followed without resampling


class Template:
    """A window of the reference, with all that doesn't depend on the shot."""

    def __init__(self, thumbnail: Thumbnail) -> None:
        self.thumbnail, self.grid = thumbnail, thumbnail.grid
        self.transfer, (self.spectrum,) = thumbnail.transfer(self.grid), thumbnail.grey.spectra(self.grid)
        self.band = self._matched_filter()
        counts = [n // CELL for n in thumbnail.shape]
        self.lattice = tuple(slice(STRIDE // 2, count * CELL, STRIDE) for count in counts)
        self.points = np.mgrid[self.lattice].astype(np.float32)
        energy = (as_cells(self.filtered(self.band)[self.lattice]) ** 2).mean(-1)
        noise = thumbnail.grey.noise[0] * self.grid.mean(self.band**2) + 1e-5 * energy.max(initial=0)
        contrast = energy / noise * as_cells(thumbnail.present[self.lattice]).all(-1)
        self.cells = np.flatnonzero(contrast > NOISE_MARGIN)  # only these are compared
        self.detail = float((contrast - CLEAR).clip(0).sum())  # in all, over the noise's energy in a cell
        corner = np.array([[span.start // CELL] for span in thumbnail.region])
        self.places = corner + np.array(np.divmod(self.cells, max(counts[1], 1)))  # among the whole frame's cells

    def filtered(self, response: Array) -> Array:
        return self.grid.inverse(self.spectrum, response, self.grid.frame)

    @cached_property
    def spectra(self) -> list[Array]:
        return self.thumbnail.spectra(self.grid) if len(self.thumbnail.values) > 1 else [self.spectrum]

    def _matched_filter(self) -> Array:
        """Whitens the frequencies where the scene outweighs the noise, and drops the others (Knapp and Carter 1976)."""
        grid, noise = self.grid, float(self.thumbnail.grey.noise[0])
        rings = (2 * np.log1p(grid.laplacian / 0.01)).astype(np.intp).ravel()
        counts = np.bincount(rings).clip(1)
        ratios = np.bincount(rings, power(self.spectrum).ravel()) / counts / self.thumbnail.present.size / noise
        ratios, places = (ratios - 1).clip(0.02), np.bincount(rings, grid.laplacian.ravel()) / counts
        weights = np.sqrt(ratios / (1 + 2 * ratios + MISFIT**2 * ratios**2))
        response = np.interp(grid.laplacian, places[places > 0], weights[places > 0]).astype(np.float32)
        return response * (grid.gaussian(1) - grid.gaussian(8))


class Pair:
    """`read` gives the shot's thumbnail of any region of its shrunk frame, which has that `shape` at full size."""

    def __init__(
        self, template: Template, read: Callable[[Region], Thumbnail], shape: Shape, warp: Warp, blind: bool
    ) -> None:
        first, grid = template.thumbnail, template.grid
        self.template, self.factor = template, first.factor
        self.other, self.starts = _in_view(template, read, shrunk(shape, first.factor), warp)
        transfers = (
            template.transfer,
            template.transfer if self.other.kernel is first.kernel else self.other.transfer(grid),
        )
        self.smoothing = UNKNOWN_BLUR / first.factor * blind
        # Dividing by this keeps the noise of their difference white, so that the finer detail is not blurred away.
        common = grid.gaussian(self.smoothing) / np.sqrt((power(transfers[0]) + power(transfers[1])) / 2 + 0.01)
        self.filters = transfers[1] * common, transfers[0] * common
        reach = max(*mean_reach(abs(first.kernel)), *mean_reach(abs(self.other.kernel))) / first.factor
        side = 2 * round(3 + 1.5 * reach + self.smoothing) + 1

        def around(own: Array, other: Array, side: int) -> tuple[Array, Array]:
            own, other = (ndimage.uniform_filter(each, side, np.float32, "constant") for each in (own, other))
            return own[template.lattice], ndimage.map_coordinates(other, self.starts, order=0)

        shares = around(first.present, self.other.present, side)
        self.shared = np.all([share > 0.85 * share.max(initial=0) for share in shares], 0)  # of the lattice's points
        self.clipping = np.zeros((2, *self.shared.shape), np.float32)  # the share of each one's pixels near there
        if first.clipped.any() or self.other.clipped.any():
            self.clipping = np.array(around(first.clipped, self.other.clipped, side + 8))

    @property
    def unclipped(self) -> float:
        """The share of the detail that the shot did not clip, or clipped no more than the reference did."""
        if not (lost := self.clipping[1] > 2 * self.clipping[0] + UNCLIPPED).any():
            return 1.0
        energy = self.template.filtered(self.template.band)[self.template.lattice] ** 2
        return float(np.average(~lost, weights=energy + 1e-30))

    def smoothed(self, response: Array, channel: int) -> tuple[list[Array], list[float]]:
        """One channel of both, filtered and read at the lattice's points; and the variance of their noise."""
        grid, template = self.template.grid, self.template
        own = grid.inverse(template.spectra[channel], self.filters[0] * response, grid.frame)[template.lattice]
        other = grid.filter(grid.extend(self.other.values[channel]), self.filters[1] * response)[grid.frame]
        pairs = zip((template.thumbnail, self.other), self.filters, strict=True)
        noises = [float(each.noise[channel]) * grid.mean(power(blur * response)) for each, blur in pairs]
        return [own, ndimage.map_coordinates(other, self.starts, order=2, mode="mirror")], noises


class Residuals:
    """A pair's band-passed detail, for each of the template's cells that the shot saw."""

    def __init__(self, pair: Pair) -> None:
        template, grid = pair.template, pair.template.grid
        responses = [own * template.band for own in pair.filters]
        shared = as_cells(pair.shared)[template.cells]
        seen = shared.mean(-1) >= 0.5
        self._shared = shared[seen]
        cells, self.places = template.cells[seen], template.places[:, seen]
        fixed = template.filtered(responses[0])
        self._moving = grid.inverse(pair.other.grey.spectra(grid)[0], responses[1], grid.frame)
        self._starts, at = (as_cells(points)[:, cells] for points in (pair.starts, template.points))
        at = np.ravel_multi_index(tuple(at.astype(np.intp)), fixed.shape)
        self.wanted = fixed.take(at) * self._shared
        steps = (fixed.shape[1], 1)
        self.slopes = (
            np.array([fixed.take(at + by, mode="clip") - fixed.take(at - by) for by in steps]) / 2 * self._shared
        )
        self.energy = (self.wanted**2).mean(-1)
        own, other = (
            float(each.grey.noise[0]) * grid.mean(power(response))
            for each, response in zip((template.thumbnail, pair.other), responses, strict=True)
        )
        own += 1e-5 * float(self.energy.max(initial=0))  # rounding errors
        self.noises = own, other
        self.real = (1 - NOISE_MARGIN * own / (self.energy + 1e-30)).clip(0)  # the share of the energy that isn't noise
        self.weights = self.real * np.where(
            as_cells(pair.clipping.sum(0))[cells].max(-1, initial=0) < UNCLIPPED, 1, np.float32(0.02)
        )
        self.gain, self.correlation = self.compare(np.zeros((2, len(cells)), np.float32))

    def read(self, moves: Array) -> Array:
        """The shot's detail, with each cell moved on by so many of the thumbnail's pixels."""
        return (
            ndimage.map_coordinates(self._moving, self._starts + moves[..., None], order=1, mode="nearest")
            * self._shared
        )

    def compare(self, moves: Array) -> tuple[float | None, Array]:
        """The shot's contrast over the reference's where they are most alike, if anywhere; and each cell's likeness."""
        seen = self.read(moves)
        energy = (seen**2).mean(-1) + 1e-30
        correlation = (seen * self.wanted).mean(-1) / np.sqrt(energy * self.energy + 1e-30)
        weights = self.weights * correlation.clip(0, 1) ** 8 * (energy > CLEAR * self.noises[1])
        if not (some := weights > 1e-6).any():
            return None, correlation
        ratios = (energy - self.noises[1])[some] / (self.energy - self.noises[0])[some]
        order = ratios.argsort()
        total = weights[some][order].cumsum()
        return float(ratios[order[np.searchsorted(total, total[-1] / 2)]]) ** 0.5, correlation


def as_cells(lattice: Array) -> Array:
    """From values at the lattice's points, on the last two axes, to a row of them for each cell."""
    (*others, rows, columns), side = lattice.shape, CELL // STRIDE
    split = lattice.reshape(*others, rows // side, side, columns // side, side).swapaxes(-3, -2)
    return split.reshape(*others, rows * columns // side**2, side**2)


def _in_view(
    template: Template, read: Callable[[Region], Thumbnail], shape: Shape, warp: Warp
) -> tuple[Thumbnail, Array]:
    """The shot's thumbnail over the template's window, and the places in it of the lattice's points."""
    first, factor = template.thumbnail, template.thumbnail.factor
    lines, centre = centres(first.region, factor), (factor - 1) / 2
    points = (warp.over([line[kept] for line, kept in zip(lines, template.lattice, strict=True)]) - centre) / factor
    moves = (points - template.points).reshape(2, -1)
    corner = np.rint(moves.mean(1)).astype(int)
    if abs(moves - corner[:, None]).max() < UNTURNED:
        region = tuple(slice(at, at + n) for at, n in zip(corner.tolist(), first.shape, strict=True))
        return read(inside(region, shape)).cropped(region), points - corner[:, None, None].astype(np.float32)
    points = (warp.over(lines) - centre) / factor
    jacobian = warp.jacobian(np.array([line.mean() for line in lines]))
    return read(footprint(points, shape)).resampled(points, jacobian), template.points
