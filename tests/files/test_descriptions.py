"""The axes, the voxel, the time step and the channels survive every change between formats that can hold them."""

from pathlib import Path

import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from astropy.wcs import WCS
from restoring import UNCHANGED, in_scratch, rows, scene  # noqa: F401

from vbdeblur.files.reading import open_picture, read_picture
from vbdeblur.files.writing import write_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
PIXELS = scene(2, 3, 2, 8, 10, top=4000, dtype=np.uint16)  # TZCYX


def ome_tiff(timed_planes=False):
    sizes = {"PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm", "PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1}
    channels = {"Name": ["DAPI", "RFP"], "Color": [0x0000FFFF, 0xFF0000FF - 2**32]}
    times = {"TimeIncrement": 0.5, "TimeIncrementUnit": "min"}
    if timed_planes:
        times = {"Plane": {"DeltaT": [0] * 6 + [30000] * 6, "DeltaTUnit": ["ms"] * 12}}
    tifffile.imwrite("in.ome.tif", PIXELS, metadata={"axes": "TZCYX", "Channel": channels} | sizes | times)
    return Path("in.ome.tif")


def timed_planes():
    return ome_tiff(True)


def imagej():
    tables = [np.outer(colour, np.arange(256)).astype(np.uint8) for colour in ((0, 0, 1), (1, 0, 0))]
    described = {"axes": "TZCYX", "spacing": 0.3, "unit": "um", "finterval": 0.5, "tunit": "min", "LUTs": tables}
    tifffile.imwrite(
        "in.tif", PIXELS, imagej=True, resolution=(10, 10), metadata=described | {"Labels": ["DAPI", "RFP"] * 6}
    )
    return Path("in.tif")


def ngff():
    axes = [{"name": "t", "type": "time", "unit": "millisecond"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 300, 100, 100]}]}
    shared = [{"type": "scale", "scale": [30000, 1, 1, 1, 1]}]
    channels = [{"label": "DAPI", "color": "0000ff"}, {"label": "RFP", "color": "FF0000"}]
    scales = {"axes": axes, "datasets": [level], "coordinateTransformations": shared}
    group = zarr.create_group(
        "in.zarr", zarr_format=2, attributes={"multiscales": [scales], "omero": {"channels": channels}}
    )
    group.create_array("0", data=PIXELS.swapaxes(1, 2))
    return Path("in.zarr")


def fits():
    write_picture(Path("in.fits"), read_picture(ome_tiff()))
    return Path("in.fits")


@pytest.mark.parametrize("source", [ome_tiff, timed_planes, imagej, ngff, fits])
@pytest.mark.parametrize("target", ["out.tif", "out.ome.tif", "out.zarr", "out.fits"])
def test_every_pair_of_formats(source, target):
    write_picture(Path(target), read_picture(source()))
    out = read_picture(Path(target))
    assert (out.voxel, out.interval) == ((300, 100, 100), 30)
    assert [(each.name, each.colour) for each in out.channels] == [("DAPI", "0000FF"), ("RFP", "FF0000")]
    assert np.array_equal(out.pixels.transpose([out.axes.index(axis) for axis in "TZCYX"]), PIXELS)


def test_each_formats_own_reader_agrees():
    ngff(), imagej()
    (row,) = rows("in.zarr", *UNCHANGED, "-o", "a.tif")
    for kind in ("restored", "variance"):
        pixels = ome_types.from_xml(tifffile.tiffcomment(row[kind])).images[0].pixels
        assert (pixels.time_increment, pixels.time_increment_unit.value, pixels.physical_size_z) == (30, "s", 0.3)
        assert [channel.color.as_rgb_tuple() for channel in pixels.channels] == [(0, 0, 255), (255, 0, 0)]
    written = zarr.open_group(rows("in.tif", *UNCHANGED, "-o", "b.zarr")[0]["restored"]).attrs["ome"]
    scales = written["multiscales"][0]
    assert scales["axes"][0] == {"name": "t", "type": "time", "unit": "second"}
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"] == [30, 1, 0.3, 0.1, 0.1]
    assert [channel["color"] for channel in written["omero"]["channels"]] == ["0000FF", "FF0000"]
    (row,) = rows("in.tif", *UNCHANGED, "-o", "c.fits", "--region", "4,2,5,5", "--draws", 1)
    world = WCS(open_picture(Path(row["restored"])).native["fits"], naxis=5)
    assert world.wcs_pix2world([[1, 0, 0, 2, 1]], 0)[0, [0, 1, 3, 4]] == pytest.approx([0.5, 0.2, 0.6, 30])
