"""The 3-D PSF of an aberration-free widefield microscope. Lengths are nanometres."""

from __future__ import annotations

import math
from itertools import product

import numpy as np
from scipy.special import j0, roots_legendre

from vbdeblur.core.arrays import Array
from vbdeblur.errors import UsageError
from vbdeblur.optics.limits import check_psf_shape

LOBES = 4  # how many of the pattern's zeros the kernel reaches past, along the axis and across it


def intensity(depths: Array, radii: Array, na: float, wavelength: float, index: float) -> Array:
    """|∫ J₀(k NA r ρ) exp(i k z √(n² − NA² ρ²)) 2ρ dρ|² over the pupil 0 ≤ ρ ≤ 1, as depths z × radii r.

    This is the scalar Debye integral for a uniformly lit pupil, with the exact defocus phase.
    """
    k = 2 * math.pi / wavelength
    phase_range = k * na * (radii.max() + abs(depths).max())
    nodes, weights = roots_legendre(64 + math.ceil(phase_range))
    rho = (nodes + 1) / 2
    defocus = np.exp(1j * k * np.outer(depths, np.sqrt(index**2 - (na * rho) ** 2)))
    return abs((defocus * rho * weights) @ j0(k * na * np.outer(rho, radii))) ** 2


def widefield(na: float, wavelength: float, index: float, voxel: tuple[float, float, float]) -> Array:
    """Planes one step apart, each averaged over the camera's pixels. `voxel` is (z, y, x)."""
    _check_optics(na, wavelength, index, voxel)
    depth = LOBES * wavelength / (index - math.sqrt(index**2 - na**2))
    reach = LOBES * 0.61 * wavelength / na + depth * na / index  # with room for the cone of defocused light
    halves = [math.ceil(length / size) for length, size in zip((depth, reach, reach), voxel, strict=True)]
    check_psf_shape([2 * half + 1 for half in halves])
    z, y, x = (np.arange(-half, half + 1) * size for half, size in zip(halves, voxel, strict=True))

    nyquist = wavelength / (4 * na)
    spacing = nyquist / 16
    radii = np.arange(0, math.hypot(y[-1] + voxel[1], x[-1] + voxel[2]), spacing)
    radii = radii[radii < 2 * reach]
    profiles = intensity(z[halves[0] :], radii, na, wavelength, index)
    planes = np.zeros((len(profiles), len(y), len(x)))
    for down, right in product(*(_subpixels(size, nyquist) for size in voxel[1:])):
        distance = np.hypot(y[:, None] + down, x + right)
        planes += [np.interp(distance, radii, profile, right=0) for profile in profiles]
    kernel = np.concatenate([planes[:0:-1], planes])
    return kernel / kernel.sum()


def _subpixels(size: float, nyquist: float) -> Array:
    """Offsets within a pixel, close enough together to miss none of the light."""
    count = math.ceil(size / nyquist)
    return ((np.arange(count) + 0.5) / count - 0.5) * size


def _check_optics(na: float, wavelength: float, index: float, voxel: tuple[float, float, float]) -> None:
    if not 1 <= index <= 2:
        raise UsageError(f"the refractive index must be 1 (air) to 2, not {index:g}")
    if not 0.01 <= na < index:
        raise UsageError(f"na must be at least 0.01 and below the refractive index ({index:g}), not {na:g}")
    if not 100 <= wavelength <= 20_000:
        raise UsageError(f"the wavelength must be 100 to 20000 nanometres, not {wavelength:g}")
    if min(voxel) < 5:
        raise UsageError(f"pixel and step are in nanometres, so {min(voxel):g} is too small (0.1 µm is 100)")
    if max(voxel[1:]) > 16 * wavelength / na or voxel[0] > 1e6:
        raise UsageError("the voxel is far larger than the blur: check that pixel and step are in nanometres")
