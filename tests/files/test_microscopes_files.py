"""Each series of a microscope's file comes back as itself, with its axes, voxel and optics."""

import json
import os
from pathlib import Path

import made_files
import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from restoring import QUICK, UNCHANGED, in_scratch, listing, rows, run, save, scene  # noqa: F401

from vbdeblur.files import ome
from vbdeblur.files.description import Channel
from vbdeblur.files.reading import open_picture, open_series, read_picture

pytestmark = pytest.mark.usefixtures("in_scratch")


def counts(*shape, seed=0):
    return scene(*shape, top=4000, dtype=np.uint16, seed=seed)


def restored(name, *options):
    """The series of the output, and its header as OME's own reader sees it."""
    with tifffile.TiffFile(rows(name, *UNCHANGED, *options)[0]["restored"]) as out:
        return [series.asarray() for series in out.series], ome_types.from_xml(out.ome_metadata)


def assert_all_same(found, expected):
    assert [each.shape for each in found] == [each.shape for each in expected]
    assert all(abs(a.astype(float) - b).max() <= 0.004 * np.ptp(b) + 1 for a, b in zip(found, expected, strict=True))


def write_czi(name, scenes, times=None):
    planes = [
        ({"S": number, "T": times[t] if times else t, "C": c, "X": 100 * number, "Y": 7}, pixels[t, c])
        for number, pixels in enumerate(scenes)
        for t, c in np.ndindex(pixels.shape[:2])
    ]
    channels = '<Channel Name="DAPI"><Color>#FF0000FF</Color></Channel><Channel Name="GFP"/>'
    steps = "<T><Positions><Interval><Increment>5</Increment></Interval></Positions></T>"
    sizes = "".join(f'<Distance Id="{axis}"><Value>2e-7</Value></Distance>' for axis in "XY")
    xml = f"<Information><Image><Dimensions><Channels>{channels}</Channels>{steps}</Dimensions></Image></Information>"
    made_files.czi(name, planes, f"{xml}<Scaling><Items>{sizes}</Items></Scaling>")


def write_zarr(name, pixels, version=3, path=""):
    group = zarr.open_group(name, path=path, zarr_format=version)
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "type": "space", "unit": "nanometer"} for n in "zyx")]
    level = {"path": "full", "coordinateTransformations": [{"type": "scale", "scale": [1, 300, 100, 100]}]}
    described = {"multiscales": [{"axes": axes, "datasets": [level]}], "omero": {"channels": [{"label": "GFP"}]}}
    group.attrs.update({"ome": described | {"version": "0.5"}} if version == 3 else described)
    group.create_array("full", data=pixels)


def test_nd2_positions():
    pixels = counts(2, 3, 12, 16, 2)
    made_files.nd2("in.nd2", pixels)
    series, header = restored("in.nd2")
    assert_all_same(series, np.moveaxis(pixels, -1, 2))
    assert [(image.name, image.pixels.physical_size_z) for image in header.images] == [("well 0", 0.5), ("well 1", 0.5)]
    assert open_picture(Path("in.restored.ome.tif")).channels[1] == Channel("dye 1", "widefield", 1.2, 1.33)


def test_an_nd2_run_that_was_stopped_keeps_the_frames_that_it_has():
    pixels = counts(2, 3, 12, 16, 1)
    made_files.nd2("in.nd2", pixels, finished=False)
    series, header = restored("in.nd2")
    assert_all_same([series[0], series[1][:2]], [pixels[0, ..., 0], pixels[1, :2, ..., 0]])
    assert header.images[1].pixels.physical_size_x == 0.2
    assert open_series(Path("in.nd2"))[1].notices[0].code == "missing-planes"


def test_czi_scenes():
    scenes = [counts(3, 2, 12, 16), counts(3, 2, 10, 14, seed=1)]
    write_czi("in.czi", scenes, times=[5, 6, 7])
    series, header = restored("in.czi")
    assert_all_same(series, scenes)
    pixels = header.images[1].pixels
    assert pixels.physical_size_x == 0.2 and [channel.name for channel in pixels.channels] == ["DAPI", "GFP"]
    assert_all_same(restored("in.czi", "--hdu", 1, "-o", "one.tif")[0], scenes[1:])
    assert "2 series" in run("in.czi", *UNCHANGED, "-o", "out.npy", status=1).stderr


