import os
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from click.testing import CliRunner
from scipy import ndimage, sparse

import vbdeblur
from vbdeblur.bench.problems import bundled_scene
from vbdeblur.cli import cli

SHARP = bundled_scene("camera").pixels[100:228, 180:308]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iio.imwrite("in.png", SHARP)


def run(line, status=0):
    result = CliRunner().invoke(cli, line.split())
    assert result.exit_code == status and "unexpected" not in result.stderr, result.output
    return result


def test_psf_sketches_the_kernel_as_displayed():
    lines = run("psf motion:9,45").stdout.splitlines()
    indents = [len(line) - len(line.lstrip()) for line in lines[:-2]]
    assert indents[0] > indents[3] > indents[-1] and "9 x 9 pixels" in lines[-2]
    assert os.listdir() == ["in.png"]


def test_psf_exports_its_matrix():
    run("psf gauss:1,0.5,30 --matrix 5x6 -o a.npz")
    assert (sparse.load_npz("a.npz") != vbdeblur.Blur(vbdeblur.psf("gauss:1,0.5,30"), (5, 6)).tosparse()).nnz == 0


def test_a_formula_saved_as_fits_blurs_a_fits_image_as_the_formula_does():
    fits.writeto("sky.fits", SHARP.astype("f4"))
    run("psf motion:7,30 -o k.fits")
    run("blur sky.fits --psf k.fits -o a.fits")
    run("blur sky.fits --psf motion:7,30 -o b.fits")
    assert np.allclose(fits.getdata("a.fits"), fits.getdata("b.fits"), atol=1e-3)


def test_psf_takes_the_voxel_from_an_image():
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 0.4}
    tifffile.imwrite("stack.tif", np.zeros((2, 8, 8), "u2"), imagej=True, resolution=(5, 5), metadata=metadata)
    assert "xz" in run("psf widefield:1.2,520,1.33 --from stack.tif -o k.tif").stdout
    across_the_stack = vbdeblur.restore(np.ones((2, 8, 8)), "widefield:1.2,520,1.33,200,400", method="smooth").psf
    assert np.allclose(tifffile.imread("k.tif"), across_the_stack)


def test_psf_estimates_a_blur_and_saves_it():
    run("blur in.png --psf disk:3 --noise 1 -o blurred.png")
    spec = run("psf disk:auto --from blurred.png -o k.tif").stdout.split()[-1]
    assert float(spec.removeprefix("disk:")) == pytest.approx(3, abs=0.3)
    assert vbdeblur.psf("k.tif").max() == pytest.approx(vbdeblur.psf(spec).max(), rel=0.1)


def test_blur_is_a_convolution_about_the_origin():
    kernel = np.array([[1, 2, 0, 0], [0, 5, 3, 1]]) / 12
    np.save("k.npy", kernel)
    run("blur in.png --psf k.npy --float -o out.tif")
    assert np.allclose(tifffile.imread("out.tif"), ndimage.convolve(SHARP.astype(float), kernel), atol=1e-3)


def test_blur_adds_seeded_noise_in_the_inputs_units():
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(f"blur in.png --psf gauss:0 --noise 3 --seed {seed} --float -o {name}.tif")
    a, b, c = (tifffile.imread(f"{name}.tif") for name in "abc")
    assert np.array_equal(a, b) and not np.array_equal(a, c) and np.std(a - SHARP) == pytest.approx(3, rel=0.05)


def test_blur_keeps_alpha_and_takes_a_psf_per_channel():
    iio.imwrite("rgba.png", np.dstack([SHARP, SHARP, SHARP, SHARP.T | 1]))
    run("blur rgba.png --psf gauss:0 --psf gauss:2 --psf gauss:0 -o out.png")
    assert (iio.imread("out.png") == iio.imread("rgba.png")).all(axis=(0, 1)).tolist() == [True, False, True, True]


def test_blur_does_not_spread_missing_pixels():
    image = np.full((2, 20, 20), 7, "f4")
    image[0, 5, 5] = np.nan
    np.save("in.npy", image)
    run("blur in.npy --psf gauss:2 -o out.npy")
    assert np.allclose(np.load("out.npy"), image, equal_nan=True)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("psf gaus:2", 2, "gaus:2"),
        ("psf auto", 2, "--from"),
        ("psf auto --from gone.png", 1, "gone.png"),
        ("psf gauss:2 --matrix 8x8", 2, ".npz"),
        ("psf gauss:2 --matrix 8by8 -o a.npz", 2, "64x64"),
        ("psf gauss:2 --matrix 0x8 -o a.npz", 2, "can't blur"),
        ("psf gauss:2 --matrix 99999x99999 -o a.npz", 2, "limit"),
        ("psf gauss:2 --matrix 99999999999999999999x9 -o a.npz", 2, "limit"),
        ("psf gauss:2 -o k.jpg", 1, "would not keep"),
        ("psf gauss:2 -o in.png", 1, "--overwrite"),
        ("psf gauss:2 -o in.png/k.tif", 1, "cannot write"),
        ("psf in.png -o in.png --overwrite", 1, "never overwritten"),
        ("blur in.png --psf auto -o out.png", 2, "auto"),
        ("blur in.png --psf gauss:2 -o out.doc", 2, "out.doc"),
        ("blur in.png --psf gauss:2 --noise nan -o out.png", 2, "noise"),
        ("blur in.png --psf gauss:2 --float -o out.png", 1, "cannot hold"),
        ("blur gone.png --psf gauss:2 -o out.png", 1, "gone.png"),
        ("blur in.png --psf gauss:2 -o ./in.png --overwrite", 1, "never overwritten"),
    ],
)
def test_a_bad_call_is_explained_and_changes_nothing(line, status, cause):
    before = Path("in.png").read_bytes()
    assert cause in run(line, status).stderr
    assert os.listdir() == ["in.png"] and Path("in.png").read_bytes() == before


def test_a_psf_keeps_its_top_between_fits_and_pictures():
    run("psf motion:9,45 -o a.fits"), run("psf a.fits -o b.png"), run("psf b.png -o c.fits")
    run("psf motion:9,45 --from in.png -o d.fits")
    kernel = vbdeblur.psf("motion:9,45")
    assert vbdeblur.psf("b.png") == pytest.approx(kernel, abs=1e-4)
    assert all(fits.getdata(f"{name}.fits") == pytest.approx(kernel[::-1], abs=1e-4) for name in "acd")


@pytest.mark.parametrize(
    "line", ["psf disk:2 --axes YX", "psf disk:2 --hdu 1", "blur in.png --psf disk:2 --seed 3 -o a.png"]
)
def test_an_option_that_cannot_apply_is_named(line):
    assert "had no effect" in run(line).stderr
