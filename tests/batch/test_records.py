"""An output says how it was made, and an earlier run's outputs are not passed off as its own."""

import json
import os
import shlex
from pathlib import Path

import made_files
import numpy as np
import pytest
import tifffile
from restoring import QUICK, in_scratch, listing, rows, run, save, scene  # noqa: F401

import vbdeblur
from vbdeblur.files.picture import Picture
from vbdeblur.files.reading import open_picture, open_series, read_picture
from vbdeblur.files.writing import write_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
PSF = ("--psf", "gauss:1", *QUICK)


@pytest.mark.parametrize("extension", ["png", "jpg", "webp", "pgm", "tif", "ome.tif", "fits", "zarr"])
def test_the_record_is_enough_to_run_the_job_again(extension):
    save("in.png"), save("my mask.png", (scene(24, 32) > 70).astype(np.uint8))
    options = ("--strength=2", "--no-linear-light", "--region", "1,2,20,20", "--seed", 4, "--draws", 1, "-j", 1)
    (row,) = rows(
        os.path.abspath("in.png"),
        *PSF,
        "--mask",
        os.path.abspath("my mask.png"),
        *options,
        "-o",
        f"secret/a.{extension}",
    )
    first = read_picture(Path(row["restored"]))
    record = first.record if extension != "pgm" else json.loads(Path(row["restored"]).read_bytes().split(b"\n")[1][1:])
    assert (record["method"], record["seed"], record["version"]) == ("smooth", 4, vbdeblur.__version__)
    assert record["noise"] == pytest.approx(row["noise"], rel=1e-5)
    assert not any(word in json.dumps(record) for word in ("secret", os.sep, "network"))
    for kind in ("variance", "draws"):
        assert open_picture(Path(row[kind])).record == record | {"content": kind}
    run(record["source"], *shlex.split(record["options"]), "-o", f"again.{extension}")
    assert np.array_equal(read_picture(Path(f"again.{extension}")).pixels, first.pixels)


def test_a_trained_network_is_called_one_everywhere():
    save("in.png", scene(64, 64))
    done = run("in.png", "--psf", "gauss:auto", "--preview", "--json")
    row = json.loads(done.stdout)
    assert "vb:patch (trained network)" in done.stderr and (row["method"], row["network"]) == ("vb:patch", True)
    for kind in ("restored", "variance", "preview", "psf_file"):
        assert {"method": "vb:patch", "network": "trained"}.items() <= open_picture(Path(row[kind])).record.items()
    assert "network" not in run("in.png", *PSF, "-o", "other.png").stderr


def test_each_series_has_its_own_record():
    noisy = (scene(2, 1, 24, 32) + np.random.default_rng(0).normal(0, 8, (2, 1, 24, 32))).astype(np.uint8)
    made_files.lif("in.lif", quiet=scene(3, 1, 24, 32), noisy=noisy)
    first, second = (each.record for each in open_series(Path(rows("in.lif", *PSF)[0]["restored"])))
    alone = [rows("in.lif", *PSF, "--hdu", number, "--overwrite")[0]["noise"] for number in (0, 1)]
    assert (first["series"], second["series"]) == (0, 1) and alone[0] < alone[1]
    assert [first["noise"], second["noise"]] == pytest.approx(alone, rel=1e-5)


def test_a_record_too_long_for_a_jpeg_loses_only_its_longest_entry():
    write_picture(Path("a.jpg"), Picture(scene(8, 8), "YX", record={"shots": ["frame.png"] * 9000, "seed": 1}))
    assert open_picture(Path("a.jpg")).record == {"seed": 1}


def stale(row):
    pairs = zip(row["notices"], row["warnings"], strict=True)
    return {sentence.split("'")[1] for code, sentence in pairs if code.startswith("stale")}


def test_whatever_an_earlier_run_left_is_named_and_kept():
    save("in.png", scene(64, 64)), save("labels.png", np.eye(64, dtype=np.uint8)), save("in.jpg")
    everything = ("--psf", "gauss:auto", *QUICK, "--preview", "--draws", 1, "--measure", "labels.png")
    assert not stale(rows("in.png", *everything, "--format", "fits")[0])
    earlier = set(listing()) - {"in.png", "in.jpg", "labels.png"}
    assert len(earlier) == 6 and stale(rows("in.png", *PSF, "--overwrite")[0]) == earlier < set(listing())
    reused = rows("in.png", "--psf", "in.psf.tif", *QUICK, "--overwrite", "--preview")[0]
    assert stale(reused) == earlier - {"in.psf.tif", "in.preview.png"}


def test_under_a_chosen_name_only_our_own_files_are_called_stale():
    save("in.png"), save("out.jpg"), tifffile.imwrite("out.psf.tif", scene(5, 5))
    run("in.png", *PSF, "-o", "out.tif")
    assert stale(rows("in.png", *PSF, "-o", "out.png", "--overwrite")[0]) == {"out.tif"}
