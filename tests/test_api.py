import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from restoring import scene

import vbdeblur
from vbdeblur.core.notices import Notice
from vbdeblur.files.psf import Setting, load_psfs
from vbdeblur.pipeline import tiles
from vbdeblur.pipeline.plan import Report
from vbdeblur.pipeline.run import Summary

QUICK = {"method": "smooth", "engine": "fft"}


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    st.tuples(st.integers(1, 20), st.integers(1, 20)),
    st.sampled_from(["?", "u1", "i1", ">u2", "i2", "u4", "i8", "f2", "f4", ">f8"]),
    st.sampled_from([None, 1, 2, 3]),
    st.sampled_from(["gauss:0", "gauss:0.7", "box:2", "motion:3,30"]),
)
def test_any_shape_and_type_comes_back_finite_in_its_shape(shape, dtype, channels, spec):
    image = np.random.default_rng(0).integers(0, 100, shape + ((channels,) if channels else ())).astype(dtype)
    before = image.copy()
    result = vbdeblur.restore(image, spec, channel_axis=-1 if channels else None, **QUICK)
    assert result.mean.shape == result.variance.shape == image.shape
    assert result.mean.dtype == np.result_type(image.dtype, np.float32)
    assert np.isfinite(result.mean).all() and np.isfinite(result.variance).all() and result.variance.min() >= 0
    assert np.array_equal(image, before)


def test_the_channel_axis_may_be_anywhere():
    image = scene(24, 28, 3)
    last = vbdeblur.restore(image, "gauss:1", channel_axis=-1, **QUICK)
    first = vbdeblur.restore(np.moveaxis(image, -1, 0), "gauss:1", channel_axis=0, **QUICK)
    assert np.array_equal(np.moveaxis(first.mean, 0, -1), last.mean)


def test_each_plane_and_each_channel_is_restored_as_it_would_be_alone():
    stack, specs = scene(2, 24, 28), ["gauss:0.6", "gauss:1.2"]
    alone = [vbdeblur.restore(plane, spec, **QUICK).mean for plane, spec in zip(stack, specs, strict=True)]
    assert np.array_equal(vbdeblur.restore(stack, specs, channel_axis=0, **QUICK).mean, alone)
    assert np.array_equal(vbdeblur.restore(stack, specs[1], **QUICK).mean[1], alone[1])


def test_a_3d_psf_restores_the_volume_as_one():
    kernel = np.einsum("i,j,k", *[[1, 4, 1]] * 3)
    assert len(vbdeblur.restore(scene(6, 16, 16), kernel, **QUICK).reports) == 1


def test_a_mask_a_masked_array_and_nans_agree():
    image, trusted = scene(32, 32, dtype=np.float32), np.ones((32, 32), bool)
    trusted[10:16, 10:16] = False
    masked = vbdeblur.restore(np.where(trusted, image, 1e6), "gauss:1", mask=trusted, **QUICK)
    for other in (np.where(trusted, image, np.nan), np.ma.array(image, mask=~trusted)):
        assert vbdeblur.restore(other, "gauss:1", **QUICK).mean == pytest.approx(masked.mean, abs=0.01)
    assert masked.variance[13, 13] > 1.2 * masked.variance[24, 24]


def test_an_empty_plane_does_not_cost_the_stack():
    stack = scene(2, 20, 20, dtype=np.float32)
    stack[0] = np.nan
    result = vbdeblur.restore(stack, "gauss:1", **QUICK)
    assert np.isinf(result.variance[0]).all() and np.isfinite(result.mean[1]).all()
    assert any("every pixel is missing" in warning for warning in result.warnings)


@pytest.mark.parametrize("method", ["smooth", "vb"])
def test_tiles_leave_no_seam_and_do_not_depend_on_the_workers(monkeypatch, method):
    image = scene(80, 260)
    entire = vbdeblur.restore(image, "gauss:1", method=method)
    monkeypatch.setitem(tiles.BLOCK_PIXELS, 2, 100**2)
    shares = []
    tiled = vbdeblur.restore(image, "gauss:1", method=method, jobs=2, progress=shares.append)
    assert len(shares) > 1 and shares[-1] == 1
    # By column, since a seam would be one.
    assert np.sqrt(((tiled.mean - entire.mean) ** 2 / entire.variance).mean(0)).max() < 0.2
    assert (tiled.variance / entire.variance).mean(0) == pytest.approx(1, abs=0.1)
    frugal = vbdeblur.restore(image, "gauss:1", method=method, jobs=1, memory=1)
    assert np.array_equal(frugal.mean, tiled.mean) and np.array_equal(frugal.variance, tiled.variance)


