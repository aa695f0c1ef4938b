"""Sensors' patterns, faint shots, turbulent air and a finer grid."""

import numpy as np
import pytest
from bursts import PHOTO, SEEING, STREAKS, burst, errors, merged, shoot, sky
from photographs import rms
from scipy import ndimage, signal

import vbdeblur
from vbdeblur.bench import seeing
from vbdeblur.blind.kernels import spread
from vbdeblur.blind.limb import limb_width
from vbdeblur.combine.halo import find_halo
from vbdeblur.operators.kernels import same_size

SOFT = vbdeblur.psf("gauss:1.5")


def test_a_still_cameras_columns_and_hot_pixels_do_not_add_up():
    rng = np.random.default_rng(0)
    pattern = rng.normal(0, 2, 129) + 15 * (rng.random((129, 129)) < 0.003)  # too faint to show in one shot
    stars = sky(30)
    found = errors(merged([shoot(stars, SOFT, noise=5, seed=n) + pattern for n in range(10)], [SOFT]), stars)
    assert rms(found) < 1.35 and np.count_nonzero(abs(found) > 5) < 35  # with the pattern left in, 1.65 and 69


def test_hot_pixels_do_not_steer_the_registration():
    hot, scene = 150 * (np.random.default_rng(0).random((129, 129)) < 0.01), 0.15 * PHOTO
    assert rms(errors(merged([shot + hot for shot in burst(scene, STREAKS)], STREAKS), scene)) < 1.15


def test_shots_too_faint_to_match_in_pairs_are_aligned():
    rng, stars = np.random.default_rng(0), (sky(200) - 100) / 70
    moves = rng.uniform(-8, 8, (10, 2)) * (np.arange(10) > 0)[:, None]
    found = merged([shoot(stars, SOFT, move, noise=12, seed=n) for n, move in enumerate(moves)], [SOFT])
    truth = shoot(stars, SOFT) - shoot(stars, SOFT).mean()
    assert np.vdot(found.image.pixels[...], truth) > 0.75 * np.vdot(truth, truth)


def test_local_motion_is_followed():
    rng, sharp = np.random.default_rng(0), shoot(PHOTO, SOFT)
    flows = ndimage.gaussian_filter(rng.normal(size=(4, 2, 129, 129)), 20, axes=(2, 3), mode="wrap")
    flows *= np.arange(4).clip(0, 1)[:, None, None, None] / flows.std()
    shots = [ndimage.map_coordinates(sharp, np.indices(sharp.shape) + flow, mode="mirror") for flow in flows]
    found = merged(list(shots + rng.normal(0, 2, (4, 129, 129))), [SOFT])
    assert rms(found.image.pixels[...], sharp) < 1.5 < 3 < rms(np.mean(shots, 0), sharp)


@pytest.mark.parametrize("keep", ["25%", None])
def test_the_sharpest_shots_are_kept(keep):
    widths = [1.5 if n % 4 == 1 else 5 for n in range(16)]
    shots = [shoot(PHOTO, vbdeblur.psf(f"gauss:{s}"), noise=2, seed=n) for n, s in enumerate(widths)]
    found = merged(shots, [SOFT], keep)
    assert found.used == 4 or (keep is None and found.used < 8)
    assert rms(found.image.pixels[...], shoot(PHOTO, SOFT)) < 0.4 * rms(shots[0], shots[1])


def test_a_level_of_saturation_is_taken_from_the_shorter_exposure():
    shots = [np.minimum(gain * shot, 250.5) for gain, shot in zip((1, 2.2), burst(PHOTO, SEEING[:2]), strict=True)]
    shots[1] *= np.where(shots[1] > 250, np.random.default_rng(0).uniform(1, 1.1, shots[1].shape), 1)
    assert rms(errors(merged(shots, SEEING[:2], saturation=250), PHOTO)) < 1.3


