import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from click.shell_completion import ShellComplete
from click.testing import CliRunner
from PIL import Image
from restoring import QUICK, in_scratch, listing, rows, run, save, scene  # noqa: F401
from scipy import sparse

import vbdeblur
from vbdeblur.batch import one_file
from vbdeblur.cli import cli
from vbdeblur.files.psf import load_psfs

pytestmark = pytest.mark.usefixtures("in_scratch")
PSF = ("--psf", "gauss:1", *QUICK)


def test_the_command_gives_the_python_calls_pixels():
    save("in.png", scene(24, 32, 3))
    said = run("in.png", "--psf", "gauss:1", "--float")
    result = vbdeblur.restore(scene(24, 32, 3), "gauss:1", channel_axis=-1)
    assert np.array_equal(tifffile.imread("in.restored.tif"), result.mean)
    assert np.array_equal(tifffile.imread("in.variance.tif"), result.variance)
    assert said.stdout == "" and "noise" in said.stderr and "in.restored.tif" in said.stderr
    assert "\r" not in said.stderr and "Restoring" not in said.stderr


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ((), ["in.restored.png", "in.variance.tif"]),
        (("--no-variance", "--preview"), ["in.preview.png", "in.restored.png"]),
        (("-o", "new/x.TIF", "--preview"), ["new/x.TIF", "new/x.preview.png", "new/x.variance.tif"]),
        (("-o", "v1.2"), ["v1.2/in.restored.png", "v1.2/in.variance.tif"]),
        (("-o", "odd.png/"), ["odd.png/in.restored.png", "odd.png/in.variance.tif"]),
    ],
)
def test_output_names(options, written):
    save("in.png")
    assert run("in.png", *PSF, *options, "--quiet").output == ""
    assert listing() == ["in.png", *written]


def test_json_has_the_same_keys_whatever_happens():
    save("in.png")
    done, skipped, failed = rows("in.png", *PSF) + rows("in.png", "gone.png", *PSF, "--skip-existing", status=1)
    assert [row["status"] for row in (done, skipped, failed)] == ["ok", "skipped", "failed"]
    assert done.keys() == skipped.keys() == failed.keys() >= {"input", "restored", "variance", "seconds", "warnings"}
    assert (done["method"], done["psf"], done["converged"], done["error"]) == ("smooth", "gauss:1", True, None)
    assert done["noise"] > 0 and "No such file" in failed["error"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "--psf auto"),
        (("--psf", "gaus:1"), "gaus:1"),
        (("--psf", "auto", "--psf", "gauss:1"), "once"),
        ((*PSF, "--method", "magic"), "magic"),
        ((*PSF, "--weight", "heavy"), "heavy"),
        ((*PSF, "--noise", "-1"), "noise"),
        ((*PSF, "--noise", "gone.tif"), "gone.tif"),
        ((*PSF, "--mask", "gone.png"), "gone.png"),
        ((*PSF, "--strength", "nan"), "strength"),
        ((*PSF, "--region", "1,2,3"), "1,2,3"),
        ((*PSF, "--axes", "XYY"), "XYY"),
        ((*PSF, "--memory", "2"), "500M"),
        ((*PSF, "--overwrite", "--skip-existing"), "not both"),
        ((*PSF, "--float", "-o", "out.png"), "--float"),
        ((*PSF, "-o", "out.heic"), "out.heic"),
        ((*PSF, "other.png", "-o", "out.png"), "name a folder"),
    ],
)
def test_a_wrong_call_is_named_and_writes_nothing(options, cause):
    save("in.png")
    assert cause in run("in.png", *options, status=2).stderr
    assert os.listdir() == ["in.png"]


def test_nothing_that_is_read_is_ever_overwritten():
    for name in ("in.png", "mask.png", "x.variance.tif"):
        save(name)
    os.link("in.png", "link.png")
    before = {name: Path(name).read_bytes() for name in listing()}
    for output in ("in.png", "link.png", "mask.png", "x.png"):
        call = ("in.png", *PSF, "--mask", "mask.png", "--noise", "x.variance.tif", "--overwrite", "-o", output)
        assert "is an input" in run(*call, status=1).stderr
    assert {name: Path(name).read_bytes() for name in listing()} == before


def test_an_output_is_replaced_only_when_asked_or_unfinished():
    save("in.png")
    Path("in.variance.tif").write_text("mine")
    assert "'in.variance.tif' exists" in run("in.png", *PSF, status=1).stderr
    run("in.png", *PSF, "--overwrite")
    os.remove("in.restored.png")
    Path("in.preview.png").write_text("mine")
    assert "'in.preview.png' exists" in run("in.png", *PSF, "--preview", status=1).stderr
    run("in.png", *PSF)
    assert tifffile.imread("in.variance.tif").shape == (24, 32)
    assert "--overwrite" in run("in.png", *PSF, status=1).stderr
    assert "goes with 'in.restored.png'" in run("in.png", *PSF, "--float", status=1).stderr
    assert "earlier run" in run("in.png", *PSF, "--overwrite", "--no-variance").stderr