def test_a_formula_keeps_its_displayed_angle_when_the_first_row_is_at_the_bottom():
    mirrored = load_psfs(["motion:9,30"], Setting(bottom_up=True))[0].kernel
    assert mirrored == pytest.approx(vbdeblur.psf("motion:9,-30"), abs=1e-4)
    given = vbdeblur.psf("motion:9,30")
    assert load_psfs([given], Setting(bottom_up=True))[0].kernel == pytest.approx(given)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((9, 9, 3)), {}, "channel_axis=-1"),
        (np.zeros(9), {}, "axes"),
        (np.zeros((0, 9)), {}, "empty"),
        (np.zeros((9, 9), complex), {}, "real numbers"),
        (np.full((9, 9), np.nan), {}, "every pixel is missing"),
        (np.zeros((9, 9)), {"channel_axis": 2}, "no channel axis"),
        (np.zeros((9, 9)), {"axes": "ZYX"}, "do not fit"),
        (np.zeros((9, 9)), {"mask": np.ones((4, 4))}, "mask is 4 x 4"),
        (np.zeros((9, 9)), {"noise": np.zeros((9, 9))}, "zero or negative"),
        (np.zeros((9, 9)), {"noise": 0}, "noise must be"),
        (np.zeros((9, 9)), {"psf": np.ones((3, 3, 3))}, "PSF is 3-D"),
        (np.zeros((9, 9)), {"psf": ["gauss:1", "gauss:2"]}, "one per channel"),
        (np.zeros((9, 9)), {"method": "magic"}, "unknown method"),
        (np.zeros((9, 9)), {"jobs": 0}, "jobs"),
    ],
)
def test_a_wrong_call_names_its_cause(image, options, cause):
    with pytest.raises(vbdeblur.DeblurError, match=cause):
        vbdeblur.restore(image, **({"psf": "gauss:1"} | options))


def test_help_needs_no_numpy():
    code = (
        "import sys; from vbdeblur.cli import cli\n"
        "for words in (['--help'], ['restore', '--help']): cli(words, standalone_mode=False)\n"
        "sys.exit('numpy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("vb:emission") == 2


def test_a_stack_gives_each_kind_of_warning_once():
    summary = Summary()
    for notices in (
        (Notice("a", "The PSF is 12% off."),),
        (Notice("a", "The PSF is 9.5% off."), Notice("b", "It is dark.")),
    ):
        summary.add(Report("smooth", 1.0, (), notices=notices))
    assert summary.warnings == ["The PSF is 12% off.", "It is dark."]


@pytest.mark.parametrize(
    "options",
    [
        {"memory": "1G"},
        {"memory": 1e9, "jobs": np.int64(2)},
        {"seed": None},
        {"noise": 1e30},
        {"noise": 1e-300},
        {"noise": np.float32(2), "strength": np.float64(2), "seed": np.uint8(3)},
        {"noise": np.where(np.eye(24), 1e38, 2)},
        {"strength": 1e-6},
        {"strength": 1e6},
        {"weight": 1e-12},
        {"weight": 1e12},
    ],
    ids=lambda options: " ".join(
        f"{name}={np.max(value) if np.ndim(value) else value}" for name, value in options.items()
    ),
)
@pytest.mark.parametrize("method", ["vb", "smooth"])
@pytest.mark.filterwarnings("error")
def test_unusual_arguments_work(options, method):
    result = vbdeblur.restore(scene(24, 24), "gauss:1", method=method, **options)
    assert np.isfinite(result.mean).all() and np.isfinite(result.variance).all()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("memory", ["lots", "1", 0, np.nan, [1]]),
        ("seed", [-1, 1.5, "1"]),
        ("jobs", [0, 1.5, "2"]),
        ("noise", ["2", 0, np.inf, 1j, [[1, 2], [3]]]),
        ("strength", [None, "1", 1e300, [1]]),
        ("weight", [None, "much", 1e300, [1]]),
        ("method", [None, ["vb"]]),
        ("engine", [None, np.ones(2)]),
        ("mask", ["mask.png"]),
        ("axes", [3]),
        ("progress", [True]),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(name, values):
    for value in values:
        with pytest.raises(vbdeblur.UsageError, match=name):
            vbdeblur.restore(scene(24, 24), "gauss:1", **{name: value})


def test_a_cube_of_psfs_serves_a_bare_cube_of_bands():
    psfs = np.array([np.pad(vbdeblur.psf(f"gauss:{sigma}"), 6 - 4 * sigma) for sigma in (1, 1)])
    bands = np.random.default_rng(0).normal([[[10]], [[500]]], 1, (2, 24, 24))
    result = vbdeblur.restore(bands, psfs, method="smooth")
    assert len(result.psfs) == 2 and result.mean.mean((1, 2)) == pytest.approx([10, 500], abs=0.3)
