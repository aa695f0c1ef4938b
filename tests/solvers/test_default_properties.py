"""Properties of the default method, whatever the shape, type, content and faults."""

import numpy as np
import pytest
from photographs import expose, rms
from scipy import ndimage

from vbdeblur import psf, restore

SPECS = "gauss:0", "gauss:0.6", "gauss:2", "disk:2.5", "motion:9,40", "box:2", "moffat:3,3"
CONTENTS = {
    "flat": lambda rng, shape: np.full(shape, rng.random()),
    "clouds": lambda rng, shape: 0.5 + ndimage.gaussian_filter(rng.normal(size=shape), 1.5),
    "blocks": lambda rng, shape: 1.0 * (ndimage.gaussian_filter(rng.normal(size=shape), 4) > 0),
    "points": lambda rng, shape: 0.02 + 30 * rng.random(shape) * (rng.random(shape) < 0.005),
}


@pytest.mark.parametrize("seed", range(24))
def test_any_exposure_gives_a_finite_result_near_the_data(seed):
    rng = np.random.default_rng(seed)
    kernel, colour = psf(SPECS[seed % len(SPECS)]), rng.random() < 0.25
    if seed % 8 == 7:
        kernel, colour = np.multiply.outer([0.25, 0.5, 0.25], kernel), False
    shape = (*rng.integers(2, 8, kernel.ndim - 2), *rng.choice([1, 3, 17, 40, 70], 2, p=[0.05, 0.1, 0.15, 0.4, 0.3]))
    content = CONTENTS[rng.choice(list(CONTENTS))]
    planes = [ndimage.convolve(content(rng, shape), kernel, mode="nearest") for _ in range(3 if colour else 1)]
    frame = np.stack(planes, -1) if colour else planes[0]
    frame += rng.normal(0, rng.choice([0, 0.003, 0.05]), frame.shape)
    dtype, top = [(np.uint8, 255), (np.uint16, 4095), (np.float32, 1e-6), (np.float64, 1e9)][rng.integers(4)]
    image = (top * (frame if np.issubdtype(dtype, np.floating) else frame.clip(0, 1))).astype(dtype)
    mask = rng.random(shape) > rng.choice([0, 0, 0.2])
    mask.flat[0] = True
    axes = "YXS" if colour else "ZYX"[-kernel.ndim :]
    result = restore(image, kernel, axes=axes, mask=mask, linear_light=bool(colour and dtype == np.uint8))
    assert result.mean.shape == result.variance.shape == image.shape
    assert np.isfinite(result.mean).all() and np.isfinite(result.variance).all() and result.variance.min() >= 0
    assert rms(result.mean, image) <= 3 * (image.astype(float).std() + 0.01 * top) / (kernel**2).sum() ** 0.5


@pytest.mark.parametrize("seed", range(10))
def test_any_clear_blur_is_undone(seed):
    rng, spec = np.random.default_rng(seed), SPECS[2 + seed % 5]
    scene = CONTENTS[("blocks", "points")[seed % 2]](rng, rng.integers(70, 100, 2))
    frame, truth = expose(scene, spec, rng.choice([0.002, 0.01]), seed)
    unit = 10.0 ** rng.integers(-6, 9)
    assert rms(restore(unit * frame, spec).mean / unit, truth) < 0.8 * rms(frame, truth)
