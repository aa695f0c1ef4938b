"""PSFs from recorded beads, one or many, against the PSF that made the recording."""

import numpy as np
import pytest
from scipy import ndimage, signal

from vbdeblur.blind.beads import psf_of_stack
from vbdeblur.errors import UsageError
from vbdeblur.files.psf import Setting, load_psf, load_psfs, psf
from vbdeblur.model.source import ArraySource

OPTICS = "na=1.0,wavelength=520,index=1.33,pixel=110,step=350"
TRUE = {
    "plane": np.pad(psf("gauss:1.6"), 4)[None],
    "volume": ndimage.gaussian_filter(np.pad(np.ones((1, 1, 1)), 10), (2.2, 1.4, 1.4)),
    "widefield": load_psfs([f"widefield:{OPTICS}"], Setting("ZYX", (11, 72, 72)))[0].kernel,
    "confocal": load_psfs([f"confocal:{OPTICS},excitation=488,pinhole=1"], Setting("ZYX", (11, 72, 72)))[0].kernel,
}
DRIFTS = {
    "along the axis": lambda z, y, x: 10 * z,
    "bleaching": lambda z, y, x: 8 * np.exp(-2 * z - 2),
    "flicker": lambda z, y, x: 3 * np.sin(40 * z),
    "across": lambda z, y, x: 20 * x - 8 * y,
    "vignetting": lambda z, y, x: -15 * ((x - 0.2) ** 2 + y**2),
}


