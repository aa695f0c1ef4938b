import numpy as np
import pytest
from scipy import signal

from vbdeblur.errors import UsageError
from vbdeblur.optics.blur import Blur

KERNELS = [((4,), (9,)), ((4, 6), (7, 5)), ((5, 2), (1, 8)), ((8, 7), (3, 2)), ((1, 1), (4, 4)), ((2, 3, 4), (3, 5, 4))]
FIELDS = [((3, 4, 3, 4), (11, 9)), ((1, 2, 5, 2), (4, 8)), ((2, 1, 1, 1), (5, 3)), ((7, 6, 4, 5), (3, 1))]


@pytest.fixture(params=KERNELS + FIELDS, ids=str)
def blur(request):
    kernel_shape, frame_shape = request.param
    return Blur(np.random.default_rng(0).random(kernel_shape), frame_shape)


@pytest.mark.parametrize(("kernel_shape", "frame_shape"), KERNELS, ids=str)
def test_one_kernel_is_the_valid_convolution(kernel_shape, frame_shape):
    kernel = np.random.default_rng(0).random(kernel_shape)
    blur = Blur(kernel, frame_shape)
    scene = np.random.default_rng(1).random(blur.scene_shape)
    assert blur.apply(scene) == pytest.approx(signal.convolve(scene, kernel, "valid", "direct"), rel=1e-12)
    assert np.array_equal(blur.kernel, kernel)


def test_a_field_spreads_each_point_by_its_own_kernel():
    field = np.random.default_rng(0).random((3, 2, 3, 3))
    blur, field = Blur(field, (9, 5)), field / field.sum((2, 3), keepdims=True)
    points = {
        (4, 4): field[1, 1],
        (1, 2): (0.75 * field[0] + 0.25 * field[1]).mean(0),
        (9, -1): field[2, 0],  # past the frame
    }
    for (row, column), kernel in points.items():
        point = signal.unit_impulse(blur.scene_shape, (row + 1, column + 1))
        assert blur.kernel_at((row, column)) == pytest.approx(kernel)
        assert blur.apply(point) == pytest.approx(signal.convolve(point, kernel, "valid", "direct"), abs=1e-14)


def test_the_operator_is_its_matrix(blur):
    scene = np.random.default_rng(1).random(blur.shape[1])
    assert blur @ scene == pytest.approx(blur.tosparse() @ scene, rel=1e-12)


def test_adjoint(blur):
    frame, scene = (np.random.default_rng(n).normal(size=n) for n in blur.shape)
    assert frame @ (blur @ scene) == pytest.approx((blur.T @ frame) @ scene, rel=1e-10)
    assert blur.T @ np.eye(len(frame)) == pytest.approx(blur.tosparse().T.toarray(), abs=1e-12)


def test_a_crop_gives_that_part_of_the_frame(blur):
    rng = np.random.default_rng(2)
    scene = rng.random(blur.scene_shape)
    for _ in range(8):
        region = tuple(slice(*np.sort(rng.choice(n + 1, 2, replace=False))) for n in blur.frame_shape)
        seen = (slice(part.start, part.stop + k - 1) for part, k in zip(region, blur.kernel_shape, strict=True))
        assert blur.crop(region).apply(scene[*seen]) == pytest.approx(blur.apply(scene)[region])


def test_a_point_at_the_origin_shows_the_scene_under_the_frame(blur):
    point = signal.unit_impulse(blur.kernel_shape, "mid")
    scene = np.random.default_rng(2).random(blur.scene_shape)
    assert Blur(point, blur.frame_shape).apply(scene) == pytest.approx(scene[blur.frame])


def test_the_rms_kernel_passes_the_mean_power():
    narrow, wide = (np.outer(*[signal.windows.gaussian(21, width)] * 2) for width in (1, 2))
    blur = Blur([[narrow, wide]], (8, 8))
    passed = [abs(np.fft.fft2(kernel, (32, 32))) ** 2 for kernel in (*blur.operator.kernels[0], blur.rms_kernel())]
    assert passed[2] == pytest.approx((passed[0] + passed[1]) / 2, abs=0.01)


@pytest.mark.parametrize("shape", [(3, 2), (2, 2, 3, 2)])
def test_float32_stays_float32(shape):
    blur = Blur(np.ones(shape, np.float32), (4, 4))
    assert (blur @ np.ones(blur.shape[1], np.float32)).dtype == (blur.T @ np.ones(16, np.float32)).dtype == np.float32


def test_the_matrix_stores_no_zeros():
    assert Blur(np.eye(3), (4, 5)).tosparse().nnz == 3 * 20


def test_impossible_requests_are_refused():
    with pytest.raises(UsageError, match="can't blur"):
        Blur(np.ones((3, 3, 3)), (8, 8))
    with pytest.raises(UsageError, match="limit"):
        Blur(np.ones((9, 9)), (100_000, 100_000)).tosparse()
    with pytest.raises(UsageError, match="in order"):
        Blur(np.ones((2, 1, 3, 3)), (8, 8), nodes=([5, 2], [0]))
