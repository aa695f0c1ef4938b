import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

from vbdeblur.errors import UsageError
from vbdeblur.files.psf import load_psf, psf
from vbdeblur.optics.measured import resample


def shake():
    """A lopsided trail whose centroid is not its origin."""
    kernel = np.zeros((21, 21))
    turn = np.linspace(0, 4, 400)
    np.add.at(kernel, ((9 + 7 * np.sin(turn)).astype(int), (2 + 4 * turn).astype(int)), 1 + turn)
    return kernel / kernel.sum()


SPOTS = {
    "gauss": psf("gauss:2"),
    "disk": np.pad(psf("disk:4"), 6),
    "moffat": psf("moffat:4,3"),
    "shake": np.pad(shake(), 4),
    "volume": psf("widefield:1.2,520,1.33,130,500")[7:-7, 60:-60, 60:-60].astype(float),
}
SPOTS["volume"] /= SPOTS["volume"].sum()
CLEAN = SPOTS | {
    "airy": psf("airy:2"),
    "tight disk": psf("disk:5"),
    "box": np.ones((20, 20)),
    "even": np.arange(1.0, 13).reshape(3, 4),
    "random": np.random.default_rng(0).random((11, 12)),
    "double image": np.diag([1.0, 0, 0, 0, 0, 0, 0, 0, 1]),
    "ring": np.pad(np.zeros((3, 3)), 1, constant_values=1),
    "lopsided wings": psf("moffat:5,1.5")[3:, :-2] * np.linspace(0.9, 1.1, 79),
}