def recording(kind, peak, side=1, background=100.0, drift=None, seed=0):
    """A square of `side` × `side` beads, off their grid unless there is one."""
    true, rng = TRUE[kind], np.random.default_rng(seed)
    scene = np.zeros((len(true), *[65 if side == 1 else 36 * side] * 2))
    for cell in np.ndindex(side, side):
        place = (32, 32) if side == 1 else 18 + 36 * np.array(cell) + rng.integers(-7, 8, 2)
        scene[len(scene) // 2, *place] = peak / true.max()
    values = rng.poisson(background + signal.fftconvolve(scene, true, "same").clip(0)).astype(float)
    if drift:
        values += DRIFTS[drift](*np.ix_(*(np.linspace(-1, 1, n) for n in values.shape)))
    return values.squeeze()


def errors(kernel, kind):
    """The correlation with the true PSF, and the ratio of their norms, which light that is false lowers."""
    true, kernel = TRUE[kind], kernel.reshape(-1, *kernel.shape[-2:])
    shape = np.maximum(true.shape, kernel.shape)
    true, kernel = (np.pad(k, [[gap // 2] * 2 for gap in shape - k.shape]).ravel() for k in (true, kernel))
    return true @ kernel / np.linalg.norm(true) / np.linalg.norm(kernel), np.linalg.norm(kernel) / np.linalg.norm(true)


def assert_close(kernel, kind, correlation=0.99, narrower=1.15):
    found, ratio = errors(kernel, kind)
    assert found > correlation and 0.93 < ratio < narrower


@pytest.mark.parametrize(("kind", "peak"), [("plane", 80), ("volume", 25), ("confocal", 80)])
def test_dim_beads_are_found_and_averaged(kind, peak):
    found = load_psf(recording(kind, peak, 3))
    assert "9 of the 9" in found.notices[0].sentence
    assert_close(found.kernel, kind, 0.94, 1.6)


@pytest.mark.parametrize("kind", TRUE)
@pytest.mark.parametrize(("peak", "side", "background"), [(0, 1, 100), (15, 1, 100), (5, 2, 100), (1, 2, 0.1)])
def test_beads_lost_in_the_noise_are_refused(kind, peak, side, background):
    with pytest.raises(UsageError, match="too dim"):
        psf(recording(kind, peak, side, background, "across" if background > 1 else None))


@pytest.mark.parametrize("drift", DRIFTS)
@pytest.mark.parametrize(
    ("kind", "side"), [("plane", 1), ("plane", 2), ("volume", 1), ("confocal", 1), ("confocal", 2)]
)
def test_a_drifting_offset_adds_no_light(kind, side, drift):
    assert_close(psf(recording(kind, 3000, side, drift=drift)), kind, narrower=1.2)


@pytest.mark.parametrize(("side", "drift"), [(1, "along the axis"), (1, "across"), (3, "bleaching"), (3, "vignetting")])
def test_a_widefield_bead_keeps_its_defocused_light(side, drift):
    kernel = psf(recording("widefield", 3e4, side, drift=drift))
    light = kernel.sum((1, 2))
    assert light[[0, -1]].min() > 0.6 * light.max()
    assert_close(kernel, "widefield", narrower=1.25)


@pytest.mark.parametrize(("kind", "side"), [("plane", 1), ("volume", 1), ("confocal", 2)])
def test_stray_photons_on_a_black_ground_are_background(kind, side):
    assert_close(psf(recording(kind, 400, side, 0.05)), kind, narrower=1.25)


@pytest.mark.parametrize("kind", ["plane", "volume"])
@pytest.mark.parametrize("side", [1, 2])
def test_hot_and_dead_pixels_are_not_beads(kind, side):
    values = recording(kind, 600, side, 1000)
    clean = errors(psf(values), kind)
    values[..., [0, 5, 27, 50, 60], [1, 60, 35, 9, 40]] += [6e4, 900, 3000, -1000, 2e4]
    assert errors(psf(values), kind) == pytest.approx(clean, rel=0.02)


def test_noise_that_was_smeared_is_not_light():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(65, 65)), 0.8)
    assert_close(psf(recording("plane", 3000) + 20 * noise / noise.std()), "plane")


def test_a_bead_is_used_without_a_neighbour_on_the_edge():
    values = recording("plane", 3000)
    found = load_psf(values + np.pad(values[31:, :-9], [(0, 31), (9, 0)], constant_values=100))
    assert "1 of the 2" in found.notices[0].sentence
    assert_close(found.kernel, "plane")


def test_saturated_beads_are_refused():
    with pytest.raises(UsageError, match="unsaturated"):
        psf(recording("plane", 9000, 2).clip(0, 4095))


def test_a_recorded_trail_with_pauses_is_one_psf():
    trail = np.zeros((65, 65))
    trail[32, 12:53], trail[32, [12, 32, 52]] = 1, 12
    trail = ndimage.gaussian_filter(trail, 1)
    kernel = psf(np.random.default_rng(0).poisson(100 + 5000 * trail))
    assert kernel.max() == pytest.approx(trail.max() / trail.sum(), rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_pupils_computed_psf_is_not_taken_for_a_recording(seed):
    """Its wings are aliased into a rough floor, and under strong aberration it is speckle."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((64, 64)) / 16 - 2
    phase = rng.normal() * x * (x**2 + y**2) + rng.normal() * (x - y) ** 2 + (seed == 0) * rng.uniform(0, 7, x.shape)
    kernel = np.fft.fftshift(abs(np.fft.fft2((np.hypot(x, y) < 1) * np.exp(1j * phase))) ** 2)
    assert np.allclose(psf(kernel), kernel / kernel.sum())


def test_a_stack_is_its_own_psf_only_if_it_is_beads():
    rng, beads = np.random.default_rng(0), recording("volume", 300, 3)
    assert_close(psf_of_stack(ArraySource(beads[None])).kernel, "volume")
    filaments = ndimage.gaussian_filter(
        1.0 * (abs(ndimage.gaussian_filter(rng.normal(size=beads.shape), 4)) < 2e-3), 1.4
    )
    balls = ndimage.gaussian_filter(1.0 * (ndimage.distance_transform_edt(recording("volume", 1e6, 3) < 9e5) < 6), 1)
    for other in (beads + 500 * filaments, rng.poisson(100 + 2000 * balls), recording("volume", 0, 3)):
        assert psf_of_stack(ArraySource(other[None])) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_recordings_scale_does_not_matter(scale):
    values = recording("plane", 400, 2, 0.05)
    assert psf(values * scale) == pytest.approx(psf(values), abs=1e-5)
