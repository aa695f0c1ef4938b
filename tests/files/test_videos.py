"""SER, and the containers that PyAV reads."""

import struct
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from bursts import PHOTO, shoot
from photographs import eight_bit, rms
from restoring import QUICK, UNCHANGED, in_scratch, listing, rows, run, save, scene  # noqa: F401

import vbdeblur
from vbdeblur.files.reading import open_picture, read_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
COLOUR = np.array([np.roll(scene(128, 160, 3), 2 * at, 1) for at in range(12)])


def write_ser(name, frames, colour=0, flag=0, order="<", count=None, size=None):
    height, width = size or frames.shape[1:3]
    numbers = (0, colour, flag, width, height, 8 * frames.itemsize, len(frames) if count is None else count)
    header = (b"LUCAM-RECORDER" + struct.pack("<7i", *numbers)).ljust(178, b"\0")
    times = np.arange(len(frames), dtype="<i8") * 200_000 + 10**17
    Path(name).write_bytes(header + frames.astype(f"{order}u{frames.itemsize}").tobytes() + times.tobytes())


def write_video(name, frames, codec="libx264", pixels="yuv444p", rotation=0, container=None, **options):
    layout = {(3, 1): "gray", (3, 2): "gray16le", (4, 1): "rgb24", (4, 2): "rgb48le"}[frames.ndim, frames.itemsize]
    with av.open(name, "w", options=container or {}) as file:
        stream = file.add_stream(codec, 25, options={"crf": "8", "g": "5", "qmax": "2"} | options)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *frames.shape[1:3], pixels
        if rotation:
            stream.set_display_rotation(rotation)
        for number, values in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(values), layout)
            frame.pts, frame.time_base = number, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


@pytest.mark.parametrize(("flag", "order"), [(0, "<"), (1, "<"), (1, ">"), (0, ">")])
def test_a_deep_ser_is_read_whatever_its_flag_says(flag, order):
    frames = scene(3, 20, 30, top=4000, dtype=np.uint16)
    write_ser("a.ser", frames, flag=flag, order=order)
    picture = read_picture(Path("a.ser"))
    assert np.array_equal(picture.pixels, frames) and (picture.axes, picture.interval) == ("TYX", pytest.approx(0.02))


@pytest.mark.parametrize(
    ("code", "name"), [(100, "RGB"), (101, "BGR"), (8, "RGGB"), (9, "GRBG"), (10, "GBRG"), (11, "BGGR")]
)
def test_a_colour_ser(code, name):
    frames = (scene(2, 24, 32)[..., None] * (1, 0.7, 0.4)).astype(np.uint8)
    stored = frames[..., ["RGB".index(letter) for letter in name]]
    if len(name) == 4:
        stored = np.choose(np.tile([[0, 1], [2, 3]], (12, 16)), np.moveaxis(stored, -1, 0))
    write_ser("a.ser", stored, code)
    assert rms(1.0 * read_picture(Path("a.ser")).pixels, frames) < (len(name) == 4) * 2 + 1e-9


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv444p"),
        ("a.mov", "libx265", "yuv444p"),
        ("a.mkv", "libx264", "yuv444p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.avi", "libx264", "yuv444p"),
        ("a.avi", "rawvideo", "bgr24"),
    ],
)
def test_frames_are_the_same_in_any_order(name, codec, pixels):
    write_video(name, np.concatenate([COLOUR, COLOUR[:, ::-1], COLOUR[:, :, ::-1]]), codec, pixels)
    whole, picture = read_picture(Path(name)).pixels, open_picture(Path(name))
    assert rms(1.0 * whole[:12], COLOUR) < 6 and picture.interval == pytest.approx(0.04) and len(whole) == 36
    for number in (35, 3, 22, 21, 0, 14):
        assert np.array_equal(picture.pixels[number : number + 1, :, :, :][0], whole[number])


def test_a_clip_whose_tags_are_not_utf8_is_read():
    write_video("a.avi", COLOUR, "rawvideo", "bgr24")
    stored = Path("a.avi").read_bytes()
    assert b"Lavf" in stored
    Path("a.avi").write_bytes(stored.replace(b"Lavf", b"Caf\xe9"))
    assert np.array_equal(read_picture(Path("a.avi")).pixels, COLOUR)


def test_a_clip_is_turned_upright():
    write_video("a.mp4", COLOUR, rotation=90)
    assert rms(1.0 * read_picture(Path("a.mp4")).pixels, np.rot90(COLOUR, 1, (1, 2))) < 3


@pytest.mark.parametrize(("codec", "pixels", "error"), [("libx265", "yuv444p10le", 600), ("ffv1", "gray16le", 1e-9)])
def test_deep_frames_keep_their_depth(codec, pixels, error):
    frames = scene(3, 128, 160, *[3] * ("yuv" in pixels), top=65535, dtype=np.uint16)
    write_video("a.mkv", frames, codec, pixels)
    found = read_picture(Path("a.mkv")).pixels
    assert found.dtype == np.uint16 and rms(1.0 * found, frames) < error and len(np.unique(found)) > 256


