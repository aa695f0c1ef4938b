"""Masks, noise images, labels and PSFs meet the pixels that they are of."""

import csv
from pathlib import Path

import made_files
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from restoring import QUICK, in_scratch, rows, run, save, scene  # noqa: F401

from vbdeblur.batch import shots
from vbdeblur.batch.request import Request
from vbdeblur.batch.series import open_all
from vbdeblur.errors import DeblurError
from vbdeblur.files.picture import Picture
from vbdeblur.files.psf_file import ESTIMATE
from vbdeblur.files.writing import write_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
PSF = ("--psf", "gauss:1", *QUICK)
# An image, a file that goes with it, whether their rows are stored in opposite orders, and what is said about that.
PAIRS = [
    ("in.fits", "aid.png", True, "rows-reversed"),
    ("in.png", "aid.fits", True, "rows-reversed"),
    ("in.fits", "aid.tif", False, "row-order"),
    ("in.fits", "aid.fits", False, None),
    ("in.fits", "aid.npy", False, None),
    ("top-down.fits", "aid.png", False, None),
    ("in.tif", "aid.png", False, None),
]


def store(name, values):
    """With its rows in this order."""
    if name.endswith(".fits"):
        return fits.writeto(name, values, fits.Header({"ROWORDER": "TOP-DOWN"} if "top" in name else {}))
    return np.save(name, values) if name.endswith(".npy") else save(name, values)


@pytest.mark.parametrize(("image", "aid", "opposite", "code"), PAIRS)
@pytest.mark.parametrize("role", ["mask", "noise", "subject"])
def test_an_aid_is_the_same_way_up_as_its_image(image, aid, opposite, code, role):
    values = np.triu(np.ones((24, 32), np.uint8))
    store(image, scene(24, 32)), store(aid, values[::-1] if opposite else values)
    (series,), _ = open_all(Path(image), Request(("gauss:1",), **{role: Path(aid)}))
    assert np.array_equal(getattr(series.image, role)[2:20, 3:30], values[2:20, 3:30])
    assert [notice.code for notice in series.picture.notices] == [code] * bool(code)


@pytest.mark.parametrize(("image", "aid", "opposite", "code"), PAIRS)
def test_labels_find_their_object(image, aid, opposite, code):
    labels = np.zeros((24, 32), np.uint8)
    labels[:6] = 1
    store(image, 100 * labels + scene(24, 32, top=20)), store(aid, labels[::-1] if opposite else labels)
    (row,) = rows(image, "--psf", "gauss:0", *QUICK, "--measure", aid)
    (found,) = csv.DictReader(Path(row["measures"]).read_text().splitlines())
    assert float(found["mean"]) == pytest.approx(110, abs=8)
    assert {"rows-reversed", "row-order"} & set(row["notices"]) == {code} - {None}


@pytest.mark.parametrize(("image", "aid", "opposite", "code"), PAIRS)
def test_a_psf_is_the_same_way_up_as_its_image(image, aid, opposite, code):
    hook = np.array([[0, 60, 60], [0, 60, 0], [0, 20, 0]], np.uint8)
    store(image, scene(24, 32)), store(aid, hook[::-1] if opposite else hook)
    (series,), _ = open_all(Path(image), Request((aid,)))
    assert series.psfs[0].kernel == pytest.approx(hook / 200)
    assert [notice.code for notice in series.psfs[0].notices] == [code] * bool(code)


def test_a_psf_with_an_even_height_is_turned_about_its_origin():
    store("in.fits", scene(24, 32)), store("aid.png", np.array([[0, 10, 0], [0, 30, 0]], np.uint8))
    (series,), _ = open_all(Path("in.fits"), Request(("aid.png",)))
    assert series.psfs[0].kernel[:, 1] == pytest.approx([0, 0.75, 0.25])


def test_an_aids_named_axes_are_put_in_the_images_order():
    mask = np.ones((2, 2, 12, 16), np.uint8)
    mask[0, 1] = 0
    tifffile.imwrite("in.ome.tif", scene(2, 2, 12, 16), metadata={"axes": "ZCYX"})
    tifffile.imwrite("mask.ome.tif", mask, metadata={"axes": "CZYX"})
    (series,), _ = open_all(Path("in.ome.tif"), Request(("gauss:1",), mask=Path("mask.ome.tif")))
    assert np.array_equal(series.image.mask[...], mask.swapaxes(0, 1))


def test_each_series_gets_its_own_series_of_an_aid():
    made_files.lif("in.lif", a=scene(1, 1, 12, 16), b=scene(1, 1, 12, 16))
    made_files.lif("noise.lif", a=np.full((1, 1, 12, 16), 2, np.uint8), b=np.full((1, 1, 12, 16), 5, np.uint8))
    for hdu, levels in ((None, [2, 5]), ("b", [5])):
        found, _ = open_all(Path("in.lif"), Request(("gauss:1",), noise=Path("noise.lif"), hdu=hdu))
        assert [series.image.noise[...].max() for series in found] == levels


@pytest.fixture
def paired(monkeypatch):
    """The name of each shot of a burst, and the width of the PSF that it would be combined under."""
    pairs = {}

    def note(given, psfs, *rest):
        pairs.update(
            {
                Path(shot.name.strip("'")).stem: np.count_nonzero(psf.kernel)
                for shot, psf in zip(given, psfs, strict=True)
            }
        )
        raise DeblurError("far enough")

    for number in (1, 2, 10):
        save(f"burst/{number}.png", scene(24, 32, seed=number))
    monkeypatch.setattr(shots, "combine", note)
    return pairs


def test_numbered_shots_take_their_psfs_in_order(paired):
    run("burst", "--combine", "--psf=box:1", "--psf=box:2", "--psf=box:3", status=1)
    assert paired == {"1": 1, "2": 4, "10": 9}


@pytest.mark.parametrize(
    "record", [{}, {"options": "--combine", "shots": ["1.png", "10.png", "2.png"]}], ids=["0.2.0", "now"]
)
def test_a_saved_estimate_finds_its_shots(paired, record):
    stack = np.tril(np.ones((3, 3), np.float32))[:, None].repeat(3, 1)
    write_picture(Path("saved.tif"), Picture(stack, "ZYX", record=ESTIMATE | {"source": "1.png"} | record))
    run("burst", "--combine", "--psf", "saved.tif", status=1)
    assert paired == {"1": 3, "10": 6, "2": 9}


def test_shots_in_a_shells_order_are_mentioned():
    for number in (1, 2, 10):
        save(f"{number}.png", scene(48, 48) + np.random.default_rng(number).integers(0, 3, (48, 48), np.uint8))
    (row,) = rows("1.png", "10.png", "2.png", "--combine", *PSF, "--psf=gauss:1.1", "--psf=gauss:1.2")
    assert "shot-order" in row["notices"]