def test_a_gap_in_a_czis_times_is_not_closed_up():
    pixels = counts(3, 2, 12, 16)
    write_czi("gap.czi", [pixels], times=[0, 1, 3]), write_czi("thinned.czi", [pixels], times=[1, 3, 5])
    gap, thinned = read_picture(Path("gap.czi")), read_picture(Path("thinned.czi"))
    assert np.array_equal(gap.pixels, np.insert(pixels, 2, 0, 0)) and gap.interval == 5
    assert [notice.code for notice in gap.notices] == ["missing-planes"] and gap.channels[0].colour == "0000FF"
    assert np.array_equal(thinned.pixels, pixels) and (thinned.interval, thinned.notices) == (10, ())


def test_czi_colours_are_not_swapped():
    write_czi("in.czi", [scene(1, 1, 12, 16, 3)])
    assert np.array_equal(read_picture(Path("in.czi")).pixels, scene(12, 16, 3)[..., ::-1])


def test_lif_series_and_optics():
    stack, snapshot = scene(3, 2, 12, 16), scene(1, 2, 10, 10)
    made_files.lif("in.lif", stack=stack, snapshot=snapshot)
    series, header = restored("in.lif")
    assert_all_same(series, [stack, snapshot[0]])
    picture = open_picture(Path("in.lif"))
    assert picture.voxel == (300, 100, 100) and [image.name for image in header.images] == ["stack", "snapshot"]
    assert picture.channels[0] == Channel("GFP", "confocal", 1.3, 1.46, 520, 488, 0.9, "00FF00")
    assert (header.images[0].pixels.channels[1].excitation_wavelength, header.instruments[0].objectives[0].lens_na) == (
        561,
        1.3,
    )


def test_a_stack_of_vertical_scans_is_one_volume():
    pixels = scene(5, 2, 12, 16)  # Y, channels, Z and X
    made_files.lif("in.lif", "YZX", stack=pixels)
    series, header = restored("in.lif")
    assert_all_same(series, [pixels.transpose(2, 1, 0, 3)])
    assert (header.images[0].pixels.physical_size_z, header.images[0].pixels.physical_size_y) == (0.3, 0.1)


def test_one_vertical_scan_keeps_its_axes_and_is_restored_in_its_own_plane():
    pixels = scene(1, 1, 24, 32)
    made_files.lif("in.lif", "YZX", section=pixels), np.save("flat.npy", pixels[0, 0])
    call = ("--psf", "gauss:1", *QUICK, "--float", "--preview")
    section, flat = (read_picture(Path(rows(name, *call)[0]["restored"])) for name in ("in.lif", "flat.npy"))
    assert (section.axes, section.voxel) == ("ZYX", (300, 100, 100))
    assert section.pixels[:, 0] == pytest.approx(flat.pixels, abs=1e-3)


def test_a_line_scans_times_are_not_taken_for_lengths():
    made_files.lif("in.lif", "ZTX", line=scene(1, 1, 24, 32))
    picture = open_picture(Path("in.lif"))
    assert (picture.axes, picture.voxel, picture.interval) == ("YX", None, None)


@pytest.mark.parametrize(
    ("second", "wavelength"),
    [
        ({"Name": "Ch2"}, ""),
        ({"Name": "T PMT"}, ",wavelength=520"),
        ({"Name": "Ch2", "ContrastMethod": "DIC", "EmissionWavelength": 600}, ""),
    ],
)
def test_a_channel_of_transmitted_light_is_left_as_it_is(second, wavelength):
    pixels = counts(4, 2, 16, 16)
    channels = [{"Name": "GFP", "EmissionWavelength": 520}, second]
    described = {"axes": "ZCYX", "PhysicalSizeZ": 0.4, "PhysicalSizeY": 0.2, "PhysicalSizeX": 0.2, "Channel": channels}
    tifffile.imwrite("in.ome.tif", pixels, metadata=described)
    (row,) = rows("in.ome.tif", "--psf", f"confocal:na=1.2,index=1.33{wavelength}", *QUICK)
    out = tifffile.imread(row["restored"])
    assert np.array_equal(out[:, 1], pixels[:, 1]) and not np.array_equal(out[:, 0], pixels[:, 0])
    assert second["Name"] in row["warnings"][row["notices"].index("channel-left-out")] and row["psf"][1] == "none"
    run("in.ome.tif", *(f"--psf={spec}" for spec in row["psf"]), *QUICK, "-o", "again.tif")
    assert np.array_equal(tifffile.imread("again.tif"), out)


