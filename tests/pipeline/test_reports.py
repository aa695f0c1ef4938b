"""What a result says about how it was made."""

import sys

import numpy as np
import pytest
from restoring import scene
from scipy import ndimage
from skimage import data

import vbdeblur
from vbdeblur.core.networks import load_network


@pytest.mark.parametrize(("method", "network"), [("vb:patch", True), ("vb:emission", False), ("smooth", False)])
def test_a_trained_network_is_called_one(method, network):
    result = vbdeblur.restore(scene(24, 32), "gauss:1", method=method)
    assert result.network == ("network" in repr(result)) == network


def test_keywords_that_cannot_apply_are_named():
    result = vbdeblur.restore(scene(64, 64), "gauss:auto", method="vb:gaussian", weight="evidence", refine_psf=True)
    assert {"weight-unused", "option-unused"} <= {notice.code for notice in result.notices}


@pytest.mark.parametrize("psf", ["gauss:1", np.ones((3, 3, 3))])
def test_a_channel_whose_psf_is_none_is_left_as_it_is(psf):
    stack = scene(2, 4, 24, 32, dtype=np.float32)
    result = vbdeblur.restore(stack, [psf, "none"], axes="CZYX", method="smooth", engine="fft", noise=2)
    assert np.array_equal(result.mean[1], stack[1]) and not np.allclose(result.mean[0], stack[0], atol=0.5)
    assert result.variance[1] == pytest.approx(4, rel=0.01) and result.method == "smooth, none"
    assert (result.draws(4)[:, 1] - stack[1]).std() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("method", ["vb:emission", "smooth"])
def test_other_methods_load_no_network_even_to_judge_a_wrong_psf(method, monkeypatch):
    load_network.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    blurred = ndimage.gaussian_filter(data.camera()[100:228, 180:308], 1)
    assert any("PSF" in text for text in vbdeblur.restore(blurred, "disk:7", method=method).warnings)
