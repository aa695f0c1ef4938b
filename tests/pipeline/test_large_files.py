import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from restoring import QUICK, in_scratch, run, save, scene, small_tiles  # noqa: F401

import vbdeblur
from vbdeblur.files import reading
from vbdeblur.files.tiff import pixels as tiff_pixels
from vbdeblur.pipeline import run as pipeline
from vbdeblur.pipeline import workers

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture
def by_region(monkeypatch):
    monkeypatch.setattr(tiff_pixels, "WHOLE_BYTES", 64)


@pytest.mark.usefixtures("by_region")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((50, 70), {}),
        ((50, 70), {"byteorder": ">", "bigtiff": True}),
        ((50, 70), {"compression": "lzw", "predictor": True, "rowsperstrip": 7}),
        ((50, 70), {"tile": (16, 32)}),
        ((50, 70, 3), {"tile": (32, 16), "compression": "zlib"}),
        ((3, 50, 70), {"photometric": "rgb", "planarconfig": "separate", "compression": "zstd", "rowsperstrip": 9}),
        ((2, 2, 50, 70), {"imagej": True}),
        ((2, 2, 50, 70), {"ome": True, "compression": "zlib"}),
    ],
)
def test_any_tiff_layout_is_read_by_region(shape, options):
    pixels = scene(*shape, top=60000, dtype=np.uint16)
    tifffile.imwrite("in.tif", pixels, **options)
    raster = reading.open_picture(Path("in.tif")).pixels
    region = tuple(slice(size // 3, size - size // 5) for size in shape)
    assert raster.by_region and np.array_equal(raster[region], pixels[region])


@pytest.mark.usefixtures("by_region")
def test_separate_pages_are_read_by_region():
    stack = scene(2, 20, 30, top=60000, dtype=np.uint16)
    with tifffile.TiffWriter("in.tif", byteorder=">") as tiff:
        for plane in stack:
            tiff.write(plane)
    assert np.array_equal(reading.open_picture(Path("in.tif")).pixels[...], stack)


@pytest.mark.usefixtures("by_region", "small_tiles")
def test_a_tiff_restored_by_region_matches_the_python_call():
    pixels = scene(70, 200, 3)
    tifffile.imwrite("in.tif", pixels, compression="lzw", tile=(32, 32))
    run("in.tif", "--psf", "gauss:1", *QUICK, "--float")
    result = vbdeblur.restore(pixels, "gauss:1", channel_axis=-1, method="smooth", engine="fft")
    assert np.array_equal(tifffile.imread("in.restored.tif"), result.mean)
    assert np.array_equal(tifffile.imread("in.variance.tif"), result.variance)


def test_a_small_region_of_a_huge_tiff_needs_little_memory():
    tifffile.imwrite("in.tif", shape=(40000, 40000), dtype=np.uint8)  # a sparse file
    tracemalloc.start()
    corner = reading.open_picture(Path("in.tif")).pixels[39900:, 39900:]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corner.shape == (100, 100) and peak < 2**22


def test_what_cannot_fit_in_memory_is_refused_before_it_is_tried(monkeypatch):
    save("in.png", scene(200, 200))
    monkeypatch.setattr(pipeline, "free_memory", lambda: 2**20)
    assert "one tile" in run("in.png", "--psf", "gauss:1", *QUICK, "--memory", "1M", status=1).stderr
    monkeypatch.setattr(workers, "free_memory", lambda: 1000)
    monkeypatch.setattr(reading, "ALWAYS_FITS", 0)
    assert "too large to decode" in run("in.png", "--psf", "gauss:1", status=1).stderr
