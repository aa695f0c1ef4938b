"""The Python call, the command, and PSFs that are estimated."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS
from bursts import PHOTO, SEEING, STREAKS, burst, merged, shoot, sky, turn
from photographs import coverage, eight_bit, rms
from restoring import QUICK, in_scratch, listing, rows, run, save  # noqa: F401
from scipy import signal

import vbdeblur
from vbdeblur.errors import UsageError

pytestmark = pytest.mark.usefixtures("in_scratch")
SMOOTH = {"method": "smooth", "engine": "fft", "combine": True}
SMALL = burst(PHOTO, SEEING[:1] * 3, shape=(65, 81))
PSF = ("--combine", "--psf", "gauss:1.8", *QUICK)


def test_several_shots_beat_one_and_the_error_bars_hold():
    shots, truth = burst(PHOTO, STREAKS, 5), shoot(PHOTO)
    together, alone = vbdeblur.restore(shots, STREAKS, combine=True), vbdeblur.restore(shots[0], STREAKS[0])
    assert rms(together.mean, truth) < 0.7 * rms(alone.mean, truth)
    assert coverage(together, truth) > 0.88 and together.variance.mean() < 0.7 * alone.variance.mean()
    assert len(together.psfs) == 4 and together.draws(2).shape == (2, *truth.shape)


def test_a_list_a_stack_and_a_named_time_axis_are_alike():
    expected = vbdeblur.restore(SMALL, "gauss:1.8", noise=3, **SMOOTH).mean
    kernels = np.array(SEEING[:1] * 3)
    for image, psf, options in [
        (np.array(SMALL), kernels, {"noise": [3, 3, 3]}),
        (np.dstack(SMALL), "gauss:1.8", {"axes": "YXT", "noise": np.full((65, 81, 3), 3)}),
    ]:
        assert rms(vbdeblur.restore(image, psf, **options, **SMOOTH).mean, expected) < 0.05


def test_each_colour_has_its_own_exposure():
    shots = [np.dstack([shot, 0.5 * shot[::1] + 20, 255 - shot]) for shot in SMALL]
    balanced = vbdeblur.restore(shots, "gauss:1.8", channel_axis=-1, **SMOOTH).mean
    shots[1] *= (1.5, 1, 0.6)
    assert rms(vbdeblur.restore(np.array(shots), "gauss:1.8", channel_axis=3, **SMOOTH).mean, balanced) < 0.3


@pytest.mark.parametrize(
    ("image", "psf", "options", "cause"),
    [
        (SMALL[0], "gauss:1", {}, "only one shot"),
        (SMALL[:1], "gauss:1", {}, "at least two shots"),
        (SMALL, ["gauss:1", "gauss:2"], {}, "2 PSFs were given for 3 shots"),
        (SMALL, "gauss:1", {"noise": [1, 2]}, "noise has 2 entries for 3 shots"),
        (SMALL, np.ones((2, 2, 3, 3)), {}, "one 2-D PSF"),
    ],
)
def test_wrong_calls(image, psf, options, cause):
    with pytest.raises(UsageError, match=cause):
        vbdeblur.restore(image, psf, **options, **SMOOTH)


def test_a_folder_gives_one_output_and_names_what_was_left_out():
    for name, shot in zip("abc", SMALL, strict=True):
        save(f"burst/{name}.png", eight_bit(shot))
    save("burst/d.png", eight_bit(np.dstack(SMALL)))
    Path("burst/e.png").write_bytes(Path("burst/a.png").read_bytes()[:200])
    (row,) = rows("burst", *PSF, "-o", "out/", "--float")
    assert listing("out") == ["a.restored.tif", "a.variance.tif"]
    assert row["notices"] == ["shot-left-out"] * 2 and "d.png" in row["warnings"][0] and "e.png" in row["warnings"][1]
    expected = vbdeblur.restore([eight_bit(shot) for shot in SMALL], "gauss:1.8", **SMOOTH).mean
    assert np.array_equal(tifffile.imread("out/a.restored.tif"), expected)


def test_no_shot_is_overwritten_and_a_missing_one_is_an_error():
    for name, shot in zip("ab", SMALL, strict=False):
        save(f"{name}.png", eight_bit(shot))
    assert "never overwritten" in run("a.png", "b.png", *PSF, "-o", "b.png", "--overwrite", status=1).stderr
    assert "c.png" in run("a.png", "b.png", "c.png", *PSF, status=1).stderr
    assert "only one shot" in run("a.png", *PSF, status=2).stderr
    assert listing() == ["a.png", "b.png"]


@pytest.mark.parametrize("name", ["imagej.tif", "in.ome.tif", "pages.tif", "cube.fits", "in.npy"])
def test_the_frames_of_a_time_series(name):
    frames = np.array(burst(PHOTO, SEEING[:1] * 4, shape=(65, 81)), np.float32)
    if name.endswith(".tif"):
        axes = {"metadata": {"axes": "TYX"}} if name != "pages.tif" else {}
        tifffile.imwrite(name, frames, imagej=name == "imagej.tif", photometric="minisblack", **axes)
    else:
        (fits.writeto if name.endswith(".fits") else np.save)(name, frames)
    (row,) = rows(name, *PSF)
    read = {".tif": tifffile.imread, ".fits": fits.getdata, ".npy": np.load}[Path(name).suffix]
    assert np.array_equal(read(row["restored"]), vbdeblur.restore(frames, "gauss:1.8", **SMOOTH).mean)


def test_world_coordinates_match_another_scale_and_a_mirrored_view():
    stars, matrices = sky(60), [np.eye(2), 0.7 * turn(40)]
    shots = [shoot(stars, SEEING[0], noise=10), shoot(stars, SEEING[1], (0, 0), 40, 10, 1, (201, 201), 0.7)[::-1]]
    for index, (shot, matrix) in enumerate(zip(shots, [matrices[0], matrices[1] * (-1, 1)], strict=True)):
        wcs = WCS(naxis=2)
        wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [30, 40]
        wcs.wcs.cd, wcs.wcs.crpix = matrix[::-1, ::-1] / 3600, [(len(shot) + 1) / 2 + 0.8 * index] * 2
        fits.writeto(f"{index}.fits", shot.astype(np.float32), wcs.to_header())
    (row,) = rows("0.fits", "1.fits", *PSF, "--psf", "gauss:1.3")
    alone = vbdeblur.restore(shots[0], SEEING[0], method="smooth", engine="fft").mean
    assert row["notices"] == [] and rms(fits.getdata(row["restored"]), shoot(stars)) < 0.85 * rms(alone, shoot(stars))
    assert np.allclose(WCS(fits.getheader(row["restored"])).wcs.crpix, 65)


def test_wrong_world_coordinates_give_way_to_the_pixels():
    for index, shot in enumerate(SMALL[:2]):
        wcs = WCS(naxis=2)
        wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.cdelt = ["RA---TAN", "DEC--TAN"], [170 * index, 0], [1e-3, 1e-3]
        fits.writeto(f"{index}.fits", shot, wcs.to_header())
    (row,) = rows("0.fits", "1.fits", *PSF)
    assert rms(fits.getdata(row["restored"]), vbdeblur.restore(SMALL[:2], "gauss:1.8", **SMOOTH).mean) < 1e-3


def likeness(found, true):
    """1 for the same kernel at any shift. Both are softened, since fine detail is lost in the noise."""
    found, true = (signal.convolve(kernel, vbdeblur.psf("gauss:0.8")) for kernel in (found, true))
    return signal.correlate(found, true).max() / np.linalg.norm(found) / np.linalg.norm(true)


def test_different_blurs_reveal_each_other_and_the_estimate_can_be_reused():
    for index, shot in enumerate(burst(PHOTO, STREAKS[:3])):
        save(f"in/{index}.png", eight_bit(shot))
    (row,) = rows("in", "--combine", "--psf", "auto", *QUICK, "-o", "first.tif", "--float")
    assert min(map(likeness, tifffile.imread("first.psf.tif"), STREAKS)) > 0.93
    run("in", "--combine", "--psf", row["psf"], *QUICK, "-o", "again.tif", "--float")
    assert rms(tifffile.imread("again.tif"), tifffile.imread("first.tif")) < 0.3


def test_a_blur_that_all_the_shots_share_is_found_too():
    disk = vbdeblur.psf("disk:3.5")
    found = merged(burst(PHOTO, [disk] * 3, 2, shape=(161, 161)), "auto")
    assert min(likeness(psf.kernel, disk) for psf in found.shot_psfs) > 0.97
