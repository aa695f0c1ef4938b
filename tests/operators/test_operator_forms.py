"""Every form of the operator against its own matrix, and every method through every form."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from photographs import CAMERA, coverage, rms
from scipy import ndimage, signal, sparse
from solver_problems import SKEW, blocks, likelihood

import vbdeblur
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.grid import Grid
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.model.noise import Noise
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.operators.convolution import Convolution
from vbdeblur.operators.field import Field
from vbdeblur.operators.matrix import Matrix
from vbdeblur.operators.sampled import Sampled
from vbdeblur.operators.stack import Stack
from vbdeblur.solvers.fitting import fit_method
from vbdeblur.solvers.split_spectrum import errors_of

KERNELS = np.array([[SKEW, SKEW[::-1]], [SKEW[:, ::-1], np.ones((3, 4)) / 12]])
FORMS = {
    "kernel": lambda shape: Convolution(SKEW, shape),
    "confined": lambda shape: Convolution(np.pad(SKEW, 2, "edge") / np.pad(SKEW, 2, "edge").sum(), shape).confined(
        [1, 2]
    ),
    "field": lambda shape: Field(KERNELS, shape),
    "stack": lambda shape: Stack([Convolution(kernel, shape) for kernel in KERNELS[0]]),
    "sampled": lambda shape: Sampled(Convolution(SKEW, shape), 2),
    "sampled field": lambda shape: Sampled(Field(KERNELS, shape), 3),
    "sampled shots": lambda shape: Stack([Sampled(Convolution(kernel, shape), 2) for kernel in KERNELS[0]]),
    "matrix": lambda shape: Matrix.of(3 * Field(KERNELS, shape).tosparse(), shape),
    "linear operator": lambda shape: Matrix.of(vbdeblur.Blur(KERNELS, shape), shape),
}


@pytest.fixture(params=FORMS)
def operator(request):
    return FORMS[request.param]((12, 18)).padded(4)


def random(shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def test_the_product_and_the_adjoint_are_the_matrixs(operator):
    scene, frame, matrix = random(operator.scene_shape), random(operator.frame_shape), operator.tosparse()
    assert operator.apply(scene).ravel() == pytest.approx(matrix @ scene.ravel(), abs=1e-9)
    assert operator.apply_adjoint(frame).ravel() == pytest.approx(matrix.T @ frame.ravel(), abs=1e-9)
    assert np.vdot(frame, operator.apply(scene)) == pytest.approx(np.vdot(operator.apply_adjoint(frame), scene))


def test_the_fast_path_is_the_product(operator):
    grid, frame = operator.grid, random(operator.frame_shape).astype(np.float32)
    image = random(grid.shape).astype(np.float32)
    spectrum = grid.forward(image, None)
    if not isinstance(operator, Convolution) or operator.scene_shape == (14, 21):  # else the margin is scene too
        assert operator.predict(spectrum) == pytest.approx(operator.apply(image[grid.scene]), abs=1e-5)
    assert grid.dot(operator.gather(frame), spectrum) == pytest.approx(np.vdot(frame, operator.predict(spectrum)), 1e-4)


@pytest.mark.parametrize("form", sorted(set(FORMS) - {"confined"}))
def test_a_crop_sees_the_same_scene(form):
    operator = FORMS[form]((18, 24))
    scene, part = random(operator.scene_shape), operator.crop(np.s_[1:5, 2:7])
    corner = np.multiply((1, 2), operator.scale) + [
        a.start - b.start for a, b in zip(operator.frame, part.frame, strict=True)
    ]
    seen = scene[corner[0] :, corner[1] :][: part.scene_shape[0], : part.scene_shape[1]]
    assert part.apply(seen) == pytest.approx(operator.apply(scene)[..., 1:5, 2:7])


def test_the_regularised_solve_is_that_of_dense_algebra(operator):
    grid, values = operator.grid, random(operator.frame_shape).astype(np.float32)
    seen, pixels = random(operator.frame_shape) > -1, np.eye(grid.size, dtype=np.float32).reshape(-1, *grid.shape)
    rows = np.array([operator.predict(grid.forward(pixel))[seen] for pixel in pixels], float).T
    penalty = np.array([grid.filter(pixel, 0.01 + 0.1 * grid.laplacian).ravel() for pixel in pixels])
    exact = np.linalg.solve(rows.T @ rows + penalty, rows.T @ values[seen])
    found = operator.least_squares(values, seen, lambda laplacian: 0.01 + 0.1 * laplacian, 200, 1e-11)
    assert grid.inverse(found).ravel() == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(("shots", "scale"), [(1, 2), (1, 3), (2, 2)])
def test_the_wiener_variance_under_aliasing_is_that_of_dense_algebra(shots, scale):
    operator = Stack([Sampled(Convolution(kernel, (12, 12)), scale) for kernel in KERNELS[0, :shots]])
    grid, rows = Grid((12, 12), (1, 1)), []
    pixels = np.eye(grid.size).reshape(-1, *grid.shape)
    for kernel in KERNELS[0, :shots]:
        rows += [np.array([grid.filter(p, grid.transfer(kernel))[::scale, ::scale].ravel() for p in pixels]).T]
    rows, penalty = np.vstack(rows), lambda laplacian: 0.001 + 0.01 * laplacian
    exact = np.linalg.inv(rows.T @ rows + [grid.filter(p, penalty(grid.laplacian)).ravel() for p in pixels])
    found = 1 / (operator.mtf2(grid) * operator.unaliased(grid, penalty) + penalty(grid.laplacian))
    assert grid.mean(found) == pytest.approx(np.diag(exact).mean(), rel=1e-3)


def test_shots_are_their_blurs_one_above_the_other():
    scene = random((11, 15))
    expected = [signal.convolve2d(scene, kernel, "valid") for kernel in KERNELS[0]]
    assert FORMS["stack"]((9, 12)).apply(scene) == pytest.approx(np.array(expected))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_a_sampled_box_is_the_mean_in_each_pixel(scale):
    operator = Sampled(Convolution(np.ones((scale, scale)) / scale**2, (12, 24)), scale)
    scene = random(operator.scene_shape)
    expected = scene[operator.frame].reshape(12 // scale, scale, -1, scale).mean((1, 3))
    assert operator.apply(scene) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["vb:patch", "vb:emission", "smooth", "vb:tv"])
@pytest.mark.parametrize("form", ["stack", "sampled", "sampled shots", "matrix"])
def test_a_method_restores_through_any_form(method, form):
    operator = FORMS[form]((48, 54))
    scene = blocks(operator.scene_shape, 7)
    if method == "vb:emission":
        scene = ndimage.gaussian_filter(5.0 * (random(operator.scene_shape) > 2.3), 0.7)
    data = likelihood(operator.apply(scene) + 0.01 * random(operator.frame_shape), operator, 0.01)
    data = replace(data, spectra=replace(fit_spectra([scene], np.ones((1, 1)), Noise(1e-4, doubt=0)), white=1e-4))
    result, truth = fit_method(method, [data], Settings()).solve(data), scene[operator.frame]
    assert rms(result.mean, truth) < 0.85 * rms(operator.lift(data.values), truth)
    assert coverage(result, truth) > 0.8
    (draw,) = pickle.loads(pickle.dumps(errors_of(data, result))).draws([WhiteNoise((0,))])
    assert rms(draw / np.sqrt(result.variance)) == pytest.approx(1, abs=0.35)


def rows_smeared(side):
    """Each row by a length of its own, which no field describes."""
    near = [(abs(np.arange(side)[:, None] - np.arange(side)) <= 1 + row // 3 % 3) * 1.0 for row in range(side)]
    return sparse.block_diag([sparse.csr_array(each / each.sum(1, keepdims=True)) for each in near], "csr")


@pytest.mark.parametrize("method", ["vb", "smooth", "em:tv"])
@pytest.mark.parametrize("gain", [1, 40])
def test_a_users_matrix_is_what_is_inverted(method, gain):
    scene, matrix = CAMERA[20:84, 40:104], gain * rows_smeared(64)
    frame = (matrix @ scene.ravel()).reshape(64, 64) + gain * random((64, 64))
    result = vbdeblur.restore(frame, matrix, method=method)
    assert rms(result.mean, scene) < 0.65 * rms(frame / gain, scene) and coverage(result, scene) > 0.85


def test_an_operator_may_move_the_picture_and_leave_pixels_out():
    scene, order = CAMERA[20:84, 40:104], np.arange(64 * 64).reshape(64, 64)[:, ::-1].ravel()
    recorded = random((64 * 64,)) > -1.2
    matrix = sparse.diags_array(1.0 * recorded) @ rows_smeared(64)[order]
    frame = (matrix @ scene.ravel()).reshape(64, 64) + recorded.reshape(64, 64) * random((64, 64))
    result = vbdeblur.restore(frame, matrix)
    assert rms(result.mean, scene) < 0.75 * rms(rows_smeared(64) @ scene.ravel(), scene.ravel())


@pytest.mark.parametrize("method", ["vb:patch", "vb:emission", "tikhonov", "vb:lasso"])
def test_a_subclass_of_blur_is_called(method):
    class Failing(vbdeblur.Blur):
        def apply(self, scene):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        vbdeblur.restore(CAMERA[:30, :30], Failing(SKEW, (30, 30)), method=method)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (sparse.eye_array(99), "gives 99 values"),
        (sparse.eye_array(100, 97), "no scene"),
        (sparse.eye_array(100) * 1j, "must be real"),
        (sparse.eye_array(100) * np.nan, "not finite"),
        (sparse.eye_array(100) - sparse.eye_array(100, k=1) - sparse.eye_array(100, k=-99), "no blur"),
        (sparse.linalg.LinearOperator((100, 100), np.cumsum, dtype=float), "no adjoint"),
        (sparse.linalg.LinearOperator((100, 100), np.cumsum, np.cumsum, dtype=float), "not the adjoint"),
    ],
)
def test_an_unusable_operator_is_refused_by_its_cause(matrix, cause):
    with pytest.raises(vbdeblur.UsageError, match=cause):
        vbdeblur.restore(random((10, 10)), matrix)