def test_clipping_is_counted_and_float_avoids_it():
    save("in.png", (scene(24, 32) > 128).astype(np.uint8) * 200 + 1)
    options = ("in.png", *PSF, "--weight", "0.001")
    row, exact = rows(*options)[0], rows(*options, "--float", "--overwrite")[0]
    values = tifffile.imread(exact["restored"]).round()
    assert row["out_of_range"] == np.count_nonzero((values < 0) | (values > 255)) > 0
    assert "output-clipped" not in row["notices"] and exact["out_of_range"] == 0


def test_variances_that_float32_cannot_hold_are_reported():
    np.save("in.npy", scene(24, 32, top=1e-25, dtype=float))
    assert any("float32" in warning for warning in rows("in.npy", *PSF)[0]["warnings"])


def test_a_region_is_that_part_of_the_whole():
    save("in.png", scene(40, 200))
    run("in.png", *PSF, "--float", "-o", "whole.tif")
    run("in.png", *PSF, "--float", "-o", "part.tif", "--region", "101,5,30,20", "--preview")
    assert tifffile.imread("part.tif") == pytest.approx(tifffile.imread("whole.tif")[5:25, 101:131], abs=0.3)
    assert "200 wide" in run("in.png", *PSF, "--region", "190,0,20,20", status=1).stderr


@pytest.mark.parametrize("paint", [(255, 255, 255), (255, 0, 0), (255, 128, 7)])
@pytest.mark.parametrize("shape", [(24, 32), (24, 32, 3)])
def test_a_mask_may_be_painted_in_any_colour(paint, shape):
    trusted = np.full((24, 32, 3), paint, np.uint8)
    trusted[8:14, 8:14] = 0
    save("in.png", scene(*shape)), save("mask.png", trusted)
    assert rows("in.png", *PSF, "--mask", "mask.png")[0]["missing"] == 36 * np.prod(shape[2:])
    variance = tifffile.imread("in.variance.tif")
    assert (variance[11, 11] > 1.2 * variance[11, 24]).all()


def test_each_channel_of_a_stack_gets_its_own_widefield_psf_from_the_files_voxel():
    stack = scene(6, 2, 24, 24, dtype=np.float32)
    described = {"axes": "ZCYX", "spacing": 0.6, "unit": "um"}
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(4, 4), metadata=described)
    specs = [f"widefield:na=1.4,wavelength={wavelength},index=1.515" for wavelength in (450, 650)]
    run("in.tif", "--psf", specs[0], "--psf", specs[1], *QUICK, "--preview")
    red = vbdeblur.restore(stack[:, 1], f"{specs[1]},pixel=250,step=600", method="smooth", engine="fft")
    assert tifffile.imread("in.restored.tif")[:, 1] == pytest.approx(red.mean, abs=1e-3)


def test_a_noise_image_widens_the_variance_where_it_is_high():
    save("in.png")
    tifffile.imwrite("noise.tif", np.tile(np.repeat(np.float32([1, 20]), 16), (24, 1)))
    run("in.png", *PSF, "--noise", "noise.tif")
    variance = tifffile.imread("in.variance.tif")
    assert variance[12, 24] > 2 * variance[12, 7]


def test_a_weight_that_is_not_used_is_reported():
    save("in.png")
    for method, ignored in (("smooth", False), ("vb:gaussian", True)):
        row = rows("in.png", *PSF, "--weight", "0.1", "--method", method, "--overwrite")[0]
        assert any("weight was not used" in warning for warning in row["warnings"]) == ignored


@pytest.mark.parametrize(
    ("idle", "useful", "named"),
    [
        (("--format", "jpg", "-o", "out.png"), ("--format", "jpg", "-o", "out.jpeg"), "--format jpg"),
        (("--format", "ome.tif", "-o", "out.tif"), ("--format", "tif", "-o", "out.tiff"), "--format ome.tif"),
        (("--seed", "3"), ("--seed", "3", "--draws", "1"), "--seed"),
        (("--hdu", "2"), ("--hdu", "0"), "image 2"),
        (("--recursive",), (), "--recursive"),
        (("--mask", "mask.png[2]"), ("--mask", "mask.png"), "image 2"),
    ],
)
def test_an_option_that_cannot_apply_is_named(idle, useful, named):
    save("in.png"), save("mask.png")
    (row,) = rows("in.png", *PSF, *idle)
    assert named in row["warnings"][row["notices"].index("option-unused")]
    assert "option-unused" not in rows("in.png", *PSF, *useful, "--overwrite")[0]["notices"]


def test_an_estimate_does_not_replace_a_measured_psf_of_the_same_name():
    save("in.png", scene(64, 64))
    Path("in.psf.tif").write_text("mine")
    assert "'in.psf.tif' exists" in run("in.png", "--psf", "auto", status=1).stderr
    assert Path("in.psf.tif").read_text() == "mine"


