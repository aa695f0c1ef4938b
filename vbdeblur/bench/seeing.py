"""A planet's video through a telescope and turbulent air, and what a plain stacker makes of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
from scipy import fft, ndimage

from vbdeblur.core.arrays import Array

WHITE, SKY = 255.0, 8.0
PHOTONS, READ_NOISE = 1.0, 1.5  # in each count; counts
SAMPLING = 2.5  # pixels in λ / D
TURBULENCE, FICKLENESS = 4.0, 0.25  # the median D / r₀, and the deviation of its logarithm
TILT = 0.43  # its deviation along an axis, over (D / r₀)^(5/6) λ / D
LOCAL, PATCH = 0.2, 25.0  # the share of its variance that varies across the frame; and in pixels, how smoothly
DRIFT = 8.0  # pixels, of the mount over the whole video
PUPIL, SCREEN = 80, 256  # samples along a side, of the pupil's grid and of a phase screen


def planet(side: int, seed: int = 0) -> Array:
    """Belts, storms, a darkened limb and a moon."""
    rng = np.random.default_rng(seed)
    down, right = (np.indices((2 * side, 2 * side)) - side + 0.5) / (0.72 * side)
    radius = np.hypot(down / 0.94, right)

    def clouds(width: float, stretch: float) -> Array:
        noise = ndimage.gaussian_filter(rng.normal(size=radius.shape), (width, stretch * width), mode="wrap")
        return noise / noise.std()

    latitude = down + 0.012 * clouds(side / 40, 1.5) + 0.005 * clouds(side / 110, 1.5)
    belts = np.interp(latitude, np.sort(rng.uniform(-1, 1, 40)), rng.uniform(0.55, 1, 40))
    storms = 0.12 * np.tanh(4 * (clouds(side / 70, 2) - 1.8)).clip(-0.99) + 0.03 * clouds(side / 200, 2)
    disc = (radius < 1) * (1 - 0.95 * radius.clip(0, 1) ** 2) ** 0.25 * (belts + storms + 0.12)
    moon = 0.7 * (np.hypot(down + 0.3, right - 1.18) < 0.03)
    return SKY + 170 * (disc + moon).reshape(side, 2, side, 2).mean((1, 3))


def video(scene: Array, count: int, seed: int = 0, turbulence: float = TURBULENCE) -> Iterator[Array]:
    """8-bit frames. Each has a speckle pattern from a Kolmogorov phase screen, and tilts that vary across it."""
    rng, spectrum = np.random.default_rng(seed), fft.rfft2(scene.astype(np.float32))
    places, frequencies = np.indices((PUPIL, PUPIL)) - PUPIL // 2, fft.fftfreq(SCREEN)
    aperture, cells = np.hypot(*places) < PUPIL / SAMPLING / 2, [n // 4 + 1 for n in scene.shape]
    amplitude = np.sqrt(0.023 * (np.hypot(*np.ix_(frequencies, frequencies)) + 1e-9) ** (-11 / 3)) / SCREEN
    amplitude[0, 0] = 0
    tilts = np.linalg.pinv(places[:, aperture].T)
    for number in range(count):
        r0 = PUPIL / SAMPLING / turbulence / np.exp(FICKLENESS * rng.normal())
        tilt = TILT * SAMPLING * (PUPIL / SAMPLING / r0) ** (5 / 6)
        noise = rng.standard_normal((SCREEN, 2 * SCREEN), np.float32).view(np.complex64)
        phase = fft.fft2(amplitude.astype(np.float32) * noise).real[:PUPIL, :PUPIL] * r0 ** (-5 / 6)
        phase -= np.tensordot(tilts @ (phase[aperture] - phase[aperture].mean()), places, 1)
        speckles, kernel = abs(fft.fft2(aperture * np.exp(1j * phase))) ** 2, np.zeros(scene.shape, np.float32)
        kernel[*places] = speckles[*places] / speckles.sum()
        ripples = ndimage.gaussian_filter(rng.normal(size=(2, *cells)), PATCH / 4, mode="wrap", axes=(1, 2))
        moves = (
            (tilt * LOCAL**0.5 * ripples / ripples.std()).repeat(4, 1).repeat(4, 2)[:, : len(scene), : scene.shape[1]]
        )
        shift = rng.normal(0, tilt * (1 - LOCAL) ** 0.5, 2) + DRIFT * number / count
        points = np.indices(scene.shape) + ndimage.uniform_filter(moves, 4, axes=(1, 2)) + shift[:, None, None]
        light = ndimage.map_coordinates(fft.irfft2(spectrum * fft.rfft2(kernel), scene.shape), points, mode="nearest")
        counts = rng.poisson(PHOTONS * light.clip(0)) / PHOTONS + rng.normal(0, READ_NOISE, scene.shape)
        yield counts.round().clip(0, WHITE).astype(np.uint8)


def psnr(image: Array, scene: Array) -> float:
    """At the best shift, since the air moves the first frame too."""
    error = _aligned(image.astype(float), scene) - scene
    return float(10 * np.log10(WHITE**2 / np.mean(error[16:-16, 16:-16] ** 2)))


def plain_stack(frames: Iterable[Array], scene: Array, share: float = 0.1) -> Array:
    """The mean of the sharpest frames, aligned, under the Wiener filter that comes nearest to the `scene`."""
    ranked = sorted(frames, key=lambda frame: -np.var(ndimage.gaussian_laplace(frame.astype(np.float32), 2)))
    mean = np.mean([_aligned(frame.astype(float), scene) for frame in ranked[: max(1, round(share * len(ranked)))]], 0)
    spectrum, wanted = fft.rfft2(mean), fft.rfft2(scene)
    squared = np.add.outer(*(np.minimum(np.arange(n), n - np.arange(n)) ** 2.0 for n in scene.shape))
    laplacian = np.add.outer(fft.fftfreq(len(scene)) ** 2, fft.rfftfreq(scene.shape[1]) ** 2)

    def filtered() -> Iterator[Array]:
        """Under Moffat profiles, of which the last is nearly a Gaussian."""
        for fwhm, beta in product(np.geomspace(1.5, 12, 22), (1.2, 1.35, 1.5, 1.75, 2, 3, 50)):
            kernel = (1 + squared * (2 ** (1 / beta) - 1) * (2 / fwhm) ** 2) ** -beta
            transfer = fft.rfft2(kernel / kernel.sum()).real
            yield from (
                spectrum * transfer / (transfer**2 + weight * laplacian) for weight in np.geomspace(1e-3, 3, 12)
            )

    return fft.irfft2(min(filtered(), key=lambda found: np.linalg.norm(found - wanted)), scene.shape)


def _aligned(image: Array, onto: Array) -> Array:
    from skimage.registration import phase_cross_correlation

    shift = phase_cross_correlation(onto, image, upsample_factor=20, normalization=None)[0]
    return fft.ifft2(ndimage.fourier_shift(fft.fft2(image), shift)).real
