"""The 3-D PSFs of fluorescence microscopes. Lengths are nanometres.

The field is Richards and Wolf's vector integral for an aplanatic objective and unpolarised light. A specimen whose
index is not the immersion's adds the path difference of Gibson and Lanni, and Fresnel's losses at the coverslip.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.errors import UsageError
from vbdeblur.optics.limits import MAX_PSF_VALUES, MAX_PSF_WIDTH, check_psf_shape

Voxel = tuple[float, float, float]  # z, y, x
LOBES = 8  # of the pattern, along the axis and across it, where no stack says how far to reach
CONE = 0.9  # of the aperture: the steeper rays are so spread out that they add only an even glow
ACROSS_STACK = 2 / 3  # likewise: light that has spread further across the frame is background
MOST_ABERRATION = 4e4  # depth times the difference between the indices
MOST_TERMS = 10**8  # of the integral, over all radii
INFRARED = 600  # no two-photon laser is shorter, whereas the dyes' own excitation peaks are
THICKEST = 1e5  # of a light sheet
SAMPLES = 8  # samples of a radial profile in each Nyquist distance


@dataclass(frozen=True)
class Objective:
    na: float
    index: float  # of the immersion
    sample: float  # the specimen's index
    depth: float  # of the point, below the coverslip

    def __post_init__(self) -> None:
        for name, index in (("the refractive index", self.index), ("the sample's refractive index", self.sample)):
            if not 1 <= index <= 2:
                raise UsageError(f"{name} must be 1 (air) to 2, not {index:g}")
        if not 0.01 <= self.na < self.index:
            raise UsageError(
                f"na must be at least 0.01 and below the refractive index ({self.index:g}), not {self.na:g}"
            )
        if self.depth > 5e6 or self.depth * abs(self.index - self.sample) > MOST_ABERRATION:
            raise UsageError(f"depth is in micrometres, so {self.depth / 1e3:g} is too deep to focus at")

    @property
    def aperture(self) -> float:
        """No ray leaves the specimen past the critical angle."""
        return min(self.na, self.sample)

    def lobe(self, wavelength: float) -> float:
        """From the focus to the first zero along the axis."""
        return wavelength / (self.index - math.sqrt(self.index**2 - self.aperture**2))

    def airy(self, wavelength: float) -> float:
        """The radius of the first dark ring."""
        return 0.61 * wavelength / self.na

    def intensity(self, heights: Array, radii: Array, wavelength: float) -> Array:
        """|I₀|² + 2 |I₁|² + |I₂|², as heights × radii. A height is the stage's, counted from the coverslip's focus."""
        k = 2 * math.pi / wavelength
        steepest = math.asin(self.aperture / self.sample)  # in the specimen, where the integrand is smooth to the end
        swing = abs(np.diff(self._rays(heights[[0, -1]], np.linspace(0, steepest, 65))[-1])).sum(1).max()
        count = 64 + math.ceil(0.6 * k * (self.aperture * radii.max() + 2 * swing))
        if count * max(count, len(radii)) > MOST_TERMS:
            raise UsageError("it spans too many wavelengths to compute: check that pixel and step are in nanometres")
        nodes, weights = special.roots_legendre(count)
        sine, cosine, outside, path = self._rays(heights, (nodes + 1) / 2 * steepest)
        s = 2 * self.index * outside / (self.index * outside + self.sample * cosine)
        p = 2 * self.index * outside / (self.sample * outside + self.index * cosine)
        waves = (np.exp(1j * k * path) * weights * sine * cosine / np.sqrt(outside)).astype(np.complex64)
        v = k * self.sample * np.outer(sine, radii)
        j0, j1 = special.j0(v), special.j1(v)
        j2 = np.divide(2 * j1, v, out=np.ones_like(v), where=v > 0) - j0
        fields = ((s + p * cosine, j0), (math.sqrt(2) * p * sine, j1), (s - p * cosine, j2))
        return np.asarray(sum(abs(waves @ (size[:, None] * j).astype(np.float32)) ** 2 for size, j in fields))

    def _rays(self, heights: Array, angles: Array) -> tuple[Array, Array, Array, Array]:
        """Their sines and cosines in the specimen, their cosines in the immersion, and their paths at each height."""
        sine, cosine = np.sin(angles), np.cos(angles)
        outside = np.sqrt(1 - (self.sample / self.index * sine) ** 2)
        return sine, cosine, outside, self.depth * self.sample * cosine - np.outer(heights, self.index * outside)

    def focus(self, wavelength: float) -> float:
        """The height at which the point is brightest."""
        if self.sample == self.index or not self.depth:
            return self.depth
        paraxial = self.depth * self.index / self.sample
        span = 2 * abs(paraxial - self.depth) + self.lobe(wavelength)
        heights = np.linspace(paraxial - span, paraxial + span, 64 + math.ceil(40 * span / self.lobe(wavelength)))
        return float(heights[self.intensity(heights, np.zeros(1), wavelength).argmax()])


def widefield(objective: Objective, wavelength: float, voxel: Voxel, stack: Shape | None = None) -> Array:
    """Every plane holds as much light as the focus, so the kernel reaches across the whole `stack`."""
    _check_sampling(objective, wavelength, voxel)
    heights, halves = _cone(objective, wavelength, voxel, stack)
    radii = _radii(objective, wavelength, voxel, halves)
    return _on_pixels(objective.intensity(heights, radii, wavelength), radii, voxel, halves)


def light_sheet(
    objective: Objective, wavelength: float, thickness: float, voxel: Voxel, stack: Shape | None = None
) -> Array:
    """The widefield PSF, times a Gaussian sheet in the focal plane whose full width at half maximum is `thickness`."""
    _check_sampling(objective, wavelength, voxel)
    if not 100 <= thickness <= THICKEST:
        raise UsageError(f"thickness is in micrometres, and must be 0.1 to 100, not {thickness / 1e3:g}")
    heights, halves = _cone(objective, wavelength, voxel, stack, 1.5 * thickness)  # where the sheet is 2⁻⁹ as bright
    radii = _radii(objective, wavelength, voxel, halves)
    sheet = 0.5 ** (2 * (heights - heights.mean()) / thickness) ** 2
    return _on_pixels(objective.intensity(heights, radii, wavelength) * sheet[:, None], radii, voxel, halves)


def two_photon(objective: Objective, excitation: float, voxel: Voxel, stack: Shape | None = None) -> Array:
    """The square of the focused laser. All the emitted light is collected, so its wavelength doesn't matter."""
    _check_sampling(objective, excitation, voxel)
    if excitation < INFRARED:
        raise UsageError(f"excitation is the infrared laser's wavelength, such as 920, so {excitation:g} is too short")
    heights, halves = _spot(objective, excitation, 0, voxel, stack)
    radii = _radii(objective, excitation / 2, voxel, halves)
    return _on_pixels(objective.intensity(heights, radii, excitation) ** 2, radii, voxel, halves)


