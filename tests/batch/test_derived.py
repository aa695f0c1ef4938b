import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from restoring import QUICK, in_scratch, listing, rows, run, save, scene, small_tiles  # noqa: F401

import vbdeblur

pytestmark = pytest.mark.usefixtures("in_scratch")
CALL = ("--psf", "box:3", *QUICK)


@pytest.mark.usefixtures("small_tiles")
def test_the_command_writes_what_the_python_call_gives():
    pixels, labels = scene(20, 600, dtype=np.float32), np.zeros((20, 600), np.uint8)
    labels[2:5, 2:5] = 3
    tifffile.imwrite("in.tif", pixels)
    save("labels.png", labels)
    (row,) = rows("in.tif", *CALL, "--draws", 3, "--measure", "labels.png", "--seed", 5)
    result = vbdeblur.restore(pixels, "box:3", method="smooth", engine="fft", seed=5)
    assert tifffile.imread(row["draws"]) == pytest.approx(result.draws(3, seed=5), abs=1e-3)
    (found,), (expected,) = csv.DictReader(Path(row["measures"]).read_text().splitlines()), result.measure(labels)
    assert tuple(found) == expected.dtype.names
    assert list(map(float, found.values())) == pytest.approx(expected.tolist(), rel=1e-5)


@pytest.mark.parametrize(("samples", "shape"), [(2, (2, 12, 14)), (3, (2, 12, 14, 3)), (4, (2, 12, 14, 3))])
def test_draws_go_along_a_new_first_axis_without_alpha(samples, shape):
    save("in.png", scene(12, 14, samples))
    run("in.png", *CALL, "--draws", 2)
    assert tifffile.imread("in.draws.tif").shape == shape


def test_the_draws_of_a_stack_and_of_a_region():
    tifffile.imwrite("in.tif", scene(2, 20, 24), imagej=True, metadata={"axes": "TYX"})
    run("in.tif", *CALL, "--draws", 3, "--region", "4,2,10,12", "--float")
    draws, mean, variance = (tifffile.imread(f"in.{kind}.tif") for kind in ("draws", "restored", "variance"))
    assert draws.shape == (3, 2, 12, 10) and np.mean((draws - mean) ** 2 / variance) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("name", ["labels.png", "labels.tif"])
def test_labels_under_a_palette_keep_their_numbers_and_plain_colours_are_refused(name):
    save("in.png", scene(9, 9, 3))
    labels = Image.fromarray(7 * np.eye(9, dtype=np.uint8))
    labels.putpalette(np.random.default_rng(0).bytes(768))
    labels.save(name)
    run("in.png", *CALL, "--measure", name)
    table = csv.DictReader(Path("in.measures.csv").read_text().splitlines())
    assert [(row["label"], row["channel"], row["pixels"]) for row in table] == [("7", c, "9") for c in "012"]
    labels.convert("RGB").save(name)
    assert "holds colours" in run("in.png", *CALL, "--measure", name, "--overwrite", status=2).stderr


def test_fits_gets_fits():
    fits.writeto("in.fits", scene(12, 14, dtype=np.float32), fits.Header({"BUNIT": "adu"}))
    run("in.fits", *CALL, "--draws", 2)
    assert fits.getdata("in.draws.fits").shape == (2, 12, 14) and fits.getval("in.draws.fits", "BUNIT") == "adu"


def test_what_cannot_be_measured_leaves_nothing_behind():
    save("in.png")
    tifffile.imwrite("small.tif", np.ones((5, 5), np.uint8))
    assert "label image is 5 x 5" in run("in.png", *CALL, "--measure", "small.tif", status=2).stderr
    assert "label image 'none.tif'" in run("in.png", *CALL, "--measure", "none.tif", status=2).stderr
    assert "need the variance" in run("in.png", *CALL, "--draws", 2, "--no-variance", status=2).stderr
    assert listing() == ["in.png", "small.tif"]


def test_objects_that_the_region_cuts_are_flagged():
    labels = np.zeros((24, 32), np.uint8)
    labels[2:5, 2:5], labels[2:6, 8:13], labels[20:, 20:] = 1, 2, 7
    save("in.png"), save("labels.png", labels)
    (row,) = rows("in.png", *CALL, "--measure", "labels.png", "--region", "0,0,10,10")
    table = csv.DictReader(Path(row["measures"]).read_text().splitlines())
    assert [(each["label"], each["pixels"], each["pixels_cut"]) for each in table] == [
        ("1", "9", "0"),
        ("2", "8", "12"),
    ]
    said = dict(zip(row["notices"], row["warnings"], strict=True))
    assert "(2)" in said["objects-cut"] and "7" in said["objects-left-out"]