def test_a_series_that_the_psf_does_not_fit_costs_only_itself():
    made_files.lif("in.lif", snapshot=scene(1, 1, 10, 10), stack=scene(4, 1, 12, 16))
    np.save("psf.npy", np.ones((3, 3, 3)))
    (row,) = rows("in.lif", "--psf", "psf.npy", *QUICK)
    assert "series-left-out" in row["notices"] and [each.name for each in open_series(Path(row["restored"]))] == [
        "stack"
    ]


def test_large_series_are_read_by_region():
    pixels = np.zeros((5, 1, 4000, 4000), np.uint8)
    pixels[3, 0, 100:112, 200:216] = scene(12, 16)
    made_files.lif("in.lif", stack=pixels)
    raster = open_picture(Path("in.lif")).pixels
    assert raster.by_region and np.array_equal(raster[3:4, 100:112, 200:216][0], scene(12, 16))


def write_set(images, files, companion=False):
    """`images` gives, for each image, the number of the file that holds each of its channels."""
    uuid = "urn:uuid:00000000-0000-4000-8000-00000000000{}".format
    xml = "".join(
        f'<Image ID="Image:{i}" Name="pos{i}"><Pixels ID="Pixels:{i}" DimensionOrder="XYCZT" Type="uint16" SizeX="16" '
        f'SizeY="12" SizeZ="1" SizeC="{len(held)}" SizeT="1">'
        + "".join(f'<Channel ID="Channel:{i}:{c}" Name="dye{c}"/>' for c in range(len(held)))
        + "".join(
            f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="{n}.ome.tif">{uuid(n)}</UUID></TiffData>'
            for c, n in enumerate(held)
        )
        + "</Pixels></Image>"
        for i, held in enumerate(images)
    )
    document = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'
    Path("set.companion.ome").write_text(document.format(uuid(9), xml))
    own = f'<BinaryOnly MetadataFile="set.companion.ome" UUID="{uuid(9)}"/>' if companion else xml
    for n in files:
        tifffile.imwrite(
            f"{n}.ome.tif", counts(12, 16, seed=n), metadata=None, description=document.format(uuid(n), own)
        )


@pytest.mark.parametrize(("files", "companion"), [((0, 1), False), ((1,), False), ((0, 1), True)])
@pytest.mark.parametrize(("images", "names"), [([[0], [1]], ("pos1", "dye0")), ([[0, 1]], ("pos0", "dye1"))])
def test_each_file_of_a_set_is_itself(images, names, files, companion):
    write_set(images, files, companion)
    series, header = restored("1.ome.tif")
    assert_all_same(series, [counts(12, 16, seed=1)])
    assert [(image.name, *(each.name for each in image.pixels.channels)) for image in header.images] == [names]


def test_axes_that_the_user_names_go_into_the_ome_header():
    described = {"axes": "TYX", "PhysicalSizeX": 0.1, "Name": "mine"}
    tifffile.imwrite("in.ome.tif", counts(5, 12, 16), metadata=described)
    series, header = restored("in.ome.tif", "--axes", "ZYX")
    (image,) = header.images
    assert (image.name, image.pixels.size_z, image.pixels.size_t, image.pixels.physical_size_x) == ("mine", 5, 1, 0.1)
    assert_all_same(series, [counts(5, 12, 16)])


def test_imagejs_units_origin_and_colour_table():
    table = (np.arange(256) * [[257], [100], [0]]).astype(np.uint16)
    text = "ImageJ=1.54f\nimages=2\nslices=2\nunit=µm\n".encode()
    tifffile.imwrite("in.tif", scene(2, 12, 16), description=text, metadata=None, resolution=(2, 2), colormap=table)
    name = rows("in.tif", *UNCHANGED, "--region", "3,1,8,8")[0]["restored"]
    assert open_picture(Path(name)).voxel == open_picture(Path("in.tif")).voxel == (1000, 500, 500)
    with tifffile.TiffFile(name) as out:
        assert np.array_equal(out.pages[0].colormap, table) and out.imagej_metadata["xorigin"] == -3


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_stays_ome_zarr_and_a_region_stays_in_place(version):
    pixels = counts(1, 2, 6, 600)
    write_zarr("in/a.ome.zarr", pixels, version)
    for _ in range(2):
        (row,) = rows("in", *UNCHANGED, "--region", "10,2,560,4", "--overwrite")
    assert sorted(os.listdir("in")) == ["a.ome.zarr", "a.restored.ome.zarr", "a.variance.ome.zarr"]
    out = zarr.open_group(row["restored"], mode="r")
    levels = out.attrs.get("ome", out.attrs)["multiscales"][0]["datasets"]
    assert out.metadata.zarr_format == version
    assert [level["coordinateTransformations"][1]["translation"][2:] for level in levels] == [[200, 1000], [250, 1050]]
    assert_all_same([out["0"][...]], [pixels[..., 2:, 10:570]])
    assert out["1"][...] == pytest.approx(out["0"][...].reshape(1, 2, 2, 2, 280, 2).mean((3, 5)), abs=0.5)
    variance = open_picture(Path(row["variance"]))
    assert (variance.axes, variance.voxel, variance.channels[0].name) == ("CZYX", (300, 100, 100), "GFP")