def confocal(
    objective: Objective, wavelength: float, excitation: float, pinhole: float, voxel: Voxel, stack: Shape | None = None
) -> Array:
    """The focused laser, times the share of the emitted light that passes a `pinhole` of that many Airy units."""
    opening = _opening(objective, wavelength, excitation, pinhole, voxel)
    heights, halves = _spot(objective, wavelength, pinhole, voxel, stack)
    radii = _radii(objective, min(wavelength, excitation), voxel, halves)
    wider = np.arange(0, radii[-1] + opening + 2 * radii[1], radii[1])
    detected = objective.intensity(heights, wider, wavelength) @ _through_pinhole(wider, radii, opening)
    return _on_pixels(objective.intensity(heights, radii, excitation) * detected, radii, voxel, halves)


def spinning_disk(
    objective: Objective,
    wavelength: float,
    excitation: float,
    pinhole: float,
    spacing: float,
    voxel: Voxel,
    stack: Shape | None = None,
) -> Array:
    """The point's image on the camera, times the laser's focus convolved with the disk's pinholes.

    They lie on a hexagonal lattice, `spacing` of their diameters apart. The disk turns, so the six nearest are
    taken as a ring, and the rest as an even transmission. That crosstalk brings back a share of the widefield haze.
    """
    opening = _opening(objective, wavelength, excitation, pinhole, voxel)
    if not pinhole or not 1 <= spacing <= 30:
        raise UsageError("the pinhole must be open, and spacing is 1 to 30 of its diameters, such as 5")
    apart = 2 * opening * spacing
    cell = apart * math.sqrt(
        math.sqrt(3) / (2 * math.pi)
    )  # the radius of a circle with one pinhole's share of the disk
    ring, even = 1.5 * opening / apart, (opening / cell) ** 2
    # Going outwards, the transmission falls by so much at each radius.
    falls = [(opening, 1), (apart - opening, -ring), (apart + opening, ring), (math.sqrt(7) * cell, -even)]
    heights, halves = _cone(objective, wavelength, voxel, stack)
    radii = _radii(objective, min(wavelength, excitation), voxel, halves)
    wider = np.arange(0, radii[-1] + 2 * apart + 2 * radii[1], radii[1])
    laser = objective.intensity(heights, wider, excitation)
    # Far from the axis the convolution is smooth, so ever fewer offsets are needed.
    offsets = radii[np.unique(np.geomspace(1, len(radii), 400).round().astype(int) - 1)]
    passed = laser @ sum(fall * _through_pinhole(wider, offsets, radius) for radius, fall in falls)
    passed = (passed + even * math.pi * (laser @ wider).max()).clip(0)
    passed = np.array([np.interp(radii, offsets, plane) for plane in passed])
    return _on_pixels(objective.intensity(heights, radii, wavelength) * passed, radii, voxel, halves)


def _opening(objective: Objective, wavelength: float, excitation: float, pinhole: float, voxel: Voxel) -> float:
    """The pinhole's radius in the specimen."""
    for colour in (wavelength, excitation):
        _check_sampling(objective, colour, voxel)
    if pinhole > 20:
        raise UsageError(f"the pinhole is in Airy units, so {pinhole:g} is too large")
    return pinhole * objective.airy(wavelength)