def test_an_estimated_psf_is_saved_and_can_be_given_back():
    save("in.png", scene(64, 64))
    row = rows("in.png", "--psf", "gauss:auto", *QUICK, "--preview")[0]
    assert row["psf"].startswith("gauss:") and tifffile.imread(row["psf_file"]).sum() == pytest.approx(1)
    assert load_psfs([row["psf_file"]])[0].origin == "estimate"
    run("in.png", "--psf", row["psf_file"], *QUICK, "-o", "again.png")
    with Image.open("again.png") as again, Image.open(row["restored"]) as first:
        assert np.asarray(again) == pytest.approx(np.asarray(first).astype(int), abs=1)


def test_a_region_gets_the_estimate_that_its_crop_would():
    pixels = np.hstack([scene(64, 64), np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)])
    save("in.png", pixels), save("crop.png", pixels[:, :64])
    options = ("--psf", "gauss:auto", *QUICK)
    assert (
        rows("in.png", *options, "--region", "0,0,64,64")[0]["psf"] == rows("crop.png", *options)[0]["psf"] != "gauss:0"
    )


def test_an_output_folder_that_cannot_be_made_is_named():
    save("in.png")
    assert "cannot write 'in.png/out/" in run("in.png", *PSF, "-o", "in.png/out/", status=1).stderr


def test_a_bug_shows_its_traceback_only_when_verbose(monkeypatch):
    from click.testing import CliRunner

    monkeypatch.setattr(one_file, "restore_image", lambda *args, **options: 1 / 0)
    save("in.png")
    for extra in ([], ["--verbose"]):
        result = CliRunner().invoke(cli, ["restore", "in.png", *PSF, *extra])
        assert result.exit_code == 1 and ("Traceback" in result.stderr) == bool(extra)
    assert os.listdir() == ["in.png"]


def test_a_name_cannot_send_codes_to_the_terminal():
    assert "a\\x1b[2J\\n.png" in run("a\x1b[2J\n.png", *PSF, status=1).stderr


@pytest.mark.parametrize(("option", "start", "word"), [("--method", "tik", "tikhonov"), ("--psf", "mof", "moffat:")])
def test_the_shell_completes_values(option, start, word):
    found = ShellComplete(cli, {}, "vbdeblur", "_VBDEBLUR_COMPLETE").get_completions(["restore", option], start)
    assert [item.value for item in found] == [word]


@pytest.mark.parametrize("spec", ["motion:6,30", "box:2"])
def test_a_saved_matrix_restores_as_its_kernel_does(spec):
    save("in.png")
    assert CliRunner().invoke(cli, ["psf", spec, "--matrix", "24x32", "-o", "blur.npz"]).exit_code == 0
    options = ("--method", "smooth", "--engine", "sparse", "--weight", "0.02", "--noise", "1", "--float")
    run("in.png", "--psf", "blur.npz", *options, "-o", "a.tif")
    run("in.png", "--psf", spec, *options, "-o", "b.tif")
    assert tifffile.imread("a.tif") == pytest.approx(tifffile.imread("b.tif"), abs=0.05)


def test_a_wrong_or_damaged_matrix_is_named():
    save("in.png")
    sparse.save_npz("small.npz", sparse.eye_array(100, format="csr"))
    np.savez("dense.npz", np.eye(3))
    np.savez("wild.npz", format="csr", shape=(768, 768), data=[1.0], indices=[10**9], indptr=[0] + [1] * 768)
    Path("cut.npz").write_bytes(Path("small.npz").read_bytes()[:300])
    assert "gives 100 values" in run("in.png", "--psf", "small.npz", status=2).stderr
    for name in ("dense.npz", "wild.npz", "cut.npz"):
        assert "not a whole sparse matrix" in run("in.png", "--psf", name, status=2).stderr


def test_a_region_of_a_large_image_fits_the_sparse_engine():
    save("in.png", scene(400, 400))
    options = ("in.png", "--psf", "gauss:1", "--method", "smooth", "--float")
    assert "too large for the sparse" in run(*options, "--engine", "sparse", status=1).stderr
    for engine in ("sparse", "fft"):
        run(*options, "--engine", engine, "--region", "0,0,12,12", "-o", f"{engine}.tif")
    assert tifffile.imread("sparse.tif") == pytest.approx(tifffile.imread("fft.tif"), abs=1)  # the noise's size


@pytest.mark.parametrize(("header", "options", "clipped"), [(900, (), 1), (300, (), 0), (0, ("--saturation", 900), 1)])
def test_saturation_is_the_users_or_the_headers_unless_that_is_stale(header, options, clipped):
    values = scene(40, 40, top=1200, dtype=float)
    fits.writeto("in.fits", values, fits.Header({"SATURATE": header}))
    (row,) = rows("in.fits", *PSF, *options)
    assert row["clipped"] == clipped * np.count_nonzero(values >= 900) and (values >= 900).any()


def test_sweeps_are_for_the_samplers():
    assert vbdeblur.restore(scene(12, 12), "gauss:1", method="gibbs:gaussian", sweeps=9).diagnostics["draws"] == 9
    save("in.png")
    assert "had no effect" in run("in.png", *PSF, "--sweeps", "50").stderr
