"""Reading a blur from the look of cells, on pictures that the network was not trained on."""

import numpy as np
import pytest
from scipy import signal
from skimage import data

import vbdeblur
from vbdeblur.blind import estimate_psf, kernels
from vbdeblur.blind.catalogue import CATALOGUE, ODDS
from vbdeblur.blind.frame import Frame
from vbdeblur.blind.softness import Softness, lead_of_field
from vbdeblur.model.source import ArraySource

CAMERA, COFFEE = data.camera()[60:316, 140:396], data.coffee()[40:296, 150:406].mean(2)


def blurred(scene, spec):
    kernel = vbdeblur.psf(spec)
    return signal.fftconvolve(np.pad(scene, [(n // 2, n // 2) for n in kernel.shape], "reflect"), kernel, "valid")


def source(frame):
    return ArraySource(np.random.default_rng(0).normal(frame, 1.5).round().clip(0, 255).astype(np.uint8)[None])


def moving(spec):
    down, right = np.indices(CAMERA.shape) - 128
    cover = 1.0 * (np.hypot(down / 110, right / 70) < 1)
    return blurred(cover * CAMERA, spec) + (1 - blurred(cover, spec)) * COFFEE


def test_the_catalogues_odds_are_a_distribution():
    assert len(set(CATALOGUE)) == len(ODDS) and ODDS.min() > 0 and ODDS.sum() == pytest.approx(1)


@pytest.mark.parametrize("scene", [CAMERA, COFFEE], ids=["camera", "coffee"])
@pytest.mark.parametrize("spec", ["gauss:1.3", "gauss:2.2,1.1,60", "disk:5", "motion:9,135", "gauss:6"])
def test_a_blurs_size_and_direction_are_read(scene, spec):
    found, true = Softness.of(Frame(source(blurred(scene, spec))), 1).psf().kernel, vbdeblur.psf(spec)
    assert kernels.spread(found) == pytest.approx(kernels.spread(true), rel=0.25)
    assert kernels.likeness(found, true) > 0.95


@pytest.mark.parametrize(
    "frame", [CAMERA, COFFEE, blurred(CAMERA, "gauss:2")[:40, :40]], ids=["camera", "coffee", "tiny"]
)
def test_none_is_read_in_a_sharp_or_a_tiny_frame(frame):
    found = Softness.of(Frame(source(frame)), 1)
    assert found is None or found.long < 0.8


def test_a_subjects_motion_is_found_though_its_box_holds_sharp_background():
    found = estimate_psf(source(moving("motion:10,15")), "auto", whole=False, is_subject=True)
    assert kernels.likeness(found.kernel, vbdeblur.psf("motion:10,15")) > 0.95


@pytest.mark.parametrize("varies", [True, False])
def test_a_field_leads_only_where_the_blur_varies(varies):
    right = np.arange(256) >= (128 if varies else 0)
    frame = Frame(source(np.where(right, blurred(CAMERA, "gauss:2.5"), blurred(CAMERA, "gauss:1"))))
    lead = lead_of_field(frame, 1, lambda places: np.where(places[:, 1, None, None] > 0, 2.5**2, 1) * np.eye(2))
    assert lead > 0.3 if varies else lead < 0


def test_auto_finds_a_mild_oval():
    found = estimate_psf(source(blurred(COFFEE[:160, :160], "gauss:1.6,0.9,30")), "auto")
    assert kernels.likeness(found.kernel, vbdeblur.psf("gauss:1.6,0.9,30")) > 0.985
