"""What phones and cameras write, and the tags that they put in it."""

import struct
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import made_files
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin
from PIL.ExifTags import IFD, Base
from restoring import UNCHANGED, in_scratch, rows, run, save, scene  # noqa: F401

from vbdeblur.errors import DeblurError
from vbdeblur.files import xmp
from vbdeblur.files.reading import open_picture, read_picture
from vbdeblur.files.writing import write_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description xmlns:xmp="x" xmp:Rating="4" '
    b'xmlns:t="http://ns.adobe.com/tiff/1.0/" xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" '
    b'crs:Exposure2012="+2"><t:Orientation>6</t:Orientation></rdf:Description></rdf:RDF></x:xmpmeta>'
)
KEYWORDS = b"\x1c\x02\x19\x00\x05Paris"


def tags(**values):
    exif = Image.Exif()
    exif.update({Base[name]: value for name, value in values.items()})
    return exif


def copy(source, target):
    write_picture(Path(target), read_picture(Path(source)))


def heic(name, pixels, mode="RGB", **options):
    pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes()).save(name, quality=-1, chroma=444, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_avif_is_turned_once(orientation):
    save("in.avif", scene(16, 24, 3), exif=tags(Orientation=orientation, Model="Phone"), speed=10)
    copy("in.avif", "out.png")
    with Image.open("out.png") as out, Image.open("in.avif") as original:
        assert np.asarray(out) == pytest.approx(np.asarray(ImageOps.exif_transpose(original)).astype(int), abs=3)
        assert dict(out.getexif()) == {Base.Model: "Phone"}


def test_a_heic_is_turned_once_and_gives_a_png_with_its_tags():
    heic("in.heic", scene(64, 80, 3), exif=tags(Orientation=6, Make="Maker").tobytes())
    assert open_picture(Path("in.heic")).tone == "camera"
    with Image.open(rows("in.heic", *UNCHANGED, "--no-linear-light")[0]["restored"]) as out:
        assert out.format == "PNG" and dict(out.getexif()) == {Base.Make: "Maker"}
        assert np.asarray(out) == pytest.approx(np.rot90(scene(64, 80, 3), -1).astype(int), abs=3)


@pytest.mark.parametrize("samples", [(), (3,), (4,)])
def test_a_deep_avif_fills_sixteen_bits(samples):
    pixels = scene(16, 24, *samples, top=1023, dtype=np.uint16)
    Path("in.avif").write_bytes(imagecodecs.avif_encode(pixels, level=100, bitspersample=10, speed=10))
    assert read_picture(Path("in.avif")).pixels / 65535 == pytest.approx(pixels / 1023, abs=0.002)


def test_an_hdr_heic_keeps_its_depth_and_curve_through_png():
    pixels = scene(64, 64, 3, top=65535, dtype=np.uint16)
    heic("in.heic", pixels, "RGB;16", color_primaries=9, transfer_characteristics=16, matrix_coefficients=9)
    copy("in.heic", "once.png"), copy("once.png", "twice.png")
    assert b"cICP\x09\x10\0\x01" in Path("twice.png").read_bytes()
    assert imagecodecs.imread("twice.png") == pytest.approx(pixels.astype(int), abs=300)


def test_a_raw_file_is_the_sensors_light_under_the_srgb_curve():
    light = np.kron([[(0, 0, 0), (0.18, 0.18, 0.18)], [(0.5, 0.2, 0.1), (3, 3, 3)]], np.ones((16, 24, 1)))
    made_files.dng("in.dng", light, orientation=6)
    with Image.open(rows("in.dng", *UNCHANGED)[0]["restored"]) as out:
        assert out.getexif()[Base.Model] == "Model 1" and out.info["icc_profile"]
    coded = np.rot90(tifffile.imread("in.restored.tif"))[8::16, 12::24] / 65535
    found = np.where(coded < 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4)
    assert found == pytest.approx(light[8::16, 12::24].clip(0, 1), abs=0.005)
    Path("named.tif").write_bytes(Path("in.dng").read_bytes())
    assert open_picture(Path("named.tif")).tone == "srgb"


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_more(progressive):
    save("whole.jpg", scene(40, 40, 3), progressive=progressive, quality=95)
    data = Path("whole.jpg").read_bytes()
    Path("in.jpg").write_bytes(data[:-2])
    assert np.array_equal(read_picture(Path("in.jpg")).pixels, read_picture(Path("whole.jpg")).pixels)
    Path("in.jpg").write_bytes(data[:-20])
    with pytest.raises(DeblurError, match="cut short"):
        read_picture(Path("in.jpg"))


def test_a_folder_of_jpegs_can_stay_jpegs():
    save("in/a.jpg")
    assert rows("in", *UNCHANGED, "--format", "jpg")[0]["restored"] == str(Path("in/a.restored.jpg"))
    with Image.open("in/a.restored.jpg") as out:
        assert out.format == "JPEG"
    assert "--float" in run("in", *UNCHANGED, "--format", "jpg", "--float", status=2).stderr
    assert "heic" in run("in", *UNCHANGED, "--format", "heic", status=2).stderr


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("way", ["png", "jpg", "webp", "tif", "tif png", "tif tif"])
def test_exif_stays_readable_and_true(order, way):
    def directory(*entries, following=0):
        packed = b"".join(struct.pack(f"{order}HHII", *entry) for entry in entries)
        return struct.pack(f"{order}H", len(entries)) + packed + struct.pack(f"{order}I", following)

    lens, owner, thumbnail = b"50mm lens\0", "© Société\0".encode(), b"\xff\xd8 the old picture"
    note = directory((149, 2, len(lens), 318)) + lens  # with an offset from the start of the block
    parts = {
        0: (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8),
        8: directory((274, 4, 1, 6), (33432, 2, len(owner), 100), (IFD.Exif, 4, 1, 200), following=400),
        100: owner,
        200: directory((Base.MakerNote, 7, len(note), 300), (40962, 4, 1, 32), (40963, 4, 1, 24)),
        300: note,
        400: directory((513, 4, 1, 500), (514, 4, 1, len(thumbnail))),
        500: thumbnail,
    }
    name = "in.jpg"
    save(
        name,
        exif=b"Exif\0\0" + b"".join(part.ljust(8 if at == 0 else 100 - at % 100, b"\0") for at, part in parts.items()),
    )
    for step in way.split():
        copy(name, name := f"{name}.{step}")
    with Image.open(name) as out:
        block = out.info.get("exif", Path(name).read_bytes()).removeprefix(b"Exif\0\0")
        exif = out.getexif()
        photo = exif.get_ifd(IFD.Exif)
    assert owner in block and thumbnail not in block and Base.Orientation not in exif
    assert photo[Base.MakerNote] == note and block[318:].startswith(lens) and (photo[40962], photo[40963]) == (24, 32)


@pytest.mark.parametrize("way", ["png png", "tif jpg", "jpg"])
def test_captions_survive_and_what_is_gone_is_no_longer_listed(way):
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description xmlns:dc="d" xmlns:tiff="t" '
        'xmlns:g="http://ns.adobe.com/hdr-gain-map/1.0/" xmlns:Box="http://ns.google.com/photos/1.0/container/" '
        'xmlns:GCamera="c" g:Version="1.0" GCamera:MotionPhoto="1" tiff:ImageWidth="99"><dc:title>Été</dc:title>'
        "<Box:Directory><Box:Item/></Box:Directory></rdf:Description></rdf:RDF></x:xmpmeta>"
    )
    segment = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(KEYWORDS)) + KEYWORDS
    name = "in.jpg"
    save(name, xmp=xmp.encode(), extra=struct.pack(">HH", 0xFFED, len(segment) + 2) + segment)
    for step in way.split():
        copy(name, name := f"{name}.{step}")
    out = open_picture(Path(name))
    (description,) = ElementTree.fromstring(out.xmp)[0]
    assert out.iptc == KEYWORDS and description.attrib == {"{t}ImageWidth": "32"}
    assert [part.text for part in description] == ["Été"] and b"gain-map" not in out.xmp


