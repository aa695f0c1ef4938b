"""Counts keep their flux, and a photograph keeps its type."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from restoring import QUICK, in_scratch, listing, rows, save, scene  # noqa: F401
from scipy import ndimage

pytestmark = pytest.mark.usefixtures("in_scratch")
CALL = ("--psf", "gauss:1.5", *QUICK)
FAINT = 1 + np.random.default_rng(0).poisson(0.3, (40, 40)).astype(np.uint16)


@pytest.mark.parametrize("name", ["in.tif", "in.png"])
def test_faint_counts_are_written_as_floats(name):
    save(name, FAINT)
    (row,) = rows(name, *CALL)
    assert row["restored"] == "in.restored.tif" and "written-as-floats" in row["notices"]
    assert tifffile.imread("in.restored.tif").sum() == pytest.approx(FAINT.sum(), rel=0.05)
    assert rows(name, *CALL, "--skip-existing")[0]["status"] == "skipped" and len(listing()) == 3


def test_a_format_that_the_user_chose_is_kept_with_a_warning():
    save("in.png", FAINT)
    assert "flux-changed" in rows("in.png", *CALL, "-o", "out.png")[0]["notices"]


def test_a_bright_sky_does_not_hide_what_a_star_would_lose():
    star = 4e5 * ndimage.gaussian_filter(np.pad([[1.0]], 40), 1.5)
    frame = np.random.default_rng(0).normal(30000 + star, 5).astype(np.uint16)
    fits.writeto("in.fits", frame)
    out = fits.getdata(rows("in.fits", *CALL, "--weight", 1e-6)[0]["restored"])
    assert out.max() > 65535 and (out - 30000.0).sum() == pytest.approx(4e5, rel=0.02)


def test_ample_counts_and_clipped_photographs_keep_their_type_in_silence():
    save("counts.tif", scene(24, 32, top=4000, dtype=np.uint16))
    save("photo.png", (scene(24, 32, 3) > 128).astype(np.uint8) * 250 + 1)
    save("scan.tif", (scene(24, 32) > 90).astype(np.uint8) * 95 + 160)
    for row in rows(".", *CALL, "--weight", 0.001, "-j", 1):
        assert not {"written-as-floats", "flux-changed", "output-clipped"} & set(row["notices"])
    assert tifffile.imread("counts.restored.tif").dtype == np.uint16 and Path("photo.restored.png").exists()