def test_a_plate_keeps_its_wells_and_converts_both_ways():
    wells = {"A/1/0": counts(1, 2, 8, 8), "B/2/0": counts(1, 2, 8, 8, seed=1)}
    for path, pixels in wells.items():
        write_zarr("in.zarr", pixels, path=path)
    zarr.open_group("in.zarr").attrs["ome"] = {"plate": {"name": "mine"}}
    out = zarr.open_group(rows("in.zarr/", *UNCHANGED)[0]["restored"], mode="r")
    assert out.attrs["ome"]["plate"] == {"name": "mine"}
    assert_all_same([out[f"{path}/0"][...] for path in wells], list(wells.values()))
    assert [image.name for image in restored("in.zarr", "-o", "out.tif")[1].images] == list(wells)
    run("out.tif", *UNCHANGED, "-o", "back.zarr")
    assert [(each.name, each.voxel) for each in open_series(Path("back.zarr"))] == [(n, (300, 100, 100)) for n in wells]


@pytest.mark.parametrize("layout", ["listed", "numbered", "plate"])
def test_a_stores_series_keep_their_own_names(layout):
    paths = {"listed": ["wt", "ko"], "numbered": ["2", "10"], "plate": ["B/1/0", "A/1/0"]}[layout]
    names = ["", "", "first", *[""] * 7, "second"] if layout == "numbered" else ["first", "second"]
    for path, level in zip(paths, (2000, 500), strict=True):
        write_zarr("in.zarr", np.full((1, 1, 8, 8), level, np.uint16), 2, path)
    root, xml = zarr.open_group("in.zarr"), ""
    root.create_group("OME").attrs.update({"series": paths} if layout == "listed" else {})
    if layout == "plate":
        wells = [{"path": f"{row}/1", "rowIndex": at, "columnIndex": 0} for at, row in enumerate("AB")]
        root.attrs["plate"] = {"wells": wells}
        for at, row in enumerate("AB"):
            root[f"{row}/1"].attrs["well"] = {"images": [{"path": "0"}]}
            xml += f'<Well Row="{at}" Column="0"><WellSample><ImageRef ID="Image:{1 - at}"/></WellSample></Well>'
        xml = f"<Plate>{xml}</Plate>"
    xml += "".join(f'<Image ID="Image:{at}" Name="{name}"><Pixels/></Image>' for at, name in enumerate(names))
    Path("in.zarr/OME/METADATA.ome.xml").write_text(f'<OME xmlns="{ome.SCHEMA}">{xml}</OME>')
    for name in ("in.zarr", rows("in.zarr", *UNCHANGED)[0]["restored"]):
        found = {each.name: each.pixels[...].max() for each in open_series(Path(name))}
        assert found == {"first": 2000, "second": 500}


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize("in_pixels", [False, True])
def test_ome_ngff_0_6_is_read_and_stays_itself(draft, in_pixels):
    """The image's own coordinate system is physical, or else it counts pixels and another is."""
    named, at = (lambda name: name if draft else {"name": name}), (lambda path: path if draft else {"path": path})
    axes = [{"name": "t", "type": "time", "unit": "minute"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "ji"]
    other = [{"name": f"dim_{number}", "type": "array"} for number in range(3)]
    scale = {"type": "scale", "scale": [2, 0.5, 0.25]}
    sequence = {"type": "sequence", "transformations": [scale, {"type": "translation", "translation": [0, 10, 20]}]}
    own = {"type": "identity", "output": named("other")} if in_pixels else sequence | {"output": named("physical")}
    scales = {
        "coordinateSystems": [{"name": "physical", "axes": axes}, {"name": "other", "axes": other}],
        "datasets": [{"path": "s0", "coordinateTransformations": [own | {"input": at("s0")}]}],
        "coordinateTransformations": [
            sequence | {"input": own["output"], "output": named("physical" if in_pixels else "other")}
        ],
    }
    group = zarr.create_group("in.zarr", attributes={"ome": {"version": "0.6", "multiscales": [scales]}})
    group.create_array("s0", data=(pixels := counts(2, 12, 16)))
    name = rows("in.zarr", *UNCHANGED, "--region", "4,2,8,8")[0]["restored"]
    picture, written = read_picture(Path(name)), zarr.open_group(name).attrs["ome"]
    assert (picture.axes, picture.voxel, picture.interval, written["version"]) == ("TYX", (500, 250), 120, "0.6")
    assert_all_same([picture.pixels], [pixels[:, 2:10, 4:12]])
    ((step,),) = (level["coordinateTransformations"] for level in written["multiscales"][0].pop("datasets"))
    assert (step["type"], step["input"], step["output"]) == ("sequence", at("0"), own["output"])
    assert step["transformations"][1]["translation"] == ([0, 2, 4] if in_pixels else [0, 11, 21])
    assert written["multiscales"][0] == {key: scales[key] for key in scales.keys() - {"datasets"}} | {"type": "mean"}


def test_a_store_with_x_before_y_is_read_the_right_way_round():
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "xyz"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [100, 200, 300]}]}
    group = zarr.create_group(
        "in.zarr", zarr_format=2, attributes={"multiscales": [{"axes": axes, "datasets": [level]}]}
    )
    group.create_array("0", data=(pixels := counts(16, 12, 5)))
    out = read_picture(Path(rows("in.zarr", *UNCHANGED)[0]["restored"]))
    assert (out.axes, out.voxel) == ("ZYX", (300, 200, 100))
    assert_all_same([out.pixels], [pixels.T])


