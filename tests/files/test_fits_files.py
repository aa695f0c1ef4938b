"""Coordinates are checked by astropy's WCS, on the input and on the output."""

import bz2
import gzip
import lzma
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS, DistortionLookupTable
from PIL import Image
from restoring import UNCHANGED, in_scratch, rows, run, save, scene  # noqa: F401

from vbdeblur.files.picture import Picture
from vbdeblur.files.reading import open_picture, read_picture
from vbdeblur.files.writing import write_picture

pytestmark = [pytest.mark.usefixtures("in_scratch"), pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")]
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.0, "CRVAL2": 2.0, "CDELT1": -1e-3, "CDELT2": 2e-3}
PLATE = {"PLTRAH": 5, "PLTRAM": 30, "PLTRAS": 0.0, "PLTDECSN": "+", "PLTDECD": 10, "PLTDECM": 0, "PLTDECS": 0.0}
PLATE |= {"PLTSCALE": 67.2, "XPIXELSZ": 15.0, "YPIXELSZ": 15.0, "CNPIX1": 900, "CNPIX2": 700}
PLATE |= {f"PPO{n}": 1.7e5 * (n % 3 == 0) for n in range(1, 7)}
PLATE |= {f"AMD{axis}{n}": 67.2 * (n == 1) for axis in "XY" for n in range(1, 21)}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3, "B_1_1": 2e-3}


def with_tables(attribute):
    wcs, ramp = WCS(fits.Header(SKY)), np.arange(81, dtype=np.float32).reshape(9, 9) / 40
    for axis in "12":
        setattr(wcs, attribute + axis, DistortionLookupTable(ramp, (1, 1), (1, 1), (4, 4)))
    return wcs.to_fits()


SYSTEMS = {
    "no reference pixel": lambda: fits.HDUList([fits.PrimaryHDU(header=fits.Header(SKY))]),
    "SIP": lambda: fits.HDUList([fits.PrimaryHDU(header=fits.Header(SKY | SIP | {"CRPIX1": 5, "CRPIX2": 9}))]),
    "plate": lambda: fits.HDUList([fits.PrimaryHDU(header=fits.Header(PLATE))]),
    "distortion tables": lambda: with_tables("cpdis"),
    "detector tables": lambda: with_tables("det2im"),
}


def place(name, x, y, key=" "):
    with fits.open(name) as hdus:
        return np.ravel(WCS(hdus[0].header, hdus, key=key).all_pix2world(x, y, 0))


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_region_stays_where_it_was_on_the_sky(system):
    hdus = SYSTEMS[system]()
    hdus[0].data = scene(24, 32, dtype=np.float32)
    hdus.writeto("in.fits")
    (row,) = rows("in.fits", *UNCHANGED, "--region", "12,7,16,10")
    assert abs(place("in.fits", 15, 9) - place("in.fits", 3, 2)).min() > 1e-3 and "more-images" not in row["notices"]
    for name in (row["restored"], row["variance"]):
        assert place(name, 3, 2) == pytest.approx(place("in.fits", 15, 9), abs=1e-8)


def test_a_second_system_moves_too_and_the_scale_is_known():
    fits.writeto("in.fits", scene(24, 32), fits.Header(SKY | {f"{key}B": value for key, value in SKY.items()}))
    run("in.fits", *UNCHANGED, "--region", "12,7,16,10")
    assert place("in.restored.fits", 3, 2, "B") == pytest.approx(place("in.fits", 15, 9, "B"), abs=1e-8)
    assert open_picture(Path("in.fits")).pixel_scale == pytest.approx((7.2, 3.6))


@pytest.mark.parametrize(("own", "inherited"), [({}, True), ({"INHERIT": False}, False), ({"CD1_1": 1.0}, False)])
def test_an_extension_inherits_coordinates_only_if_it_may_and_has_none(own, inherited):
    primary = fits.PrimaryHDU(header=fits.Header(SKY | {"TELESCOP": "Ours"}))
    fits.HDUList([primary, fits.ImageHDU(scene(8, 8), fits.Header(own))]).writeto("in.fits")
    with fits.open(rows("in.fits", *UNCHANGED)[0]["restored"]) as out:
        assert ("CDELT1" in out[0].header) == inherited and out[-1].header["TELESCOP"] == "Ours"


@pytest.mark.parametrize("unit", ["MJy/sr", "erg/s/cm2/Angstrom", "10**-17 W m-2", "electron/s"])
def test_the_variances_unit_parses(unit):
    fits.writeto("in.fits", scene(8, 8), fits.Header({"BUNIT": unit}))
    assert units.Unit(fits.getval(rows("in.fits", *UNCHANGED)[0]["variance"], "BUNIT")) == units.Unit(unit) ** 2


