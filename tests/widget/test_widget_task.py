"""The widget's logic, on stand-ins for napari's layers. It needs neither napari nor a display."""

from concurrent.futures import CancelledError
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
from photographs import CAMERA
from scipy import ndimage

import vbdeblur
from vbdeblur.errors import UsageError
from vbdeblur.widget.task import Task

BLURRED = ndimage.gaussian_filter(CAMERA[:96, :96].astype(float), 1.5) + np.random.default_rng(0).normal(0, 1, (96, 96))


class Layer:
    """A pixel's place in the world is affine(translate + scale · index), as in napari."""

    def __init__(self, data, rgb=False, scale=1, translate=0, affine=None, **others):
        self.data, self.rgb, self.multiscale, self.name = data, rgb, isinstance(data, list), "shot"
        shape = (data[0] if self.multiscale else data).shape
        n = self.ndim = len(shape) - rgb
        self.scale, self.translate = np.ones(n) * scale, np.ones(n) * translate
        self.affine = SimpleNamespace(affine_matrix=np.eye(n + 1) if affine is None else affine)
        self.corner_pixels = np.array([[0] * n, np.subtract(shape[:n], 1)])
        self.units, self.axis_labels = ("pixel",) * n, tuple(map(str, range(-n, 0)))
        self.rotate = self.shear = self.contrast_limits = self.colormap = self.gamma = self.blending = None
        vars(self).update(others)

    def data_to_world(self, index):
        return (self.affine.affine_matrix @ [*(self.translate + self.scale * index), 1])[:-1]

    def world_to_data(self, point):
        return (np.linalg.solve(self.affine.affine_matrix, [*point, 1])[:-1] - self.translate) / self.scale


def dims(*sliders):
    return SimpleNamespace(point=(*sliders, 0, 0), displayed=(len(sliders), len(sliders) + 1))


