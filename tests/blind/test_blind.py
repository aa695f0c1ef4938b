"""Estimating a PSF, against kernels that are known."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage, signal
from skimage import data

import vbdeblur
from training.cameras import shake
from vbdeblur.bench import seeing
from vbdeblur.blind import estimate_psf, kernels
from vbdeblur.blind.estimate import _from_limb
from vbdeblur.blind.marginal import likeliest
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.blind.stars import _is_too_wide, psf_of_stars
from vbdeblur.blind.survey import Survey
from vbdeblur.blind.trial import sharpest_size
from vbdeblur.core.threads import using_cores
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.model.source import ArraySource
from vbdeblur.optics import families
from vbdeblur.optics.simulate import observe

CAMERA = 20 + 0.8 * data.camera()
SCENE = CAMERA[70:270, 160:360]
SHAKE = shake(np.random.default_rng(3), 8)


def photograph(kernel, scene=SCENE):
    return observe(scene, kernel, 1.0, np.random.default_rng(0)).round().clip(0, 255).astype(np.uint8)


def estimate(image, spec="auto", progress=None, cores=1):
    with using_cores(cores):
        return estimate_psf(ArraySource(image.reshape(-1, *image.shape[-2:])), spec, progress)


def pyramid(kernel, scene=SCENE):
    return Pyramid(ArraySource(photograph(kernel, scene)[None]))


def likeness(first, second):
    """The correlation at the best shift, of kernels softened so that a fraction of a pixel matters little."""
    first, second = (ndimage.gaussian_filter(np.pad(kernel, 3), 0.8) for kernel in (first, second))
    return signal.correlate(first, second).max() / np.linalg.norm(first) / np.linalg.norm(second)


def numbers(found, family):
    name, _, text = found.spec.partition(":")
    assert name == family
    return [float(word) for word in text.split(",")]


def star_field(kernel, count=30):
    rng = np.random.default_rng(1)
    sky = np.zeros((180, 180))
    sky[*rng.integers(180, size=(2, count))] = 3e4 * rng.lognormal(0, 0.7, count)
    counts = rng.poisson(observe(sky, kernel, 0, rng) + 100)
    counts[*rng.integers(len(counts), size=(2, 12))] = 9000  # hot pixels
    return counts.astype(np.uint16)


@cache
def shaken():
    shares = []
    return estimate(photograph(SHAKE), progress=shares.append), shares


@pytest.mark.parametrize(
    ("family", "truth", "error"), [("gauss", [1.8], 0.2), ("disk", [4.3], 0.1), ("motion", [13, 115], 1)]
)
def test_the_right_family_is_chosen_and_its_spec_can_be_pasted(family, truth, error):
    found = estimate(photograph(getattr(families, family)(*truth)))
    assert numbers(found, family) == pytest.approx(truth, abs=error)
    assert np.allclose(vbdeblur.psf(found.spec), found.kernel)


def test_a_named_family_is_kept_to():
    assert estimate(photograph(families.disk(3)), "gauss:auto").spec.startswith("gauss:")


def test_shake_is_found_the_right_way_round_and_at_its_own_size():
    found, _ = shaken()
    assert found.spec is None
    assert likeness(found.kernel, SHAKE) > 0.95 > likeness(found.kernel, SHAKE[::-1, ::-1])
    assert max(found.kernel.shape) <= len(SHAKE) + 8
    assert found.kernel.min() >= 0 and found.kernel.sum() == pytest.approx(1)
    assert ndimage.center_of_mass(found.kernel) == pytest.approx([n // 2 for n in found.kernel.shape], abs=0.5)


def test_the_marginal_likelihood_narrows_a_trail_that_is_too_soft():
    rough = ndimage.gaussian_filter(np.pad(SHAKE, 2), 0.9)
    refined = likeliest(rough, pyramid(SHAKE).crop(1, 200, False))
    before, after = (signal.correlate(k, SHAKE).max() / np.linalg.norm(k) for k in (rough, refined))
    assert before < 0.85 * np.linalg.norm(SHAKE) and after > 0.9 * np.linalg.norm(SHAKE)


@pytest.mark.parametrize("limits", [(1.4, 2.4), (2, 3.6)])
def test_trial_restorations_find_a_gaussians_width(limits):
    assert sharpest_size(pyramid(families.gauss(2.2)), False, families.gauss, *limits) == pytest.approx(2.2, abs=0.2)


def test_a_planets_limb_gives_a_round_blur_and_no_other():
    soft, moved = (pyramid(kernel, seeing.planet(200)) for kernel in (families.gauss(1.5), families.motion(11, 40)))
    assert numbers(_from_limb(soft, Survey.of(soft), False), "gauss") == pytest.approx([1.5], abs=0.1)
    assert _from_limb(moved, Survey.of(moved), False) is None


def test_progress_rises_to_one():
    _, shares = shaken()
    assert len(shares) > 4 and shares == sorted(shares) and shares[0] > 0 and shares[-1] == 1


def test_the_estimate_does_not_depend_on_the_cores():
    small = photograph(SHAKE)[:80, 20:100]
    assert np.array_equal(estimate(small, cores=2).kernel, estimate(small).kernel)


def test_a_trail_of_a_fifth_of_the_frame_is_found():
    kernel = shake(np.random.default_rng(5), 22)
    assert likeness(estimate(photograph(kernel, CAMERA[40:290, 130:380])).kernel, kernel) > 0.85


def test_heavy_defocus_is_found_in_a_frame_too_large_to_hold():
    frame = ndimage.zoom(photograph(families.disk(9), CAMERA[:340, :340]), 4, order=1)
    assert numbers(estimate(frame, "disk:auto"), "disk") == pytest.approx([36], abs=1)


@pytest.mark.parametrize("shape", [(32, 32), (33, 190)])
def test_the_smallest_images_are_estimated(shape):
    found = estimate(ndimage.gaussian_filter(CAMERA, 1.5)[130 : 130 + shape[0], 230 : 230 + shape[1]], "gauss:auto")
    assert numbers(found, "gauss") == pytest.approx([1.5], abs=0.4)


def test_the_shake_of_a_page_is_found():
    assert likeness(estimate(photograph(SHAKE, 0.9 * data.page()[:, 140:])).kernel, SHAKE) > 0.9


def test_the_runners_up_are_formulas_that_can_be_pasted():
    rivals = shaken()[0].rivals
    assert any(each.spec.startswith("motion:") for each in rivals)
    assert all(np.array_equal(vbdeblur.psf(each.spec), each.kernel) for each in rivals)


def test_clipped_lights_do_not_mislead():
    lights = np.zeros_like(SCENE)
    lights[[30, 60, 150, 170], [160, 30, 170, 60]] = 1e5
    night = photograph(SHAKE, 0.7 * SCENE + ndimage.convolve(lights, families.disk(2.5)))
    assert (night == 255).mean() > 0.01
    assert likeness(estimate(night).kernel, SHAKE) > 0.9


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image * 1e-20,
        lambda image: image + 1e9,
        lambda image: np.stack([image, image // 2, 255 - image]),
        lambda image: np.where(np.random.default_rng(0).random(image.shape) < 0.03, np.nan, image),
        lambda image: np.where(np.arange(len(image)) < 60, np.nan, image),
        lambda image: np.where(np.arange(image.size).reshape(image.shape) == 999, -1e30, image),
    ],
    ids=["scale", "offset", "colour", "holes", "masked", "wild"],
)
def test_units_colour_and_missing_pixels_change_little(change):
    found = estimate(change(photograph(families.disk(3.5))), "disk:auto")
    assert numbers(found, "disk") == pytest.approx([3.5], abs=0.15)


def test_a_sharp_image_is_left_alone():
    rows, columns = np.indices(SCENE.shape)
    found = estimate(photograph(np.ones((1, 1)), SCENE + 30 * np.sin(rows + 0.6 * columns) * (rows > 100)))
    assert found.kernel.shape == (1, 1) and found.spec == "gauss:0"


@pytest.mark.parametrize("spec", ["auto", "motion:auto"])
def test_a_sharp_regular_pattern_is_not_taken_for_motion(spec):
    assert estimate(photograph(np.ones((1, 1)), 20 + 0.8 * data.checkerboard()), spec).spec == "gauss:0"


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((64, 64), np.uint8),
        np.full((64, 64), np.nan),
        np.random.default_rng(0).normal(100, 3, (96, 96)) + np.arange(96),
        np.kron([[0.0, 1.0]], np.ones((64, 32))),
    ],
    ids=["blank", "missing", "shaded noise", "one edge"],
)
def test_no_psf_is_trusted_without_detail(image):
    found = estimate(image)
    assert found.kernel.shape == (1, 1) and "no detail" in found.notices[0].sentence


def test_round_bodies_are_not_taken_for_points():
    rng, (down, right) = np.random.default_rng(4), np.indices((200, 200))
    middles = 25 + 50 * np.indices((4, 4)).reshape(2, -1).T + rng.uniform(-6, 6, (16, 2))
    bodies = (rng.uniform(300, 900) * (np.hypot(down - y, right - x) < rng.uniform(6, 8)) for y, x in middles)
    counts = rng.poisson(ndimage.gaussian_filter(sum(bodies), 1.3) + 100).astype(np.uint16)
    assert psf_of_stars(ArraySource(counts[None]), 49) is None
    assert psf_of_stars(ArraySource(star_field(families.disk(7), 8)[None]), 45) is not None


def test_spots_wider_than_the_frames_detail_are_not_its_psf():
    frame = pyramid(families.gauss(1.1)).source
    assert _is_too_wide(families.gauss(3), frame) and not _is_too_wide(families.gauss(1.1), frame)


def test_a_family_is_fitted_to_stars():
    assert numbers(estimate(star_field(families.gauss(1.8)), "gauss:auto"), "gauss") == pytest.approx([1.8], abs=0.15)


def test_thinning_narrows_a_soft_trail_and_spares_a_thin_one():
    thin = np.pad(families.motion(12, 30), 4)
    soft = ndimage.gaussian_filter(thin, 1)
    assert kernels.thin(soft).max() > 1.2 * soft.max() and likeness(kernels.thin(thin), thin) > 0.995


@pytest.mark.parametrize(
    ("shape", "spec", "error", "words"),
    [
        ((1, 20, 64), "auto", DeblurError, "too small"),
        ((1, 40, 40, 40), "auto", DeblurError, "2-D"),
        ((1, 64, 64), "box:auto", UsageError, "choose from"),
    ],
)
def test_what_cannot_be_estimated_is_refused(shape, spec, error, words):
    with pytest.raises(error, match=words):
        estimate_psf(ArraySource(np.zeros(shape)), spec)


def night(kernel, lamps=14):
    """A dim scene with small lamps, of which a few clip."""
    rng, scene = np.random.default_rng(2), 0.5 * CAMERA[40:300, 140:400]
    places = 30 + 50 * np.array(np.unravel_index(rng.permutation(25)[:lamps], (5, 5)))
    scene[*places] = np.geomspace(2500, 25_000, lamps)
    return photograph(kernel, scene)


def test_lamps_draw_the_shake_at_night():
    assert likeness(estimate(night(SHAKE)).kernel, SHAKE) > 0.9


def test_a_few_soft_cells_do_not_overrule_the_spectrum(monkeypatch):
    monkeypatch.setattr(Survey, "softness", 1.8)
    monkeypatch.setattr(Survey, "is_uneven", False)
    monkeypatch.setattr(Survey, "root", np.eye(2))
    sharp = data.camera()[::3, ::3]
    assert estimate_psf(ArraySource(sharp[None]), "auto").spec == "gauss:0"
