import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from scipy import ndimage

from vbdeblur.errors import UsageError
from vbdeblur.files.psf import Setting, load_psf, load_psfs, psf
from vbdeblur.files.psf_file import ESTIMATE, estimate_record, write_psf_file
from vbdeblur.optics.fringes import Fringe, Fringes
from vbdeblur.optics.psf import PSF

ELL = np.array([[0, 200, 0, 0], [0, 250, 0, 0], [0, 150, 100, 50]], np.uint8)
KERNEL = ELL / ELL.sum()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def calibrated(name, values, micrometres, axes="YX"):
    metadata = {"axes": axes, "unit": "um", "spacing": 0.2}
    tifffile.imwrite(name, values.astype("f4"), imagej=True, resolution=[1 / micrometres] * 2, metadata=metadata)
    return name


@pytest.mark.parametrize("name", ["k.png", "k.tif", "k.npy", "k.fits", "k.pgm", "k.csv", "k.tsv", "k.TXT"])
def test_a_saved_kernel_is_read_back(name, tmp_path):
    write_psf_file(tmp_path / name, KERNEL)
    loaded = load_psf(name)
    assert loaded.kernel == pytest.approx(KERNEL, abs=1e-5) and not loaded.notices and loaded.origin == "values"


@pytest.mark.parametrize("name", ["k.tif", "k.npy", "k.fits"])
@pytest.mark.parametrize("shape", [(3, 3, 3), (3, 8, 8), (5, 4, 4)])
def test_a_small_volume_is_not_taken_for_colour(name, shape, tmp_path):
    volume = np.random.default_rng(0).uniform(0.5, 1, shape)
    write_psf_file(tmp_path / name, volume)
    assert psf(name) == pytest.approx(volume / volume.sum(), rel=1e-6)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_a_grey_point_saved_in_colour(mode):
    Image.fromarray(ELL).convert(mode).save("k.png")
    assert psf("k.png") == pytest.approx(KERNEL) and not load_psf("k.png").notices


