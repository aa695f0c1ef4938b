"""A sensor whose pixels are coarser than the scene's: blur on the fine grid, then keep one value in each pixel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import fft

from vbdeblur.core.arrays import Array, Region, resolved, scaled, whole
from vbdeblur.linalg.cg import LinearMap
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.operators.base import Operator, Penalty
from vbdeblur.operators.convolution import Convolution

if TYPE_CHECKING:
    from scipy import sparse

LEAST_PENALTY = 1e-5  # Woodbury's identity divides by it, and then subtracts in float32
FREQUENCIES = 96  # along each axis, at most, at which aliasing is worked out


class Sampled(Operator):
    """Pixel j is the value of `blur` at `scale` × j + (`scale` − 1) // 2, along the last two axes.

    That is the pixel's centre if the scale is odd. If it is even, the kernel makes up the half: see `half_pixel`.
    """

    def __init__(self, blur: Operator, scale: int) -> None:
        *others, rows, columns = blur.frame_shape
        super().__init__((*others, rows // scale, columns // scale), blur.output_shape, blur.kernel_shape, blur.reach)
        self.blur, self.scale, self.density = blur.padded(0, scale), scale, blur.density / scale**2
        self.kernel, self.field, self._padding = blur.kernel, blur.field, (0, scale)
        self._kept_places = (*whole(tuple(others)), *[slice((scale - 1) // 2, None, scale)] * 2)

    def apply(self, scene: Array) -> Array:
        return self._sample(self.blur.apply(scene))

    def apply_adjoint(self, frame: Array) -> Array:
        return self.blur.apply_adjoint(self._among_zeros(frame))

    def predict(self, spectrum: Array) -> Array:
        return self._sample(self.blur.predict(spectrum))

    def gather(self, frame: Array) -> Array:
        return self.blur.gather(self._among_zeros(frame))

    def lift(self, values: Array) -> Array:
        return self.blur.lift(values.repeat(self.scale, -1).repeat(self.scale, -2))

    def crop(self, region: Region) -> Operator:
        *others, rows, columns = resolved(region, self.frame_shape[-len(region) :])
        return Sampled(self.blur.crop((*others, *scaled((rows, columns), self.scale))), self.scale)

    def confined(self, margins: Sequence[int]) -> Operator:
        return Sampled(self.blur.confined(margins), self.scale)

    def tosparse(self) -> sparse.csr_array:
        rows = np.arange(math.prod(self.blur.frame_shape)).reshape(self.blur.frame_shape)
        return self.blur.tosparse()[rows[self._kept_places].ravel()]

    def padded(self, spare: int, multiple: int = 1) -> Self:
        other = super().padded(spare, math.lcm(multiple, self.scale))
        other.blur = self.blur.padded(*other._padding)
        return other

    def unaliased(self, grid: Grid, penalty: Penalty) -> Array | float:
        return unaliased_share([self.rms_kernel], self.scale, grid, penalty)

    def preconditioner(self, penalty: Penalty) -> LinearMap:
        """By Woodbury's identity, since A P⁻¹ Aᵀ is a convolution on the sensor's grid. Exact but for the margins."""
        if not isinstance(self.blur, Convolution):
            return super().preconditioner(penalty)
        grid, scale = self.grid, self.scale
        prior, transfer = 1 / penalty(grid.laplacian).clip(LEAST_PENALTY), grid.transfer(self.kernel)
        phases = [(span.start + (scale - 1) // 2) % scale for span in grid.frame[-2:]]
        places = (*whole(grid.shape[:-2]), *(slice(phase, None, scale) for phase in phases))
        covariance = grid.inverse((power(transfer) * prior).astype(float))[..., ::scale, ::scale]
        gain, there = (1 / (1 + fft.rfftn(covariance).real)).astype(np.float32), transfer * prior
        back = there.conj()

        def inverse(spectrum: Array) -> Array:
            fine = np.zeros(grid.shape, np.float32)
            fine[places] = fft.irfftn(fft.rfftn(grid.inverse(spectrum, there)[places]) * gain, covariance.shape)
            return prior * spectrum - back * grid.forward(fine)

        return inverse

    def solver(self, penalties: Sequence[Penalty]) -> Callable[[Array], list[Array]]:
        if not isinstance(self.blur, Convolution):
            return super().solver(penalties)
        inverses = list(map(self.preconditioner, penalties))
        return lambda gradient: [self.grid.inverse(inverse(gradient)) for inverse in inverses]

    def _sample(self, fine: Array) -> Array:
        return fine[self._kept_places]

    def _among_zeros(self, frame: Array) -> Array:
        fine = np.zeros(self.blur.frame_shape, frame.dtype)
        fine[self._kept_places] = frame
        return fine


class Jittered(Sampled):
    """Each pixel is read `offsets` past its usual place, in fine pixels: so a warped shot need not be resampled."""

    def __init__(self, blur: Operator, scale: int, offsets: Array) -> None:
        from scipy import sparse  # slow to import

        super().__init__(blur, scale)
        self.offsets = offsets
        points = (scale * np.indices(self.frame_shape) + (scale - 1) // 2 + offsets).reshape(2, -1, 1)
        taps = np.floor(points).astype(np.int32) + np.arange(-1, 3, dtype=np.int32)
        apart = abs(taps - points).astype(np.float32)
        near, far = (1.5 * apart - 2.5) * apart**2 + 1, -0.5 * (apart - 1) * (apart - 2) ** 2  # Keys's cubic
        down, across = np.where(apart < 1, near, far)
        rows, columns = (line.clip(0, n - 1) for line, n in zip(taps, blur.frame_shape, strict=True))
        places = rows[:, :, None] * np.int32(blur.frame_shape[1]) + columns[:, None]
        entries = (down[:, :, None] * across[:, None]).ravel(), places.ravel(), np.arange(0, places.size + 1, 16)
        self._reading = sparse.csr_array(entries, shape=(len(rows), math.prod(blur.frame_shape)))

    def crop(self, region: Region) -> Operator:
        raise NotImplementedError("it is made for one tile")

    def tosparse(self) -> sparse.csr_array:
        return self._reading @ self.blur.tosparse()

    preconditioner, solver = Operator.preconditioner, Operator.solver  # Woodbury's identity needs a regular grid

    def _sample(self, fine: Array) -> Array:
        return (self._reading @ fine.ravel()).reshape(self.frame_shape)

    def _among_zeros(self, frame: Array) -> Array:
        return (self._reading.T @ frame.ravel()).reshape(self.blur.frame_shape)


def half_pixel(scale: int) -> float:
    """By how many fine pixels a sensor pixel's centre lies past the one that `Sampled` reads."""
    return (1 - scale % 2) / 2