def test_a_folder_of_planes_is_one_stack():
    pixels = counts(11, 2, 8, 10)
    for z, c in np.ndindex(11, 2):
        save(f"cells/day3_ch{c}_z{z}.png", pixels[z, c])
    assert_all_same(restored("cells", "--stack")[0], [pixels])
    assert Path("cells.restored.ome.tif").exists()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("a1 a2 a4", "missing after number 2"),
        ("t1z1 t1z2 t2z1 t2z2 t4z1 t4z2", "time point is missing after number 2"),
        ("a1 b2", "'b2.png'"),
        ("a1_1 a1_2 a2_1 a2_2", "mark them"),
        ("z1c1 z1c2 z2c1", "Z=2, C=2 has no file"),
    ],
)
def test_planes_whose_order_is_in_doubt_are_refused(names, cause):
    for name in names.split():
        save(f"in/{name}.png")
    assert cause in run("in", "--stack", *UNCHANGED, status=1).stderr


def test_damaged_files_are_named_and_never_stop_a_folder():
    os.mkdir("in")
    made_files.nd2("in/a.nd2", counts(1, 2, 30, 30, 1)), made_files.lif("in/b.lif", a=scene(2, 1, 60, 60))
    write_czi("in/c.czi", [counts(1, 1, 30, 30)]), made_files.dng("in/d.dng", np.ones((64, 64, 3)))
    save("in/e.avif", scene(64, 64), speed=10)
    for name in listing("in"):
        os.truncate(f"in/{name}", int(0.8 * os.path.getsize(f"in/{name}")))
    write_zarr("in/f.zarr", counts(1, 1, 8, 8)), write_zarr("in/g.zarr", counts(1, 1, 8, 8)), save("in/z.png")
    Path("in/f.zarr/full/c/0/0/0/0").write_bytes(b"garbled")
    header = Path("in/g.zarr/full/zarr.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"shape": [1, 1, 10**6, 10**6]}))
    errors = {Path(row["input"]).stem: row["error"] for row in rows("in", *UNCHANGED, "-j", 1, status=1)}
    assert errors.pop("z") is None and "too large" in errors.pop("g")
    assert len(errors) == 6 and all("damaged" in error for error in errors.values())


def test_a_store_is_not_overwritten_by_a_part_of_itself():
    write_zarr("in.zarr", counts(1, 1, 8, 8), path="A")
    assert "is an input" in run("in.zarr/A", *UNCHANGED, "-o", "in.zarr", "--overwrite", status=1).stderr
