"""What goes into the command comes out: values, type, axes and metadata."""

import json
import struct
import sys
import zlib
from pathlib import Path

import imagecodecs
import netpbmfile
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from PIL.ExifTags import IFD, Base
from restoring import UNCHANGED, in_scratch, listing, rows, run, save, scene  # noqa: F401

from vbdeblur.errors import DeblurError
from vbdeblur.files.reading import open_picture, read_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def restore(name, *options):
    return rows(name, *UNCHANGED, *options)[0]["restored"]


def assert_same(found, expected):
    assert found.shape == expected.shape and found.dtype.name == expected.dtype.name
    assert found.astype(float) == pytest.approx(expected.astype(float), abs=0.004 * float(np.ptp(expected)))


@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_depth_and_alpha(samples, dtype):
    pixels = scene(12, 16, *samples, top=np.iinfo(dtype).max, dtype=dtype)
    imagecodecs.imwrite("in.png", pixels)
    out = imagecodecs.imread(restore("in.png"))
    assert_same(out, pixels)
    assert samples not in ((2,), (4,)) or np.array_equal(out[..., -1], pixels[..., -1])
    assert tifffile.imread("in.variance.tif").shape == (12, 16) + (3,) * (samples > (2,))


def test_colour_under_full_transparency_is_missing():
    pixels = np.dstack([scene(24, 24), np.full((24, 24), 255, np.uint8)])
    pixels[10:13, 10:13] = 0
    save("in.png", pixels)
    run("in.png", "--psf", "gauss:1", "--method", "smooth", "--preview")
    out, variance = imagecodecs.imread("in.restored.png"), tifffile.imread("in.variance.tif")
    assert out[11, 11, 0] > 40 and out[11, 11, 1] == 0 and variance[11, 11] > variance[18, 18]


@pytest.mark.parametrize(
    ("name", "mode", "options", "written"),
    [
        ("in.bmp", "RGB", {}, "in.restored.bmp"),
        ("in.bmp", "P", {}, "in.restored.png"),
        ("in.gif", "P", {}, "in.restored.png"),
        ("in.png", "P", {}, "in.restored.png"),
        ("in.tif", "P", {}, "in.restored.png"),
        ("in.tif", "1", {}, "in.restored.tif"),
        ("in.pbm", "1", {}, "in.restored.png"),
        ("in.ppm", "RGB", {}, "in.restored.ppm"),
        ("in.webp", "RGBA", {"lossless": True}, "in.restored.webp"),
        ("in.webp", "RGB", {}, "in.restored.png"),
        ("in.JPG", "RGB", {"progressive": True}, "in.restored.png"),
        ("in.jpg", "CMYK", {}, "in.restored.tif"),
        ("in.png", "RGB", {"format": "JPEG"}, "in.restored.png"),
    ],
)
def test_a_picture_looks_like_itself_in_a_format_that_loses_nothing(name, mode, options, written):
    Image.fromarray(scene(12, 16, 3)).convert(mode).save(name, **options)
    assert restore(name) == written
    with Image.open(written) as out, Image.open(name) as original:
        assert_same(np.asarray(out), np.asarray(original.convert(out.mode)))


