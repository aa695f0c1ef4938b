"""The equivalent frame must be the scene under its PSF, plus noise of the size that it states."""

import tracemalloc

import numpy as np
import pytest
from bursts import PHOTO, SEEING, STREAKS, burst, errors, merged, shoot, sky
from photographs import eight_bit, rms
from scipy import ndimage

from vbdeblur.combine.inputs import shots_of
from vbdeblur.combine.run import combine
from vbdeblur.combine.shot import Shot
from vbdeblur.core.settings import Settings
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.parts import Image


def is_noise(values, most=6.0):
    return 0.7 < rms(values) < 1.15 and abs(values).max() < most


@pytest.mark.parametrize("kernels", [STREAKS, SEEING])
def test_exposures_and_skies_may_differ(kernels):
    slope = np.linspace(0, 20, 129)
    shots = [
        gain * shot + slope * (gain != 1) for gain, shot in zip((1, 9, 0.2, 3), burst(PHOTO, kernels), strict=True)
    ]
    found = merged(shots, kernels)
    assert is_noise(errors(found, PHOTO)) and not found.psf.notices
    assert np.median(found.image.noise[...]) == pytest.approx(3 / 2, rel=0.2)


def test_pixels_that_few_shots_saw_are_noisier():
    shots = [shoot(PHOTO, SEEING[0], (0, 40 * (i > 0)), 2 * i, noise=3, seed=i) for i in range(4)]
    shots[0][60:70, 80:90] = shots[0][20:30, 10:20] = np.nan
    found = merged(shots, SEEING[:1])
    noise, values = found.image.noise[...], found.image.pixels[...]
    assert np.median(noise[:, :30][np.isfinite(noise[:, :30])]) == pytest.approx(2 * np.median(noise[:, 60:]), rel=0.1)
    assert np.isnan(values[22:28, 12:18]).all() and is_noise(errors(found, PHOTO)[50:80, 70:100])


@pytest.mark.parametrize("culprit", [0, 2])
def test_a_passer_by_leaves_no_ghost(culprit):
    shots = burst(PHOTO, STREAKS)
    shots[culprit][30:90, 40:65] = 240
    assert is_noise(errors(merged(shots, STREAKS), PHOTO))


@pytest.mark.parametrize("count", [2, 4])
def test_a_satellite_and_cosmic_rays_leave_no_trace(count):
    stars, trail = sky(80), ndimage.gaussian_filter(np.eye(129, k=20), 1.5)
    shots = burst(stars, SEEING[:count], 10)
    shots[0] += 4000 * trail
    shots[0][100, 20:23] = shots[1][10, 50:52] = 9000
    assert is_noise(errors(merged(shots, SEEING[:count]), stars)[6:-6, 6:-6])  # the rim was seen by one alone


def test_shaken_stars_are_not_taken_for_intruders():
    stars = sky(20)
    assert is_noise(errors(merged(burst(stars, STREAKS, 10), STREAKS), stars)[10:-10, 10:-10])


def test_what_a_long_exposure_clipped_is_taken_from_a_short_one():
    shots = [eight_bit(gain * shot) for gain, shot in zip((1, 2.5), burst(PHOTO, SEEING[:2]), strict=True)]
    assert np.mean(shots[1] == 255) > 0.15 and rms(errors(merged(shots, SEEING[:2]), PHOTO)) < 1.3


def test_what_every_shot_clipped_stays_white():
    shots = [eight_bit(shot) for shot in burst(2 * PHOTO, SEEING[:3])]
    blown = ndimage.minimum_filter(shots[0], 11) == 255
    assert blown.mean() > 0.05 and merged(shots, SEEING[:3]).image.pixels[...][blown].min() > 254


def test_many_shots_are_merged_in_stages():
    moves = np.random.default_rng(0).uniform(-3, 3, (23, 2)) * (np.arange(23) > 0)[:, None]
    shots = [shoot(PHOTO, STREAKS[i % 4], move, noise=8, seed=i, shape=(65, 65)) for i, move in enumerate(moves)]
    found = merged(shots, [STREAKS[i % 4] for i in range(23)])
    assert is_noise(errors(found, PHOTO))
    assert np.median(found.image.noise[...]) == pytest.approx(8 / 23**0.5, rel=0.2)


def test_tiles_leave_no_seam():
    shots = burst(PHOTO, STREAKS[:3], shape=(41, 1201))
    found = errors(merged(shots, STREAKS[:3]), PHOTO)
    assert is_noise(found[4:-4]) and is_noise(found[:, 396:405])


def test_a_copy_is_not_counted_twice():
    first, second = burst(PHOTO, SEEING[:1] * 2)
    found = merged([first, second, second.copy()], SEEING[:1])
    assert [notice.sentence for notice in found.psf.notices] == [
        "A shot was left out, index 2: it is a copy of index 1."
    ]
    assert is_noise(errors(found, PHOTO))


def test_featureless_shots_are_averaged():
    shots = list(np.random.default_rng(0).normal(50, 4, (4, 48, 48)))
    assert rms(merged(shots, SEEING[:1]).image.pixels[...], np.mean(shots, 0)) < 0.3


def test_memory_does_not_grow_with_the_number_of_shots():
    frame = shoot(PHOTO, SEEING[0], shape=(81, 81))

    def peak(count):
        def open_shot(seed):
            return Image(frame + np.random.default_rng(seed).normal(0, 3, frame.shape), "YX")

        shots = [Shot("", lambda seed=seed: open_shot(seed)) for seed in range(count)]
        tracemalloc.start()
        combine(shots, [PSF(SEEING[0])], Settings(), 1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(20) < 1.15 * peak(10)


def test_a_shot_that_claims_to_be_noiseless_in_places_does_not_silence_the_others():
    shots, noises = burst(PHOTO, STREAKS), np.full((4, 129, 129), 3.0)
    noises[1, 50:70, 50:70] = 0.1
    pixels = [Image(shot, "YX", noise=noise) for shot, noise in zip(shots, noises, strict=True)]
    found = combine(shots_of(pixels), [PSF(kernel) for kernel in STREAKS], Settings(), 1)
    assert found.image.noise[55:65, 55:65].max() < 3 / 2