@pytest.mark.parametrize("first", [0, 1])
def test_an_interlaced_frame_is_two_fields_that_combine_at_full_height(first):
    moves = np.random.default_rng(0).uniform(-3, 3, (8, 2)) * (np.arange(8) > 0)[:, None]
    moments = eight_bit(np.array([shoot(PHOTO, None, move, 0, 2, at, (96, 96)) for at, move in enumerate(moves)]))
    frames = moments[::2].copy()
    frames[:, 1 - first :: 2] = moments[1::2, 1 - first :: 2]
    options = {"flags": "+ildct", "x264-params": ("tff=1", "bff=1")[first]}
    write_video("a.mkv", frames[..., None].repeat(3, -1), **options)
    fields = read_picture(Path("a.mkv")).pixels[..., 1]
    assert (
        rms(1.0 * fields[0, first::2], moments[0, first::2])
        < 3
        > rms(1.0 * fields[1, 1 - first :: 2], moments[1, 1 - first :: 2])
    )
    run("a.mkv", "--combine", *UNCHANGED, "-o", "out.tif", "--float")
    truth = shoot(PHOTO, shape=(96, 96))
    assert rms(tifffile.imread("out.tif")[8:-8, 8:-8, 1], truth[8:-8, 8:-8]) < 0.75 * rms(fields[0], truth)


def test_a_video_is_written_as_a_stack_of_the_frames_that_were_chosen():
    write_video("a.mp4", COLOUR)
    (row,) = rows("a.mp4", *UNCHANGED, "--frames", "-7::3")
    found = read_picture(Path(row["restored"]))
    assert row["restored"] == "a.restored.tif" and found.interval == pytest.approx(0.12)
    assert rms(1.0 * found.pixels, COLOUR[-7::3]) < 3


def test_the_frames_of_several_videos_are_one_burst():
    frames = eight_bit(np.array([shoot(PHOTO, None, (0, at), 0, 3, at, (48, 48)) for at in range(6)]))
    write_ser("a.ser", frames[:3]), write_ser("b.ser", frames[3:])
    (row,) = rows("a.ser", "b.ser", "--combine", "--frames", ":2", "--psf", "gauss:0.7", *QUICK, "--float")
    expected = vbdeblur.restore(frames[[0, 1, 3, 4]], "gauss:0.7", combine=True, method="smooth", engine="fft")
    assert row["shots"] == 4 and np.array_equal(tifffile.imread(row["restored"]), expected.mean)


def test_a_folders_clips_are_passed_over():
    save("in/a.png"), write_video("in/a.mov", COLOUR)
    assert len(rows("in", *UNCHANGED)) == 1


def test_a_damaged_or_oversized_video_gets_one_sentence():
    grey = COLOUR[..., 0]
    write_ser("short.ser", grey, count=2**31 - 1), write_ser("huge.ser", grey, size=(2**30, 2**30))
    write_ser("negative.ser", grey, size=(-4, 8)), write_ser("cyan.ser", grey, 16)
    Path("header.ser").write_bytes(b"LUCAM-RECORDER")
    write_ser("long.ser", grey[:1], count=5000, size=(4000, 4000))
    with Path("long.ser").open("r+b") as file:
        file.truncate(178 + 5000 * 4000**2)
    write_video("cut.mp4", COLOUR), write_video("cut.avi", COLOUR, "rawvideo", "bgr24")
    (
        write_video("early.mp4", COLOUR, container={"movflags": "faststart"}),
        write_video("wide.avi", COLOUR, "rawvideo", "bgr24"),
    )
    for name in ("cut.mp4", "cut.avi", "early.mp4"):
        Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 2 // 3])
    Path("wide.avi").write_bytes(
        Path("wide.avi")
        .read_bytes()
        .replace(struct.pack("<2i", 160, 128), struct.pack("<2i", 9000, 9000))
        .replace(struct.pack("<2i", 160, -128), struct.pack("<2i", 9000, -9000))
    )
    Path("list.mp4").write_text("#EXTM3U\n#EXTINF:1,\ncut.avi\n")
    before = listing()
    causes = {
        "huge.ser": "ends before",
        "negative.ser": "-4",
        "cyan.ser": "colours",
        "long.ser": "fewer frames",
        "wide.avi": "too large",
    }
    causes |= dict.fromkeys(["short.ser", "cut.avi", "early.mp4"], "--frames 0:") | {"list.mp4": "not an image"}
    for name, cause in (causes | dict.fromkeys(["cut.mp4", "header.ser"], "damaged")).items():
        (line,) = run(name, "--combine", *UNCHANGED, status=1).stderr.splitlines()
        assert cause in line
    assert listing() == before
    Path("long.ser").unlink()
    (row,) = rows("cut.avi", "--frames", "0:", *UNCHANGED)
    assert row["notices"] == ["cut-short"] and np.array_equal(tifffile.imread(row["restored"])[:5], COLOUR[:5])


def test_without_pyav_the_extra_is_named(monkeypatch):
    write_video("a.mp4", COLOUR)
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "vbdeblur.files.video", raising=False)
    with pytest.raises(vbdeblur.DeblurError, match=r"vbdeblur\[video\]"):
        open_picture(Path("a.mp4"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--frames", "7"), "must be a slice"),
        (("--frames", "::-1"), "step"),
        (("--frames", "40:50"), "they are 0:12"),
        (("--keep", "3"), "needs --combine"),
        (("--combine", "--keep", "0.1"), "such as 10%"),
        (("--combine", "--keep", "150%"), "such as 10%"),
    ],
)
def test_wrong_choices_of_frames(words, cause):
    write_ser("a.ser", COLOUR[..., 0])
    assert cause in run("a.ser", *UNCHANGED, *words, status=2).stderr