def test_a_star_that_every_shot_clipped_is_still_sharpened():
    stars = sky(10)
    stars[150, 150] = 2e5
    shots = [(shot / 5).round().clip(0, 255).astype(np.uint8) for shot in burst(stars, [SOFT] * 3, noise=20)]
    result, around = vbdeblur.restore(shots, SOFT, combine=True), np.s_[54:75, 54:75]
    assert np.count_nonzero(result.mean[around] >= 255) < np.count_nonzero(shots[0][around] == 255) / 2


def test_shifted_shots_hold_detail_finer_than_their_pixels():
    rng, scene = np.random.default_rng(0), PHOTO[100:228, 200:328]
    moves, soft = rng.uniform(-4, 4, (8, 2)) * (np.arange(8) > 0)[:, None], ndimage.gaussian_filter(scene, 1)
    shots = [ndimage.shift(soft, move - 0.5, mode="mirror")[::2, ::2] + rng.normal(0, 1, (64, 64)) for move in moves]
    fine = vbdeblur.restore(shots, "gauss:0.5", combine=True, scale=2)
    coarse = ndimage.zoom(vbdeblur.restore(shots, "gauss:0.5", combine=True).mean, 2, mode="mirror", grid_mode=True)
    inner = np.s_[8:-8, 8:-8]
    assert rms(fine.mean[inner], scene[inner]) < 0.7 * rms(coarse[inner], scene[inner])
    assert 0.88 < np.mean(((fine.mean - scene) ** 2 < 1.96**2 * fine.variance)[inner]) < 0.995


def test_the_airs_halo_is_measured_beside_a_limb_and_nowhere_else():
    halo = np.tensordot([0.6, 0.4], same_size([np.ones((1, 1)), vbdeblur.psf("gauss:6")]), 1)
    found = find_halo(signal.fftconvolve(seeing.planet(160) - seeing.SKY, halo, "same"))
    assert found.max() == pytest.approx(0.6, abs=0.08)
    assert find_halo(PHOTO[:160, :160]) is None


@pytest.mark.parametrize("width", [1, 2.5])
def test_a_limb_gives_the_blur_despite_its_darkening_and_a_terminator(width):
    gibbous = (seeing.planet(200) - seeing.SKY) * np.linspace(-1.2, 2.5, 200).clip(0, 1)
    noise = np.random.default_rng(0).normal(0, 2, gibbous.shape)
    assert limb_width(ndimage.gaussian_filter(gibbous, width) + noise) == pytest.approx(width, rel=0.1)
    assert limb_width(ndimage.gaussian_filter(PHOTO, width)) is None


def test_only_unlike_kernels_are_confirmed_by_their_shots():
    assert merged(burst(PHOTO, STREAKS), STREAKS).psf.is_confirmed
    assert not merged(burst(PHOTO, SEEING), SEEING).psf.is_confirmed


def test_shots_that_differ_in_focus_do_not_reveal_the_blur_that_they_share():
    kernels = [vbdeblur.psf(f"gauss:{width}") for width in (1.4, 2.6, 2, 3)]
    shots = burst(PHOTO, kernels, noise=1.5)
    found = merged(shots, "auto").psf
    assert not found.is_confirmed and found.kernel.max() == pytest.approx(merged(shots, kernels).psf.kernel.max(), 0.1)


def test_a_video_through_turbulent_air_beats_a_tuned_stack():
    scene = seeing.planet(160)
    frames = np.array(list(seeing.video(scene, 30, turbulence=2.5)))
    result = vbdeblur.restore(frames, "auto", combine=True)
    assert seeing.psnr(result.mean, scene) > seeing.psnr(seeing.plain_stack(frames, scene), scene) + 1


def test_a_limb_s_width_errs_on_the_narrow_side():
    rng, planet = np.random.default_rng(0), ndimage.gaussian_filter(seeing.planet(160), 1.7)
    found = merged([planet + rng.normal(0, 3, planet.shape) for _ in range(4)], "auto")
    assert 0.85 < spread(found.psf.kernel) / 1.7 < 0.96