def test_a_pgm_keeps_its_ceiling():
    pixels = scene(12, 16, top=1023, dtype=np.uint16)
    netpbmfile.imwrite("in.pgm", pixels, maxval=1023)
    with netpbmfile.NetpbmFile(restore("in.pgm")) as out:
        assert out.maxval == 1023
        assert_same(out.asarray(), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(orientation):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    save("in.png", scene(6, 8), exif=exif)
    with Image.open(restore("in.png")) as out, Image.open("in.png") as original:
        assert_same(np.asarray(out), np.asarray(ImageOps.exif_transpose(original)))
        assert Base.Orientation not in out.getexif()


@pytest.mark.parametrize("source", ["in.jpg", "in.png", "in.tif"])
@pytest.mark.parametrize("output", ["out.png", "out.tif", "out.jpg"])
def test_a_photograph_keeps_its_tags_between_formats(source, output):
    exif = Image.Exif()
    exif.update({Base.Model: "Camera 1", Base.ImageDescription: "A caption"})
    exif.update({IFD.Exif: {Base.ISOSpeedRatings: 400}, IFD.GPSInfo: {1: "N"}})
    save(source, scene(12, 16, 3), exif=exif.tobytes(), icc_profile=PROFILE, dpi=(300, 150))
    with Image.open(restore(source, "-o", output)) as out:
        tags = out.getexif()
        assert (tags[Base.Model], tags[Base.ImageDescription]) == ("Camera 1", "A caption")
        assert tags.get_ifd(IFD.Exif)[Base.ISOSpeedRatings] == 400 and tags.get_ifd(IFD.GPSInfo)[1] == "N"
        assert out.info["icc_profile"] == PROFILE and out.info["dpi"] == pytest.approx((300, 150), abs=0.1)


def test_damaged_exif_costs_only_itself():
    save("in.png", exif=b"Exif\0\0not a TIFF header")
    assert any("EXIF" in warning for warning in rows("in.png", *UNCHANGED)[0]["warnings"])


def test_outputs_record_how_they_were_made_and_names_stay_text():
    name, text = 'a "写真" <b>\n.png', PngImagePlugin.PngInfo()
    text.add_text("Title", "Mine")
    save(name, pnginfo=text)
    row = rows(name, *UNCHANGED)[0]
    with Image.open(row["restored"]) as out:
        assert out.text["Title"] == "Mine"
        records = [json.loads(out.text["vbdeblur"]), open_picture(Path(row["variance"])).record]
    assert all((r["source"], r["psf"], r["method"]) == (name, "gauss:0", "smooth") for r in records)
    assert json.dumps(name) in "".join(fits.getheader(restore(name, "-o", "out.fits"))["HISTORY"])


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((12, 16), "i2", {"byteorder": ">"}),
        ((12, 16), "u4", {"bigtiff": True}),
        ((12, 16), "f2", {"compression": "zlib"}),
        ((12, 16), "f8", {"compression": "zstd", "predictor": True}),
        ((12, 16), "u2", {"bitspersample": 12}),
        ((1, 16), "u2", {}),
        ((1, 12, 16), "u2", {}),
        ((12, 16, 1), "u2", {}),
        ((3, 12, 16), "u2", {"photometric": "rgb", "planarconfig": "separate"}),
        ((12, 16, 4), "u2", {"photometric": "separated"}),
        ((12, 16, 4), "u2", {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        ((12, 16, 2), "f4", {"photometric": "minisblack"}),
        ((12, 16, 5), "u2", {"photometric": "minisblack", "planarconfig": "contig"}),
        ((2, 2, 12, 16), "u2", {"photometric": "minisblack"}),
    ],
)
def test_a_tiff_keeps_its_type_and_layout(shape, dtype, options):
    pixels = scene(*shape, top=4000, dtype=dtype)
    tifffile.imwrite("in.tif", pixels, **options)
    with tifffile.TiffFile(restore("in.tif")) as out, tifffile.TiffFile("in.tif") as original:
        assert_same(out.asarray(), pixels)
        for name in ("bitspersample", "photometric", "extrasamples"):
            assert getattr(out.pages[0], name) == getattr(original.pages[0], name)


def test_min_is_white_becomes_brightness():
    tifffile.imwrite("in.tif", scene(12, 16), photometric="miniswhite")
    assert_same(tifffile.imread(restore("in.tif")), 255 - scene(12, 16))


def test_pages_written_one_by_one_are_a_stack_and_unlike_ones_are_chosen():
    for plane in scene(2, 12, 16):
        tifffile.imwrite("in.tif", plane, append=True)
    assert_same(tifffile.imread(restore("in.tif")), scene(2, 12, 16))
    tifffile.imwrite("in.tif", scene(6, 8), append=True)
    assert any("--hdu" in warning for warning in rows("in.tif", *UNCHANGED, "--overwrite")[0]["warnings"])
    assert_same(tifffile.imread(restore("in.tif", "--hdu", 2, "--overwrite")), scene(6, 8))


def test_an_imagej_stack_keeps_axes_voxel_and_labels():
    described = {"axes": "ZCYX", "spacing": 0.3, "unit": "um", "Labels": list("abcd"), "max": 200.0}
    tifffile.imwrite("in.tif", scene(2, 2, 12, 16), imagej=True, resolution=(10, 10), metadata=described)
    for name in (restore("in.tif"), "in.variance.tif"):
        out = open_picture(Path(name))
        assert (out.axes, out.voxel, out.native["imagej"]["Labels"]) == ("ZCYX", (300, 100, 100), list("abcd"))
        assert ("max" in out.native["imagej"]) == ("restored" in name)


def test_an_ome_stack_keeps_its_description():
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 0.3}
    described = {"axes": "CZYX", "Channel": {"Name": ["DAPI", "<α&β>"]}, **sizes}
    pixels = scene(2, 3, 12, 16)
    tifffile.imwrite("in.ome.tif", pixels, photometric="minisblack", metadata=described)
    out = read_picture(Path(restore("in.ome.tif", "--region", "2,4,10,8")))
    assert (out.axes, out.voxel) == ("CZYX", (300, 100, 100)) and out.channels[1].name == "<α&β>"
    assert_same(out.pixels, pixels[..., 4:, 2:12])
    with tifffile.TiffFile("in.ome.variance.tif") as variance:
        assert (variance.series[0].kind, variance.series[0].axes, variance.asarray().dtype) == ("ome", "CZYX", "f4")


