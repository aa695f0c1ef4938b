import numpy as np
import pytest
from scipy import signal

from vbdeblur.errors import UsageError
from vbdeblur.optics.blur import Blur

SHAPES = [((4,), (9,)), ((4, 6), (7, 5)), ((5, 2), (1, 8)), ((8, 7), (3, 2)), ((1, 1), (4, 4)), ((2, 3, 4), (3, 5, 4))]


@pytest.fixture(params=SHAPES, ids=str)
def blur(request):
    kernel_shape, frame_shape = request.param
    return Blur(np.random.default_rng(0).random(kernel_shape), frame_shape)


def test_operator_and_matrix_are_the_valid_convolution(blur):
    scene = np.random.default_rng(1).random(blur.scene_shape)
    expected = signal.convolve(scene, blur.kernel, "valid", "direct").ravel()
    assert blur @ scene.ravel() == pytest.approx(expected, rel=1e-12)
    assert blur.tosparse() @ scene.ravel() == pytest.approx(expected, rel=1e-12)


def test_adjoint(blur):
    frame, scene = (np.random.default_rng(n).normal(size=n) for n in blur.shape)
    assert frame @ (blur @ scene) == pytest.approx((blur.T @ frame) @ scene, rel=1e-10)
    assert blur.T @ np.eye(len(frame)) == pytest.approx(blur.tosparse().T.toarray(), abs=1e-12)


def test_a_point_at_the_origin_shows_the_scene_under_the_frame(blur):
    point = signal.unit_impulse(blur.kernel.shape, "mid")
    scene = np.random.default_rng(2).random(blur.scene_shape)
    assert Blur(point, blur.frame_shape).apply(scene) == pytest.approx(scene[blur.frame])


def test_float32_stays_float32():
    blur = Blur(np.ones((3, 2), np.float32), (4, 4))
    assert (blur @ np.ones(blur.shape[1], np.float32)).dtype == np.float32


def test_the_matrix_stores_no_zeros():
    assert Blur(np.eye(3), (4, 5)).tosparse().nnz == 3 * 20


def test_impossible_requests_are_refused():
    with pytest.raises(UsageError, match="can't blur"):
        Blur(np.ones((3, 3, 3)), (8, 8))
    with pytest.raises(UsageError, match="limit"):
        Blur(np.ones((9, 9)), (100_000, 100_000)).tosparse()
