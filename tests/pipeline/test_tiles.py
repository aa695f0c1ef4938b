import math
import tempfile

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from vbdeblur.core.arrays import shape_of, whole
from vbdeblur.pipeline.parts import Image, split
from vbdeblur.pipeline.plan import ALIGNMENT
from vbdeblur.pipeline.rasters import RawRaster
from vbdeblur.pipeline.tiles import BLOCK_PIXELS, cut
from vbdeblur.pipeline.workers import PROCESS_BYTES, Threads

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def regions(shape):
    spans = (st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True).map(sorted) for size in shape)
    return st.tuples(*(span.map(lambda ends: slice(*ends)) for span in spans))


@quick
@given(st.data(), st.lists(st.integers(1, 3000), min_size=2, max_size=3).map(tuple), st.integers(0, 200))
def test_cores_cover_the_region_once_and_blocks_reach_past_them(data, shape, halo):
    region = data.draw(regions(shape))
    tiles = cut(region, shape, (halo,) * len(shape))
    assert sum(math.prod(shape_of(tile.core)) for tile in tiles) == math.prod(shape_of(region))
    for axis, size in enumerate(shape):
        spans = sorted({(tile.core[axis].start, tile.core[axis].stop) for tile in tiles})
        assert [start for start, _ in spans] + [region[axis].stop] == [region[axis].start] + [end for _, end in spans]
        for core, block in ((tile.core[axis], tile.block[axis]) for tile in tiles):
            assert block.start % ALIGNMENT == 0
            assert 0 <= block.start <= max(0, core.start - halo) and block.stop == min(size, core.stop + halo)


def test_blocks_do_not_grow_with_the_image():
    for shape in [(2000, 2000), (32768, 32768), (50, 200000)]:
        largest = max(math.prod(shape_of(tile.block)) for tile in cut(whole(shape), shape, (48, 48)))
        assert BLOCK_PIXELS[2] / 2 < largest < 1.05 * BLOCK_PIXELS[2]


def test_ordinary_images_and_stacks_stay_whole():
    for shape in [(1080, 1280), (32, 512, 512)]:
        assert len(cut(whole(shape), shape, (48,) * len(shape))) == 1


@quick
@given(st.permutations("TZCS"), st.integers(0, 4), st.sampled_from([2, 3]), st.data())
def test_parts_cover_any_axes_once(others, place, dimensions, data):
    axes = "".join(others[:place]) + "YX" + "".join(others[place:])
    shape = tuple(data.draw(st.integers(2 if name == "Z" else 1, 3)) for name in axes)
    pixels = np.arange(1, math.prod(shape) + 1).reshape(shape)
    rebuilt = np.zeros_like(pixels)
    for part in split(Image(pixels, axes), [dimensions]):
        values = part.read(whole(part.shape)).values
        assert values.shape == (part.channels, *part.shape) and part.channels in (1, 3)
        rebuilt[part.locate(whole(part.shape))] += part.to_image(values)
    assert np.array_equal(rebuilt, pixels)


@quick
@given(st.data(), st.lists(st.integers(1, 5), min_size=2, max_size=4).map(tuple), st.sampled_from(["u1", ">u2", "<f4"]))
def test_an_array_on_disk_is_sliced_like_one_in_memory(data, shape, dtype):
    array = np.arange(math.prod(shape)).reshape(shape).astype(dtype)
    with tempfile.TemporaryFile() as file:
        raster = RawRaster(file, 7, shape, dtype)
        raster[...] = array
        written, read = data.draw(regions(shape)), data.draw(regions(shape))
        raster[written] = array[written] = array[written] + 1
        assert np.array_equal(raster[read], array[read]) and np.array_equal(raster[...], array)


def test_memory_limits_how_many_tasks_are_drawn_at_once():
    def most_in_hand(memory):
        drawn = []
        tasks = (drawn.append(index) or (lambda index=index: index) for index in range(20))
        return max(len(drawn) - index for index in Threads(4, PROCESS_BYTES + memory).run(tasks, 20, 1000))

    assert [most_in_hand(memory) for memory in (10, 2000, 10**9)] == [1, 4, 8]
