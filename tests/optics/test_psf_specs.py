import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vbdeblur.errors import UsageError
from vbdeblur.files.psf import psf
from vbdeblur.optics.specs import BLIND, FAMILIES, MICROSCOPES, is_blind, mirror_spec, needs_voxel, parse_spec

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
OIL = "widefield:na=1.4,wavelength=520,index=1.515"


def moments(kernel):
    """The centroid and covariance, as (right, up) from the origin."""
    rows, columns = np.indices(kernel.shape)
    places = np.array([columns - kernel.shape[1] // 2, kernel.shape[0] // 2 - rows]).reshape(2, -1)
    return places @ kernel.ravel(), np.cov(places, aweights=kernel.ravel(), ddof=0)


def test_gauss_has_its_widths_and_angle():
    variances, directions = np.linalg.eigh(moments(psf("gauss:3,1,30"))[1])
    assert np.sqrt(variances) == pytest.approx([1, 3], rel=0.01)
    assert directions[1, 1] / directions[0, 1] == pytest.approx(math.tan(math.radians(30)), rel=0.01)


@pytest.mark.parametrize("angle", [0, 30, 90, 135, -20])
def test_motion_runs_counter_clockwise_as_displayed(angle):
    heading = np.array([math.cos(math.radians(angle)), math.sin(math.radians(angle))])
    assert moments(psf(f"motion:24,{angle}"))[1] == pytest.approx(48 * np.outer(heading, heading), abs=0.2)


def test_disk_box_moffat_and_airy_have_their_sizes():
    assert psf("disk:4").max() == pytest.approx(1 / (16 * math.pi))
    assert psf("box:4") == pytest.approx(np.full((4, 4), 1 / 16))
    moffat, airy = (kernel[len(kernel) // 2, len(kernel) // 2 :] for kernel in (psf("moffat:4,3"), psf("airy:3")))
    assert moffat[2] / moffat[0] == pytest.approx(0.5)
    assert airy[3] < 1e-12 < airy[:3].min()


@pytest.mark.parametrize("spec", ["gauss:0", "disk:0", "motion:0", "box:1", "moffat:0", "airy:0"])
def test_no_size_is_no_blur(spec):
    assert psf(spec).tolist() == [[1.0]]


def test_case_spaces_and_names_do_not_matter():
    assert np.array_equal(psf("Motion: angle=30, length=15"), psf("motion:15,30"))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("gauss:-1", "negative"),
        ("gauss:two", "not a number"),
        ("gauss:nan", "not a number"),
        ("gaus:2", "did you mean something like gauss:2"),
        ("gaussian:2", "did you mean something like gauss:2"),
        ("gauss", "missing"),
        ("gauss:1,5", "decimals take a point"),
        ("gauss:5,0,30", "motion"),
        ("disk:4,5", "decimals take a point"),
        ("motion:", "missing"),
        ("box:2.5", "whole number"),
        ("box:auto", "only auto"),
        ("auto", "estimated from an image"),
        ("moffat:4,1", "beta"),
        ("nowhere.png", "neither a file"),
        (".", "folder"),
        (OIL, "pixel="),
        (OIL + ",pixel=65", "step="),
        (OIL + ",pixel=0.065,step=0.2", "nanometres"),
        (OIL + ",na=1", "twice"),
        ("confocal", "missing"),
        (OIL + ",pixel=5000,step=1e6", "too many wavelengths"),
        (OIL + ",pixel=65,step=200,depth=10", "sample="),
        (OIL + ",pixel=65,step=200,sample=1.33,depth=1e4", "micrometres"),
        ("confocal:1.4,520,488,1.515,50,65,200", "Airy units"),
        ("widefield:1.4,520,1.33,65,200", "below the refractive index"),
        ("widefield:0.1,520,1,5,5", "limit"),
        *((f"{name}:{size}", "limit") for name in FAMILIES if name not in MICROSCOPES for size in ("1e9", "1e308")),
    ],
)
def test_a_bad_spec_is_quoted_with_its_cause(spec, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        psf(spec)
    assert f"'{spec}'" in str(caught.value)


def test_which_specs_wait_for_the_image():
    assert all(map(is_blind, BLIND)) and not any(map(is_blind, ["gauss:2", np.ones((3, 3))]))
    assert needs_voxel(OIL) and needs_voxel(OIL + ",step=200")
    assert not any(map(needs_voxel, [OIL + ",pixel=65,step=200", "gauss:2", "auto", np.ones((3, 3))]))


@seeded
@given(st.text() | st.builds("{}:{}".format, st.sampled_from(list(FAMILIES)), st.text("0123456789.,=-+e nai:\0٣")))
def test_any_text_is_parsed_or_refused_by_name(spec):
    try:
        assert parse_spec(spec) is not None
    except UsageError as error:
        assert spec in str(error)


@seeded
@given(
    st.sampled_from(["gauss", "disk", "motion", "moffat", "airy"]),
    st.lists(st.floats(0, 12) | st.sampled_from([5e-324, 1e300, -1.0, 0.5, 1.0000001]), min_size=1, max_size=3),
)
@pytest.mark.filterwarnings("error")
def test_any_numbers_give_a_centred_kernel_or_a_refusal(family, numbers):
    spec = f"{family}:{','.join(map(repr, numbers))}"
    try:
        kernel = psf(spec)
    except UsageError as error:
        assert spec in str(error)
    else:
        assert kernel.min() >= 0 and kernel.sum() == pytest.approx(1)
        assert moments(kernel)[0] == pytest.approx([0, 0], abs=1e-6)


def test_formulas_and_arrays_import_only_numpy():
    code = (
        "import sys; from vbdeblur.files.psf import psf; psf(psf('gauss:2'));"
        "sys.exit(' '.join({'scipy', 'skimage', 'astropy', 'PIL', 'tifffile'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize("spec", ["motion:9,30", "gauss:3,1,100", "moffat:4,3", "disk:2"])
def test_a_mirrored_spec_gives_the_kernel_upside_down(spec):
    assert psf(mirror_spec(spec)) == pytest.approx(psf(spec)[::-1], abs=1e-4)