def run(image, psf="gauss:1.5", view=None, **options):
    outcome = Task(image, psf, view or dims(), method="smooth", **options).run()
    return [Layer(values, **keywords) for values, keywords in outcome.layers]


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call of `vbdeblur.restore`."""
    found, restore = [], vbdeblur.restore
    monkeypatch.setattr(
        vbdeblur, "restore", lambda *given, **named: found.append((given, named)) or restore(*given, **named)
    )
    return found


def test_the_whole_layer_gives_what_the_python_call_does():
    psf, deviation, restored = run(
        Layer(BLURRED, corner_pixels=np.array([[9, 9], [40, 40]])), in_view=False, strength=2
    )
    expected = vbdeblur.restore(BLURRED, "gauss:1.5", method="smooth", strength=2)
    assert np.array_equal(restored.data, expected.mean) and np.allclose(deviation.data**2, expected.variance)
    assert np.array_equal(psf.data, expected.psf) and restored.name == "shot restored"


def test_the_part_in_view_lies_on_the_pixels_that_it_came_from(calls):
    turn = np.array([[0.6, -0.8, 5], [0.8, 0.6, -9], [0, 0, 1]])
    image = Layer(
        BLURRED, scale=(2, 0.5), translate=(30, -7), affine=turn, corner_pixels=np.array([[10, 20], [59, 79]])
    )
    restored = run(image)[-1]
    assert np.array_equal(calls[0][0][0], BLURRED[10:60, 20:80])
    assert restored.data_to_world((3, 4)) == pytest.approx(image.data_to_world((13, 24)))


def test_a_pyramid_is_restored_at_full_size_whichever_level_is_shown(calls):
    levels = {"data_level": 1, "downsample_factors": np.array([[1, 1], [4, 4]])}
    run(Layer([BLURRED, BLURRED[::4, ::4]], corner_pixels=np.array([[2, 5], [13, 23]]), **levels))
    assert np.array_equal(calls[0][0][0], BLURRED[8:56, 20:96])


@pytest.mark.parametrize("samples", [3, 4])
def test_colours_keep_their_type_and_alpha(samples):
    pixels = np.dstack([BLURRED, BLURRED.T, BLURRED[::-1], 0 * BLURRED + 77][:samples]).clip(0, 255).astype(np.uint8)
    _, deviation, restored = run(Layer(pixels, rgb=True))
    assert restored.rgb and restored.data.dtype == np.uint8 and deviation.data.shape == (96, 96)
    assert (
        np.array_equal(restored.data[..., 3:], pixels[..., 3:])
        and np.diff(restored.data[..., 0] * 1.0).std() > np.diff(pixels[..., 0] * 1.0).std()
    )


@pytest.mark.parametrize(
    ("psf", "depth"),
    [
        ("gauss:1", 1),
        (Layer(np.ones((1, 3, 3))), 1),
        (Layer(np.ones((3, 3, 3))), 5),
        ("confocal:1.2,520,488,1.33,1", 5),
    ],
)
def test_a_stack_gives_the_plane_in_view_or_the_whole_depth_that_the_psf_needs(psf, depth, calls):
    stack = np.random.default_rng(0).poisson(50, (3, 5, 24, 24))
    image = Layer(stack, scale=(10, 0.3, 0.1, 0.1), units=("second", *["micrometer"] * 3))
    kernel, _, restored = run(image, psf, dims(20, 0.9))
    assert np.array_equal(calls[0][0][0], stack[2:, 3:4] if depth == 1 else stack[2:]) and kernel.ndim == 4
    assert restored.translate[:2] == pytest.approx((20, 0.9 * (depth == 1)))
    assert "confocal" not in str(psf) or "pixel=100,step=300" in calls[0][0][1]


def test_axis_labels_name_the_axes(calls):
    run(
        Layer(np.ones((4, 2, 1, 1)) * BLURRED[:24, :24], axis_labels=tuple("zcyx")),
        Layer(np.ones((3, 3, 3))),
        dims(0, 1),
    )
    assert calls[0][1]["axes"] == "ZCYX" and calls[0][0][0].shape == (4, 1, 24, 24)


def test_the_subject_is_painted_in_the_world_whatever_its_layers_own_pixels(calls):
    paint = np.zeros((3, 40, 40), int)
    paint[1, 10:25, 5:20] = 7
    image = Layer(BLURRED, translate=100, corner_pixels=np.array([[10, 0], [95, 95]]))
    restored = run(image, view=dims(1), subject=Layer(paint, scale=(1, 3, 3), translate=(0, 101, 101)))[-1]
    assert ndimage.find_objects(calls[0][1]["subject"].astype(int)) == [(slice(20, 65), slice(15, 60))]
    assert restored.data[:8] == pytest.approx(BLURRED[10:18], abs=1e-3)


def test_warnings_reach_the_user():
    outcome = Task(Layer(BLURRED), Layer(1 - np.pad(vbdeblur.psf("gauss:1.5"), 4) * 14), dims(), method="smooth").run()
    assert "inverted" in outcome.warnings[0] and "96 x 96 by smooth" in outcome.summary


def test_progress_can_stop_it():
    def stop(share):
        raise CancelledError

    with pytest.raises(CancelledError):
        Task(Layer(BLURRED), "gauss:1.5", dims()).run(stop)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (None, {}, "open an image"),
        (Layer(BLURRED), {"psf": " "}, "type a PSF"),
        (Layer(BLURRED), {"psf": "gaus:2"}, "did you mean"),
        (Layer(BLURRED), {"subject": Layer(np.ones((9, 9), int), translate=500)}, "nothing is painted"),
        (Layer(BLURRED, corner_pixels=np.array([[95, 0], [95, 50]])), {}, "in view"),
        (Layer(np.broadcast_to(0, (40_000, 40_000))), {}, "zoom in"),
        (Layer(BLURRED, units=["nanometer"] * 2), {"psf": Layer(BLURRED, scale=2, units=["nanometer"] * 2)}, "2 nm"),
    ],
)
def test_what_cannot_be_done_is_named(image, options, cause):
    with pytest.raises(UsageError, match=cause):
        run(image, **options)


def test_the_manifest_names_the_widgets_class():
    module, name = (
        files("vbdeblur.widget").joinpath("napari.yaml").read_text().split("python_name: ")[1].split()[0].split(":")
    )
    assert f"class {name}(" in files("vbdeblur.widget").joinpath(module.rpartition(".")[2] + ".py").read_text()
