import numpy as np
import pytest

from vbdeblur.batch.display import DisplayRange
from vbdeblur.batch.preview import HEADER, MARGIN, PANEL, render_preview

KERNEL = np.ones((3, 4)) / 12
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("shape", [(1, 50), (40, 30, 3), (20, 20, 1), (20, 20, 5), (3, 3000)])
@pytest.mark.parametrize("kernel", [KERNEL, np.ones((1, 1)), np.ones((3, 5, 5))])
def test_any_shape_gives_an_rgb_picture(shape, kernel):
    image = np.random.default_rng(0).random(shape)
    preview = render_preview(image, image, image, kernel)
    assert preview.dtype == np.uint8 and preview.shape[2] == 3 and max(preview.shape) < 2000


@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf])
def test_a_map_that_says_nothing_is_still_drawn(value):
    image = np.full((8, 8), 3.0)
    with_map, without = (render_preview(image, image, map_, KERNEL) for map_ in (np.full((8, 8), value), None))
    assert with_map.shape[1] > without.shape[1] + PANEL


def test_units_do_not_change_the_picture():
    image = np.random.default_rng(0).random((16, 16))
    plain, scaled = (render_preview(values, values, None, KERNEL) for values in (image, 1e-12 * image - 3e-12))
    assert abs(plain.astype(int) - scaled).max() <= 1


def test_a_large_image_is_shown_pixel_for_pixel_where_it_changed():
    before = np.zeros((1300, 2000), np.uint8)
    before[1200:1240:2, 1800:1840] = 200
    panel = render_preview(before, 0.5 * before, None, KERNEL)[HEADER : HEADER + PANEL, MARGIN : MARGIN + PANEL, 0]
    assert np.count_nonzero(panel == 200) == np.count_nonzero(before)


def test_a_few_stars_on_an_empty_sky_keep_their_brightnesses():
    sky = np.zeros((200, 200))
    sky[5, 5], sky[9, 9] = 1e-3, 4e-3
    shown = DisplayRange.of_image(sky).fractions(sky)
    assert 0.2 < shown[5, 5] < shown[9, 9] == 1


def test_a_field_and_the_runners_up_are_drawn():
    image, field = np.random.default_rng(0).random((48, 48)), np.ones((3, 3, 5, 5))
    plain, more = (render_preview(image, image, None, field, rivals) for rivals in ([], ["disk:2", "motion:5,30"]))
    assert np.array_equal(more[: len(plain) - MARGIN], plain[:-MARGIN]) and more[len(plain) :].std() > 10