def test_a_geotiff_region_stays_in_place():
    tags = [(33550, 12, 3, (2, 2, 0), True), (33922, 12, 6, (0, 0, 0, 500, 900, 0), True)]
    tifffile.imwrite("in.tif", scene(12, 16), extratags=tags)
    with tifffile.TiffFile(restore("in.tif", "--region", "3,1,8,8")) as out:
        assert out.pages[0].tags[33922].value == (-3, -1, 0, 500, 900, 0)


def test_fits_keeps_its_header_and_a_region_its_place_on_the_sky():
    pixels = scene(12, 16, top=60000, dtype=np.uint16)
    header = fits.Header({"CTYPE1": "RA---TAN", "CRPIX1": 8.5, "CRPIX2": 6.0, "BUNIT": "adu"})
    primary = fits.PrimaryHDU(header=fits.Header({"TELESCOP": "Ours"}))
    hdus = [primary, fits.ImageHDU(pixels * 0), fits.ImageHDU(pixels, header, name="SCI")]
    fits.HDUList(hdus).writeto("in.fits", checksum=True)
    assert_same(fits.getdata(restore("in.fits", "--hdu", "sci", "--region", "4,2,8,6")), pixels[2:8, 4:12])
    for name, unit in (("in.restored.fits", "adu"), ("in.variance.fits", "adu2")):
        kept = fits.getheader(name)
        assert [kept[key] for key in ("TELESCOP", "CRPIX1", "CRPIX2", "BUNIT")] == ["Ours", 4.5, 4.0, unit]
        assert "CHECKSUM" not in kept
    assert "HDU 1, 2" in run("in.fits", *UNCHANGED, "--hdu", 0, status=1).stderr


@pytest.mark.parametrize(("dtype", "blank", "stored"), [("i2", -1, -1), ("u2", -32768, 0)])
def test_blank_fits_pixels_are_missing(dtype, blank, stored):
    hdu = fits.PrimaryHDU(np.array([[stored, 5], [6, 7]], dtype))
    hdu.header["BLANK"] = blank
    hdu.writeto("in.fits")
    assert np.array_equal(read_picture(Path("in.fits")).pixels, [[np.nan, 5], [6, 7]], equal_nan=True)


def test_compressed_fits_is_written_plain():
    fits.CompImageHDU(scene(12, 16, dtype=np.int16)).writeto("in.fits.fz")
    assert restore("in.fits.fz") == "in.restored.fits"
    assert_same(fits.getdata("in.restored.fits"), scene(12, 16, dtype=np.int16))


def test_fits_without_astropy_says_what_to_install(monkeypatch):
    fits.writeto("in.fits", scene(12, 16))
    monkeypatch.setitem(sys.modules, "astropy.io", None)
    for name in [name for name in sys.modules if name.startswith("vbdeblur.files.fits")]:
        monkeypatch.delitem(sys.modules, name)
    assert "vbdeblur[fits]" in run("in.fits", *UNCHANGED, status=1).stderr


def test_npy_axes_can_be_named():
    np.save("in.npy", scene(12, 16, 5, dtype=np.int64))
    assert_same(np.load(restore("in.npy", "--axes", "yxc")), scene(12, 16, 5, dtype=np.int64))
    assert "do not fit" in run("in.npy", *UNCHANGED, "--axes", "YX", status=1).stderr


def write_any(name):
    pixels = scene(5, 40, 40) if "stack" in name else scene(40, 40)
    if name.endswith(".tif"):
        tifffile.imwrite(name, pixels, compression="lzw" if "lzw" in name else None, metadata=None)
    else:
        {".npy": np.save, ".fits": fits.writeto}.get(Path(name).suffix, save)(name, pixels)