def unaliased_share(kernels: Sequence[Array], scale: int, grid: Grid, penalty: Penalty) -> Array:
    """Of what shots with those kernels would say of each frequency, the share that its aliases don't obscure.

    Sampling ties each frequency to scale² − 1 others. This inverts each such block of AᵀA + P, and reads its diagonal.
    """
    cells = [-(-min(n, FREQUENCIES) // scale) for n in grid.shape[-2:]]
    lines = [*(fft.fftfreq(n) for n in grid.shape[:-2]), *(fft.fftfreq(scale * n) for n in cells)]

    def as_blocks(spectrum: Array) -> Array:
        split = spectrum.reshape(*spectrum.shape[:-2], scale, cells[0], scale, cells[1])
        return np.moveaxis(split, (-4, -2), (-2, -1)).reshape(*spectrum.shape[:-2], *cells, scale**2)

    def transfer(kernel: Array) -> Array:
        for line, n in zip(lines, kernel.shape, strict=True):
            kernel = np.tensordot(kernel, np.exp(-2j * np.pi * np.outer(np.arange(n) - n // 2, line)), (0, 0))
        return kernel / scale

    laplacian = np.asarray(sum(4 * np.sin(np.pi * f) ** 2 for f in np.ix_(*lines)))
    rows = np.stack([as_blocks(transfer(kernel)) for kernel in kernels], -2) / np.sqrt(
        as_blocks(penalty(laplacian))[..., None, :]
    )
    normal = rows.conj().swapaxes(-1, -2) @ rows
    resolved_share = np.einsum("...ii->...i", np.linalg.solve(normal + np.eye(scale**2), normal)).real
    share = (resolved_share / (1 - resolved_share) + 1e-30) / (power(rows).sum(-2) + 1e-30)
    share = np.moveaxis(share.reshape(*share.shape[:-1], scale, scale), (-2, -1), (-4, -2)).reshape(laplacian.shape)
    nearest = (np.rint(f * len(line)).astype(int) for f, line in zip(grid.frequencies, lines, strict=True))
    return share[*nearest].clip(0, 1).astype(np.float32)