@pytest.mark.parametrize("name", ["in.jpg", "in.webp", "in.png", "in.tif"])
@pytest.mark.parametrize(("stated", "turns"), [(None, -1), (1, 0), (8, 1)])
def test_xmps_orientation_counts_where_exif_has_none(name, stated, turns):
    exif, text = tags(Orientation=stated) if stated else tags(Model="Phone"), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP)
    if name == "in.tif":
        exif[700] = XMP
    save(name, scene(16, 24), exif=exif, xmp=XMP, pnginfo=text, **{"quality": 100} if name != "in.tif" else {})
    copy(name, "out.png")
    with Image.open("out.png") as out:
        assert np.asarray(out.convert("L")) == pytest.approx(np.rot90(scene(16, 24), turns).astype(int), abs=4)
        assert b"<t:Orientation>1<" in out.info["xmp"]


def test_a_raw_file_keeps_its_xmp_less_the_converters_settings():
    made_files.dng("in.dng", np.full((32, 48, 3), 0.18), orientation=0, xmp=XMP)
    out = open_picture(Path(rows("in.dng", *UNCHANGED)[0]["restored"]))
    (description,) = ElementTree.fromstring(out.xmp)[0]
    assert description.attrib == {"{x}Rating": "4"} and (out.pixels.shape, description[0].text) == ((48, 32, 3), "1")
    assert xmp.find_packet(b"ftypcrx <?xpacket?>" + XMP + b"more") == XMP


@pytest.mark.parametrize("extension", ["jpg", "webp", "bmp"])
def test_a_deep_photograph_is_scaled_to_eight_bits(extension):
    made_files.dng("in.dng", np.full((32, 48, 3), 0.18))
    (row,) = rows("in.dng", *UNCHANGED, "--format", extension)
    with Image.open(row["restored"]) as out:
        assert np.asarray(out) == pytest.approx(118, abs=1) and "depth-reduced" in row["notices"]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, -1)])
def test_an_avif_is_cropped_before_it_is_turned(orientation, turns):
    """The encoder can't crop, so its box for the colours becomes one for the crop."""
    pixels = scene(32, 48, 3)
    options = {"quality": 100, "subsampling": "4:4:4", "speed": 10, "icc_profile": bytes(28)}
    save("in.avif", pixels, exif=tags(Orientation=orientation), **options)
    crop = b"clap" + struct.pack(">IIIIiIiI", 21, 1, 16, 1, -19, 2, 2, 1)  # 21 x 16, from column 4 and row 10
    data = bytearray(Path("in.avif").read_bytes().replace(b"colrprof" + bytes(28), crop))
    links = data.index(b"ipma") + 15
    data[data.index(4, links)] |= 0x80  # that box is the fourth property, and a crop must be marked as essential
    Path("in.avif").write_bytes(data)
    assert read_picture(Path("in.avif")).pixels == pytest.approx(
        np.rot90(pixels[10:26, 4:25], turns).astype(int), abs=3
    )


def test_a_video_is_called_one():
    Path("a.webp").write_bytes(b"RIFF\0\0\0\0AVI LIST")
    assert "video" in run("a.webp", *UNCHANGED, status=1).stderr