def test_a_picture_keeps_its_top_in_and_out_of_fits():
    save("in.png", scene(12, 16))
    run("in.png", *UNCHANGED, "-o", "a.fits"), run("a.fits", *UNCHANGED, "-o", "b.png")
    assert fits.getdata("a.fits")[::-1] == pytest.approx(scene(12, 16).astype(int), abs=1)
    with Image.open("b.png") as back:
        assert np.asarray(back) == pytest.approx(scene(12, 16).astype(int), abs=2)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def test_every_type_is_written_as_astropy_reads_it(dtype):
    limits = np.finfo(dtype) if "f" in dtype else np.iinfo(dtype)
    pixels = np.array([[limits.min, 0, 1], [limits.max, 100, 7]], dtype)
    write_picture(Path("out.fits"), Picture(pixels, "YX"))
    with fits.open("out.fits") as hdus:
        hdus.verify("exception")
        assert np.array_equal(hdus[0].data, pixels)


@pytest.mark.parametrize(
    ("name", "packer"), [("a.fit.gz", gzip), ("a.FTS.bz2", bz2), ("a.fits.xz", lzma), ("a.fz", None)]
)
def test_every_packing_is_read(name, packer):
    (fits.PrimaryHDU if packer else fits.CompImageHDU)(scene(8, 8, dtype=np.int16)).writeto(
        name if not packer else "plain"
    )
    if packer:
        Path(name).write_bytes(packer.compress(Path("plain").read_bytes()))
    assert rows(".", *UNCHANGED)[0]["restored"] == "a.restored.fits"


@pytest.mark.parametrize(
    ("cards", "stored"),
    [
        ({"ROWORDER": "TOP-DOWN"}, [[0, 1], [1, 2]]),
        ({"ROWORDER": "BOTTOM-UP"}, [[1, 2], [0, 1]]),
        ({"ROWORDER": "TOP-DOWN", "XBAYROFF": 1}, [[1, 0], [2, 1]]),
        ({}, [[0, 1], [1, 2]]),
        ({}, [[1, 2], [0, 1]]),
    ],
)
def test_a_mosaic_becomes_three_colours(cards, stored):
    levels = np.uint16([500, 2000, 900])
    fits.writeto("in.fits", np.tile(levels[stored], (6, 8)), fits.Header({"BAYERPAT": "RGGB"} | cards))
    write_picture(Path("out.fits"), read_picture(Path("in.fits")))
    cube = fits.getdata("out.fits")
    assert cube.shape == (3, 12, 16) and np.array_equal(np.nanmedian(cube, (1, 2)), levels)
    assert "BAYERPAT" not in fits.getheader("out.fits")


@pytest.mark.filterwarnings("ignore")
def test_a_card_that_breaks_the_standard_is_mended():
    fits.writeto("in.fits", scene(8, 8), fits.Header({"SKEW": 123456789012345}))
    Path("in.fits").write_bytes(Path("in.fits").read_bytes().replace(b"123456789012345", b"1.5E+00, 2.0E+0"))
    assert "1.5E+00" in fits.getval(rows("in.fits", *UNCHANGED)[0]["restored"], "SKEW")


def test_a_star_in_a_mosaic_keeps_its_flux_and_its_peak():
    star = 3000 * np.exp(-((np.indices((24, 24)) - 11.3) ** 2).sum(0) / (2 * 1.5**2))
    frame = np.random.default_rng(0).normal(200 + star, 3).astype(np.float32)
    fits.writeto("in.fits", frame, fits.Header({"BAYERPAT": "RGGB"}))
    cube = read_picture(Path("in.fits")).pixels - 200
    assert cube.sum((1, 2)) == pytest.approx(star.sum(), rel=0.03) and cube.min() > -25
    assert cube.max((1, 2)) == pytest.approx(star.max(), rel=0.06)


def test_a_radio_map_no_longer_claims_its_beam():
    header = fits.Header({"BUNIT": "Jy/beam", "BMAJ": 1e-3, "BMIN": 5e-4, "BPA": 30.0, "CASAMBM": True})
    header.add_history("AIPS   CLEAN BMAJ=  1.0000E-03 BMIN=  5.0000E-04 BPA=  30.00")
    beams = fits.BinTableHDU.from_columns([fits.Column("BMAJ", "E", array=[3.6])], name="BEAMS")
    fits.HDUList([fits.PrimaryHDU(scene(1, 1, 12, 16, dtype=np.float32), header), beams]).writeto("in.fits")
    (row,) = rows("in.fits", *UNCHANGED, "--draws", 1)
    assert "beam-changed" in row["notices"]
    for kind in ("restored", "variance", "draws"):
        with fits.open(row[kind]) as out:
            header = out[0].header
            assert not {"BMAJ", "BMIN", "BPA", "CASAMBM"} & set(header) and "BMAJ" not in str(header["HISTORY"])
            assert (header["OBMAJ"], header["OBPA"], [hdu.name for hdu in out[1:]]) == (1e-3, 30, ["OLDBEAMS"])


def test_a_name_that_several_hdus_share_is_mentioned():
    fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(scene(12, 16), name="SCI") for _ in range(2))]).writeto("in.fits")
    assert "HDUs 1, 2; only 1" in rows("in.fits", *UNCHANGED, "--hdu", "SCI")[0]["warnings"][0]