def _cone(
    objective: Objective, wavelength: float, voxel: Voxel, stack: Shape | None, reach: float | None = None
) -> tuple[Array, list[int]]:
    """The `_extent` of a PSF that holds the defocused light, across the stack or for `reach` along the axis."""
    planes = stack[0] - 1 if stack else math.ceil((reach or LOBES * objective.lobe(wavelength)) / voxel[0])
    planes = min(planes, math.ceil(reach / voxel[0])) if reach else planes
    slope = math.tan(math.asin(CONE * objective.aperture / objective.index))
    return _extent(objective, wavelength, voxel, stack, planes, slope * planes * voxel[0])


def _spot(
    objective: Objective, wavelength: float, pinhole: float, voxel: Voxel, stack: Shape | None
) -> tuple[Array, list[int]]:
    """The `_extent` of a PSF that rejects the defocused light."""
    aberration = objective.depth * abs(objective.index / objective.sample - 1)
    reach = (LOBES + pinhole) / 2 * objective.lobe(wavelength) + aberration
    planes = min(math.ceil(reach / voxel[0]), stack[0] - 1 if stack else math.inf)
    return _extent(objective, wavelength, voxel, stack, int(planes), pinhole * objective.airy(wavelength))


def _through_pinhole(rings: Array, offsets: Array, opening: float) -> Array:
    """Half the length of each ring that falls in a hole of radius `opening`, at each offset from it."""
    r, d = rings[:, None] + 1e-3 * rings[1], offsets + 1e-3 * rings[1]
    arcs = np.arccos(np.clip((r**2 + d**2 - max(opening, 2 * rings[1]) ** 2) / (2 * r * d), -1, 1))
    return arcs * r


def _extent(
    objective: Objective, wavelength: float, voxel: Voxel, stack: Shape | None, planes: int, spread: float
) -> tuple[Array, list[int]]:
    """The planes' heights, and the pixels to each side of the axis, as far as a PSF's limits allow."""
    planes = min(planes, MAX_PSF_WIDTH // 2)
    halves = [math.ceil((spread + LOBES * objective.airy(wavelength)) / size) for size in voxel[1:]]
    if stack:
        widest = (min(MAX_PSF_WIDTH, math.isqrt(MAX_PSF_VALUES // (2 * planes + 1))) - 1) // 2
        halves = [min(half, math.ceil(ACROSS_STACK * n), widest) for half, n in zip(halves, stack[1:], strict=True)]
    check_psf_shape([2 * half + 1 for half in (planes, *halves)])
    return objective.focus(wavelength) + np.arange(-planes, planes + 1) * voxel[0], halves


def _radii(objective: Objective, wavelength: float, voxel: Voxel, halves: list[int]) -> Array:
    furthest = math.hypot(*((half + 1) * size for half, size in zip(halves, voxel[1:], strict=True)))
    return np.arange(0, furthest, wavelength / (4 * objective.na) / SAMPLES)


def _on_pixels(profiles: Array, radii: Array, voxel: Voxel, halves: list[int]) -> Array:
    """Average each radial profile over the pixels. One sparse matrix does that for a quadrant of every plane."""
    from scipy import sparse

    y, x = (np.arange(half + 1) * size for half, size in zip(halves, voxel[1:], strict=True))
    pixels = np.arange(len(y) * len(x))
    counts = [math.ceil(2 * size / (SAMPLES * radii[1])) for size in voxel[1:]]
    offsets = [((np.arange(n) + 0.5) / n - 0.5) * size for n, size in zip(counts, voxel[1:], strict=True)]
    quadrant = np.zeros((len(pixels), len(profiles)), np.float32)
    rings = np.ascontiguousarray(profiles.T, np.float32)
    for down in offsets[0]:
        below, beyond = np.divmod(np.hypot((y + down)[:, None, None], x[:, None] + offsets[1]).ravel() / radii[1], 1)
        places = np.tile(pixels.repeat(counts[1]), 2), np.concatenate([below, below + 1]).astype(int)
        shares = np.concatenate([1 - beyond, beyond], dtype=np.float32)
        quadrant += sparse.csr_array((shares, places), (len(pixels), len(radii))) @ rings
    kernel = np.pad(quadrant.T.reshape(-1, len(y), len(x)), [(0, 0), (halves[0], 0), (halves[1], 0)], "reflect")
    return kernel / np.float32(kernel.sum(dtype=float))


def _check_sampling(objective: Objective, wavelength: float, voxel: Voxel) -> None:
    if not 100 <= wavelength <= 20_000:
        raise UsageError(f"a wavelength must be 100 to 20000 nanometres, not {wavelength:g}")
    if min(voxel) < 5:
        raise UsageError(f"pixel and step are in nanometres, so {min(voxel):g} is too small (0.1 µm is 100)")
    if max(voxel[1:]) > 16 * wavelength / objective.na or voxel[0] > 1e6:
        raise UsageError("the voxel is far larger than the blur: check that pixel and step are in nanometres")