NAMES = [f"a.{kind}" for kind in ("png", "jpg", "webp", "bmp", "gif", "pgm", "tif", "npy", "fits")]
NAMES += ["lzw.tif", "stack.tif", "lzw-stack.tif"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_a_cut_file_is_refused_and_a_garbled_one_never_crashes(name):
    write_any(name)
    data, path, rng = Path(name).read_bytes(), Path(name), np.random.default_rng(0)
    for share in (0, 0.01, 0.3, 0.7):
        path.write_bytes(data[: int(share * len(data))])
        with pytest.raises(DeblurError):
            read_picture(path)
    for _ in range(25):
        garbled = np.frombuffer(data, np.uint8).copy()
        garbled[rng.integers(0, 200)] = rng.integers(256)
        path.write_bytes(garbled.tobytes())
        try:
            assert read_picture(path).pixels.size
        except DeblurError as error:
            assert "\n" not in str(error)


def test_a_huge_header_is_refused_before_its_pixels_are_allocated():
    save("in.png")
    data = Path("in.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**5, 10**5) + data[24:29]
    Path("in.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert "too large (100000 x 100000)" in run("in.png", *UNCHANGED, status=1).stderr


def test_what_cannot_be_done_faithfully_is_refused_by_name():
    frames = [Image.fromarray(scene(8, 8, seed=seed)) for seed in range(2)]
    frames[0].save("moving.png", save_all=True, append_images=frames[1:])
    np.save("complex.npy", np.ones((8, 8), complex))
    tifffile.imwrite("lab.tif", scene(8, 8, 3), photometric="cielab")
    tifffile.imwrite("camera.NEF", scene(8, 8))
    Path("phone.jpg").write_bytes(b"\0\0\0\x18ftypmp42")
    imagecodecs.imwrite("deep.png", scene(8, 8, dtype=np.uint16))
    before = listing()
    causes = {"moving.png": "animated", "complex.npy": "real numbers", "lab.tif": "CIELAB", "camera.NEF": "RAW"}
    for name, cause in (causes | {"phone.jpg": "video", "deep.png": "JPEG cannot hold"}).items():
        assert cause in run(name, *UNCHANGED, "-o", "out.jpg", status=1).stderr
    assert listing() == before


@pytest.mark.parametrize(("dtype", "nodata"), [(np.int16, "-9999"), (np.float32, "-3.4028234663852886e+38")])
def test_a_geotiffs_nodata_pixels_are_missing(dtype, nodata):
    pixels = scene(24, 32, dtype=dtype)
    pixels[8:11, 8:12] = float(nodata)
    tifffile.imwrite("in.tif", pixels, extratags=[(42113, 2, 0, nodata, True)])
    assert rows("in.tif", "--psf", "gauss:1", "--method", "smooth", "--engine", "fft")[0]["missing"] == 12
    assert tifffile.imread("in.restored.tif").min() > 0


def test_four_planes_that_are_labelled_rgba_get_a_warning():
    tifffile.imwrite("in.tif", scene(4, 24, 32), photometric="rgb", planarconfig="separate")
    assert "--axes" in rows("in.tif", *UNCHANGED)[0]["warnings"][0]
    assert not rows("in.tif", *UNCHANGED, "--axes", "CYX", "--overwrite")[0]["warnings"]
    assert tifffile.imread("in.variance.tif").shape == (4, 24, 32)


def test_rare_layouts_are_refused_with_their_true_reason():
    Image.fromarray(scene(24, 32)).convert("PA").save("a.tif")
    Path("b.pgm").write_bytes(2 * (b"P5 32 24 255\n" + scene(24, 32).tobytes()))
    Path("c.nii.gz").write_bytes(b"\x1f\x8b" + bytes(30))
    errors = [row["error"] for row in rows(".", *UNCHANGED, status=1)]
    assert all(cause in error for cause, error in zip(("palette", "2 images", "Fiji"), errors, strict=True))


def test_the_noise_and_the_mask_may_be_other_hdus_of_the_input():
    sky, good = scene(24, 32, dtype=np.float32), np.ones((24, 32), np.uint8)
    good[3, 4:9] = 0
    layers = {"SCI": sky, "ERR": np.full_like(sky, 7), "GOOD": good}
    fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(v, name=name) for name, v in layers.items())]).writeto("in.fits")
    row = rows("in.fits", *UNCHANGED, "--noise", "in.fits[ERR]", "--mask", "in.fits[3]")[0]
    assert row["missing"] == 5 and row["noise"] == pytest.approx(7, rel=0.01)


def test_a_geotiffs_scale_survives_and_is_squared_for_the_variance():
    items = '<Item name="SCALE" role="scale">0.5</Item><Item name="STATISTICS_MEAN">3</Item>'
    tifffile.imwrite("in.tif", scene(8, 8), extratags=[(42112, 2, 0, f"<GDALMetadata>{items}</GDALMetadata>", True)])
    for name, scale in ((restore("in.tif"), 0.5), ("in.variance.tif", 0.25)):
        with tifffile.TiffFile(name) as out:
            assert f">{scale}<" in out.pages[0].tags[42112].value and "STATISTICS" not in out.pages[0].tags[42112].value
