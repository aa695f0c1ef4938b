"""Under --scale and --frames, each pixel's place and time stay true in every format."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from astropy.wcs import WCS, DistortionLookupTable, Sip
from PIL import Image
from restoring import QUICK, in_scratch, rows, run, save, scene  # noqa: F401

from vbdeblur.files.psf import load_psf
from vbdeblur.files.reading import read_picture
from vbdeblur.optics.finer import fine_kernel

pytestmark = pytest.mark.usefixtures("in_scratch")
FINER = ("--psf", "gauss:0.7", *QUICK, "--scale", "3", "--region", "4,6,20,16")


@pytest.mark.parametrize("kind", ["cd", "pc", "sip", "table"])
def test_sky_coordinates(kind):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = (
        [f"{axis}-TAN{'-SIP' * (kind == 'sip')}" for axis in ("RA--", "DEC-")],
        [30, 40],
        [9, 14.5],
    )
    wcs.wcs.pc = np.array([[-3, 1], [1.2, 3]]) * 1e-4
    if kind == "sip":
        wcs.sip = Sip(np.diag([0, 2e-3, 0]), np.pad([[1e-3]], [(2, 0), (0, 2)]), None, None, wcs.wcs.crpix)
    if kind == "table":
        wcs.cpdis1 = wcs.cpdis2 = DistortionLookupTable(scene(6, 6, top=1, dtype=np.float32), (1, 1), (1, 1), (7, 7))
    hdus = wcs.to_fits(relax=True)
    hdus[0].data = scene(24, 32, dtype=np.float32)
    for key in [key for key in hdus[0].header if key.startswith("PC") and kind == "cd"]:
        hdus[0].header.rename_keyword(key, key.replace("PC", "CD"))
    hdus.writeto("in.fits")
    (row,) = rows("in.fits", *FINER)
    points = np.array([[0, 0], [59, 47], [11, 30]])
    with fits.open("in.fits") as before, fits.open(row["restored"]) as after:
        expected = WCS(before[0].header, before).all_pix2world((points + 0.5) / 3 - 0.5 + (4, 6), 0)
        assert after[0].data.shape == (48, 60)
        assert WCS(after[0].header, after).all_pix2world(points, 0) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("raster", "first"), [(1, 0), (2, -1 / 3)])
def test_map_coordinates(raster, first):
    keys = (1, 1, 0, 1, 1025, 0, 1, raster)
    tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 1000, 5000, 0)), (34735, "H", 8, keys)]
    tifffile.imwrite("in.tif", scene(24, 32), extratags=tags)
    with tifffile.TiffFile(rows("in.tif", *FINER)[0]["restored"]) as tiff:
        (step, *_), (column, _, _, east, *_) = (tiff.pages[0].tags[code].value for code in (33550, 33922))
    assert step == pytest.approx(10) and east - column * step == pytest.approx(1000 + 30 * (4 + first))


@pytest.mark.parametrize("output", ["out.tif", "out.ome.tif", "out.ome.zarr", "out.fits"])
@pytest.mark.parametrize("source", ["in.tif", "in.ome.tif", "in.ome.zarr"])
def test_the_pixel_size_and_the_time_step(source, output):
    described = {"axes": "TYX", "unit": "um", "finterval": 2}
    tifffile.imwrite("in.tif", scene(5, 24, 32), imagej=True, resolution=(1 / 0.6,) * 2, metadata=described)
    if source != "in.tif":
        run("in.tif", "--psf", "none", *QUICK, "-o", source)
    run(source, *FINER, "--frames", "1::3", "-o", output)
    found = read_picture(Path(output))
    assert found.pixels.shape == (2, 48, 60) and found.steps == pytest.approx({"T": 6, "Y": 0.2, "X": 0.2})
    if output.endswith("zarr"):
        level = zarr.open_group(output).attrs["ome"]["multiscales"][0]["datasets"][0]
        assert level["coordinateTransformations"][1]["translation"] == pytest.approx([2, 3.4, 2.2])


def test_a_photograph_keeps_its_printed_size_and_its_alpha():
    exif = Image.Exif()
    exif.update({282: 300, 283: 300, 296: 2})
    save("in.png", pixels := scene(24, 32, 4), dpi=(300, 300), exif=exif)
    (row,) = rows("in.png", *FINER, "--preview", "--draws", "2")
    with Image.open(row["restored"]) as found:
        assert found.info["dpi"] == pytest.approx((900, 900), rel=1e-3) and found.getexif()[282] == pytest.approx(900)
        assert np.array_equal(np.asarray(found)[1::3, 1::3, 3], pixels[6:22, 4:24, 3])
    assert tifffile.imread(row["draws"]).shape == (2, 48, 60, 3)


def test_measurements_are_in_the_inputs_pixels():
    (
        np.save("in.npy", values := scene(24, 32, dtype=np.float32)),
        np.save("labels.npy", np.pad(np.ones((8, 8), int), [(8, 8), (12, 12)])),
    )
    (row,) = csv.DictReader(
        Path(rows("in.npy", *FINER, "--measure", "labels.npy")[0]["measures"]).read_text().splitlines()
    )
    assert (row["pixels"], row["pixels_cut"]) == ("64", "0")
    assert float(row["sum"]) == pytest.approx(values[8:16, 12:20].sum(), rel=0.01)


def test_an_oversampled_psf_is_used_at_its_own_fineness():
    """A point under a pixel's aperture is a box, which no interpolation of one pixel gives."""
    fits.writeto("psf.fits", np.pad(np.ones((1, 1)), 8), fits.Header({"OVERSAMP": 3}))
    fine = fine_kernel(load_psf("psf.fits"), 3)
    assert np.sort(fine, None)[-9:] == pytest.approx(1 / 9, rel=1e-3)