def test_colours_that_differ_are_averaged_with_a_note():
    Image.fromarray(np.dstack([ELL, ELL // 2, 0 * ELL])).save("k.png")
    assert psf("k.png") == pytest.approx(KERNEL) and "averaged" in load_psf("k.png").notices[0].sentence


@pytest.mark.parametrize("ink", [0, 255])
def test_a_stroke_on_a_transparent_layer(ink):
    Image.fromarray(np.dstack([np.full_like(ELL, ink), ELL])).save("k.png")
    assert psf("k.png") == pytest.approx(KERNEL)


def test_another_pixel_size_is_resampled_or_refused():
    name = calibrated("k.tif", psf("gauss:4"), 0.05)
    assert load_psf(name, voxel=(200, 50.2, 50.2)).notices == ()
    coarser = load_psf(name, voxel=(100, 100))
    assert "50 x 50 nm" in coarser.notices[0].sentence and coarser.kernel == pytest.approx(psf("gauss:2"), abs=1e-3)
    with pytest.raises(UsageError, match="pixel size"):
        load_psf(name, voxel=(1e5, 1e5))


def test_of_several_fits_images_the_first_is_used_and_named():
    fits.HDUList([fits.PrimaryHDU(KERNEL), fits.ImageHDU(KERNEL.T)]).writeto("k.fits")
    assert psf("k.fits") == pytest.approx(KERNEL) and "first" in load_psf("k.fits").notices[0].sentence


def test_files_that_are_no_psf_are_refused_by_name(tmp_path):
    calibrated("channels.tif", np.stack([ELL, ELL]), 0.1, "CYX")
    Image.fromarray(ELL).convert("CMYK").save("inks.tif")
    tifffile.imwrite("huge.tif", shape=(9000, 9000), dtype="u1")
    (tmp_path / "cut.png").write_bytes(b"\x89PNG\r\n")
    for name, cause in {
        "channels.tif": "channels",
        "inks.tif": "CMYK",
        "huge.tif": "limit",
        "cut.png": "damaged",
    }.items():
        with pytest.raises(UsageError, match=f"'{name}'.*{cause}"):
            psf(name)
    with pytest.raises(UsageError, match=r"gone\.csv.*No such file"):
        psf(tmp_path / "gone.csv")


def test_a_saved_estimate_comes_back_unrepaired(tmp_path):
    speckled = psf("disk:3").repeat(2, 0).repeat(2, 1)
    speckled = np.pad(speckled, 8) + np.random.default_rng(0).uniform(0, 2e-3, (30, 30))
    write_psf_file(tmp_path / "estimate.tif", speckled, ESTIMATE)
    loaded = load_psf(tmp_path / "estimate.tif")
    assert loaded.origin == "estimate" and loaded.kernel == pytest.approx(speckled / speckled.sum())
    assert load_psf(speckled).notices


def test_all_that_was_estimated_comes_back(tmp_path):
    fringes = Fringes(Fringe(0.5, -0.25, 1.5), Fringe(softness=2))
    found = PSF(psf("disk:3"), "estimate", doubt=0.3, score=2.5, linear_light=True, is_partial=True, fringes=fringes)
    write_psf_file(tmp_path / "estimate.tif", found.kernel, estimate_record(found))
    loaded = load_psf(tmp_path / "estimate.tif")
    assert (loaded.doubt, loaded.linear_light, loaded.is_partial, loaded.fringes) == (0.3, True, True, fringes)
    assert loaded.score == 2.5


@pytest.mark.parametrize(
    "entry",
    [
        {"doubt": "much"},
        {"score": "high"},
        {"is_partial": 2},
        {"fringes": [{"down": 1}]},
        {"fringes": [{"down": 1e9}, {}]},
    ],
)
def test_a_damaged_record_of_an_estimate_is_refused(tmp_path, entry):
    write_psf_file(tmp_path / "estimate.tif", psf("disk:3"), ESTIMATE | entry)
    with pytest.raises(UsageError, match="damaged"):
        load_psf(tmp_path / "estimate.tif")


SAMPLINGS = {
    "FACTOR": {"OVERSAMP": 4},
    "SCALE": {"PIXELSCL": 0.01},
    "SKY": {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -0.01 / 3600, "CDELT2": 0.01 / 3600},
}


def test_a_fits_psf_names_its_hdu_and_is_resampled_to_the_images_pixels():
    fine = psf("gauss:8")
    images = [fits.ImageHDU(fine, fits.Header(cards), name) for name, cards in SAMPLINGS.items()]
    fits.HDUList([fits.PrimaryHDU(psf("disk:3")), *images]).writeto("psf.fits")
    for name in SAMPLINGS:
        (found,) = load_psfs([f"psf.fits[{name}]"], Setting(pixel_scale=(0.04, 0.04)))
        assert [notice.code for notice in found.notices] == ["psf-resampled"]
        assert found.kernel.max() == pytest.approx(psf("gauss:2").max(), rel=0.03)
    assert "psf.fits[NAME]" in load_psf("psf.fits").notices[0].sentence


@pytest.mark.parametrize(
    ("widths", "axes", "count"),
    [
        ((1.5, 1.3, 1.1, 1.2, 1.4), "QYX", 5),
        ((1.5, 1.3, 1.1, 1.2, 1.4), "ZYX", 1),
        ((4, 2, 1, 2.1, 4.2), "QYX", 1),
        ((4, 2, 1, 2.1, 4.2), "CYX", 5),
        ((2, 1.5, 1, 1.4, 2.1), "QYX", None),
    ],
)
def test_a_cube_of_psfs_is_bands_or_a_volume_or_is_refused(widths, axes, count):
    cube = np.array([ndimage.gaussian_filter(np.pad([[1.0]], 16), width) for width in widths])
    if count is None:
        with pytest.raises(UsageError, match="--axes CYX or --axes ZYX"):
            load_psfs([cube], Setting(axes, (5, 40, 40)))
    else:
        assert [each.ndim for each in load_psfs([cube], Setting(axes, (5, 40, 40)))] == ([2] * 5 if count > 1 else [3])