def distance(a, b):
    """How much light would have to change, with the origins together."""
    shape = np.maximum(a.shape, b.shape) | 1
    a, b = (
        np.pad(k, [(m // 2 - n // 2, m // 2 - (n - 1) // 2) for m, n in zip(shape, k.shape, strict=True)])
        for k in (a, b)
    )
    return abs(a - b).sum()


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("scale", [1e-200, 255, 1e300])
def test_a_clean_kernel_is_only_scaled(name, scale):
    loaded = load_psf(CLEAN[name] * scale)
    assert loaded.notices == () and np.allclose(loaded.kernel, CLEAN[name] / CLEAN[name].sum(), 1e-9, 0)


@pytest.mark.parametrize("name", SPOTS)
@pytest.mark.parametrize("pedestal", [100, 0, -30])
def test_a_noisy_background_is_removed_and_reported(name, pedestal):
    true = SPOTS[name]
    loaded = load_psf(pedestal + 30000 * true / true.max() + np.random.default_rng(0).normal(0, 5, true.shape))
    assert "removed" in loaded.notices[0].sentence and distance(loaded.kernel, true) < 0.1
    assert loaded.kernel.max() == pytest.approx(true.max(), rel=0.02)


def test_no_exact_trail_is_repaired():
    rng, pixels = np.random.default_rng(0), np.arange(-24, 25)[:, None]
    for _ in range(300):
        path = (rng.normal(size=(2, 1)) + ndimage.gaussian_filter1d(rng.normal(size=(2, 96)), 9) * 9).cumsum(1)
        path = (path - path.mean(1, keepdims=True)) * rng.uniform(6, 24) / np.ptp(path, axis=1).max()
        rows, columns = (np.maximum(0, 1 - abs(pixels - line)) for line in path)
        assert load_psf(rows @ columns.T).notices == ()


def test_noise_that_was_clipped_at_zero_is_removed():
    true = np.pad(psf("gauss:2"), 8)
    assert distance(psf((2e4 * true + np.random.default_rng(0).normal(0, 5, true.shape)).clip(0)), true) < 0.05


def test_wings_below_the_noise_keep_their_light():
    true = psf("moffat:4,2")
    scale = 3000 / true.max()
    kernel = psf(100 + scale * true + np.random.default_rng(0).normal(0, 5, true.shape))
    assert true[scale * true < 20].sum() > 0.07 and kernel.max() == pytest.approx(true.max(), rel=0.04)


def test_wings_with_shot_noise_are_not_a_pedestal():
    counts = np.random.default_rng(0).poisson(1e7 * psf("moffat:4,1.8")[16:-16, 16:-16])
    assert np.allclose(psf(counts), counts / counts.sum())


def test_a_pedestal_is_found_inside_zero_padding():
    bead = 100 + 1e5 * SPOTS["disk"] + np.random.default_rng(0).normal(0, 5, SPOTS["disk"].shape)
    assert distance(psf(np.pad(bead, 20)), SPOTS["disk"]) < 0.02


def test_a_flat_floor_is_kept_unless_it_outweighs_the_spot():
    glare, pedestal = (load_psf(SPOTS["disk"] + share / SPOTS["disk"].size) for share in (0.2, 5))
    assert "was kept" in glare.notices[0].sentence and glare.kernel.min() > 0
    assert "removed" in pedestal.notices[0].sentence and distance(pedestal.kernel, SPOTS["disk"]) < 1e-9


@pytest.mark.parametrize("name", SPOTS)
def test_dark_on_white_is_inverted(name):
    loaded = load_psf(255 - 255 * SPOTS[name] / SPOTS[name].max())
    assert "inverted" in loaded.notices[0].sentence and distance(loaded.kernel, SPOTS[name]) < 0.02


@pytest.mark.parametrize("name", [*SPOTS, "tight disk"])
@pytest.mark.parametrize("padding", [0, (8, 7)])
def test_an_origin_in_the_corner_is_moved(name, padding):
    loaded = load_psf(np.fft.ifftshift(np.pad(CLEAN[name], padding)))
    assert "corner" in loaded.notices[0].sentence and distance(loaded.kernel, CLEAN[name]) < 1e-6


@pytest.mark.parametrize("kernel", [shake(), CLEAN["even"]])
@pytest.mark.parametrize("size", [100, 101, 1200])
def test_empty_margins_go_and_the_origin_stays(kernel, size):
    loaded = load_psf(np.pad(kernel, [(size // 2 - n // 2, size - size // 2 - (n + 1) // 2) for n in kernel.shape]))
    assert max(loaded.kernel.shape) <= 21 and loaded.notices == ()
    assert distance(loaded.kernel, kernel / kernel.sum()) < 1e-12


def test_a_spot_off_the_middle_is_centred_if_far_and_reported_if_near():
    far, near = (load_psf(np.pad(psf("gauss:1"), [(0, rows), (0, 0)])) for rows in (50, 4))
    assert "was centred" in far.notices[0].sentence and distance(far.kernel, psf("gauss:1")) < 1e-6
    assert "image moves" in near.notices[0].sentence and near.kernel.shape == (13, 9)


def test_small_negative_lobes_are_clipped():
    loaded = load_psf(np.array([[-0.02, 0.3, 1, 0.3, -0.02]]))
    assert "negative" in loaded.notices[0].sentence and loaded.kernel.min() == 0


def test_a_picture_of_something_else_is_doubted():
    assert "one whole point" in load_psf(np.add.outer(np.arange(40.0), np.arange(50))).notices[-1].sentence


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((5, 5)), "no light"),
        (-np.ones((3, 3)), "no light"),
        (np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]]), "sharpening"),
        (np.array([[1, np.nan]]), "NaN"),
        (np.ones((2, 2, 2, 5, 5)), "5 axes"),
        (np.ones(()), "0 axes"),
        (np.ones((0, 3)), "empty"),
        (np.ones((3, 3), complex), "real numbers"),
        (np.array([["a"]]), "real numbers"),
        (np.ones((1, 2000)), "limit"),
        (np.broadcast_to(1.0, (10**5, 10**5)), "limit"),
    ],
)
def test_what_is_no_psf_is_refused(values, cause):
    with pytest.raises(UsageError, match=cause):
        psf(values)


@pytest.mark.parametrize(("before", "after"), [(4, 2), (2, 3)])
def test_resampling_keeps_the_physical_width_and_the_origin(before, after):
    even = np.pad(psf(f"gauss:{before}"), (1, 0))
    assert distance(resample(even, [after / before] * 2), psf(f"gauss:{after}")) < 0.03


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    arrays.arrays(
        st.sampled_from(["u1", ">i2", "f2", "f4", "f8", "?"]), arrays.array_shapes(min_dims=1, max_dims=3, max_side=14)
    )
)
@pytest.mark.filterwarnings("error")
def test_any_array_gives_a_kernel_or_a_refusal(values):
    original = values.copy()
    try:
        kernel = psf(values)
    except UsageError as error:
        assert str(error).startswith("PSF array: ")
    else:
        assert kernel.ndim in (2, 3) and kernel.min() >= 0 and kernel.sum() == pytest.approx(1)
    assert values.tobytes() == original.tobytes()
