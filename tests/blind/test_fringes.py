"""Colour fringes, made by resampling and blurring each colour with SciPy."""

import numpy as np
import pytest
import tifffile
from restoring import in_scratch, rows, save  # noqa: F401
from scipy import ndimage
from skimage import data

from vbdeblur.blind.fringes import find_fringes
from vbdeblur.model.fringes import Defringer
from vbdeblur.model.source import ArraySource, Block
from vbdeblur.optics.fringes import Fringe, Fringes

SCENE = np.moveaxis(data.astronaut()[:336, 60:460], 2, 0) * 0.9 + 10
LATERAL = Fringes(Fringe(outward=1.5), Fringe(outward=-2.5))
CROPPED = Fringes(Fringe(1, -0.6, 0.5), Fringe(-2, 1.5, 0))
AXIAL = Fringes(Fringe(softness=-0.8), Fringe(softness=3))
NONE = Fringes(Fringe(), Fringe())


def through_lens(fringes, noise=1.5, width=1.2, scene=SCENE):
    offsets = np.indices(scene.shape[1:]) - (np.array(scene.shape[1:]) - 1)[:, None, None] / 2
    planes = []
    for plane, (down, right, outward, softness) in zip(scene, (fringes.red, Fringe(), fringes.blue), strict=True):
        moved = offsets * outward / np.hypot(*offsets[:, 0, 0]) + np.array([down, right])[:, None, None]
        plane = ndimage.map_coordinates(plane, np.indices(plane.shape) - moved, mode="nearest")
        planes.append(ndimage.gaussian_filter(plane, (width**2 + softness) ** 0.5))
    return np.random.default_rng(0).normal(planes, noise).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("fringes", "noise", "width"), [(LATERAL, 0, 1), (LATERAL, 5, 2), (CROPPED, 0, 1), (CROPPED, 5, 2), (AXIAL, 1, 1)]
)
def test_fringes_are_found(fringes, noise, width):
    found = find_fringes(ArraySource(through_lens(fringes, noise, width)))
    assert np.array(found) == pytest.approx(np.array(fringes), abs=0.35, rel=0.2)


@pytest.mark.parametrize(
    "image",
    [
        through_lens(NONE),
        through_lens(NONE, 15, 5),
        through_lens(LATERAL)[:, :150, :150],
        through_lens(LATERAL)[[1, 1, 1]],
        through_lens(LATERAL) * np.array([0, 1, 0])[:, None, None],
        np.random.default_rng(0).normal(size=SCENE.shape),
        np.stack([SCENE[0], SCENE[1, ::-1], SCENE[2, :, ::-1]]),
        np.zeros(SCENE.shape),
    ],
    ids=["none", "noisy", "small", "grey", "green", "noise", "unrelated", "blank"],
)
def test_none_are_found_without_support(image):
    assert find_fringes(ArraySource(image)) is None


@pytest.mark.parametrize(("fringes", "width"), [(LATERAL, 1.2), (CROPPED, 1.2), (AXIAL, 0.8)])
def test_removing_them_leaves_the_sharpest_colours_blur(fringes, width):
    seen, wanted = through_lens(fringes, 0), through_lens(NONE, 0, width).astype(float)
    removed = Defringer(fringes, seen.shape[1:])(Block(seen, (0, 0))).values
    before, after = ((each - wanted)[:, 4:-4, 4:-4].std() for each in (seen, removed))
    assert after < 0.4 * before


def test_a_tile_is_corrected_as_the_whole_frame_is_and_keeps_its_holes():
    seen = through_lens(LATERAL).astype(np.float32)
    seen[:, 200:210, 300:310] = np.nan
    seen[:, 250:260, 300:310], seen[:, 270:280, 300:310] = 0, 255
    remove = Defringer(Fringes(LATERAL.red, AXIAL.blue), seen.shape[1:])
    whole, tile = remove(Block(seen, (0, 0))).values, remove(Block(seen[:, 128:, 192:], (128, 192))).values
    assert np.array_equal(np.isnan(whole), np.isnan(seen))
    assert tile[:, 32:, 32:] == pytest.approx(whole[:, 160:, 224:], abs=0.5, nan_ok=True)


@pytest.mark.usefixtures("in_scratch")
def test_auto_removes_them_and_its_saved_psf_gives_the_same_result():
    seen, sharp = (np.moveaxis(each, 0, 2)[:216, :280] for each in (through_lens(CROPPED), SCENE))
    save("in.png", seen)
    row = rows("in.png", "--psf", "auto", "--float")[0]
    first = tifffile.imread(row["restored"])
    before, after = (np.diff(each - sharp, axis=2)[4:-4, 4:-4].std() for each in (seen, first))
    assert after < 0.5 * before and row["psf"] == row["psf_file"]
    again = rows("in.png", "--psf", row["psf_file"], "--float", "-o", "again.tif")[0]
    assert (tifffile.imread("again.tif") - first).std() < 0.1 * (first - seen).std()
    variances = [tifffile.imread(each["variance"]).mean() for each in (row, again)]
    assert variances[0] == pytest.approx(variances[1], rel=0.01)
