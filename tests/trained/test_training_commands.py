"""The manifest, the scores and the commands' refusals. None of this needs PyTorch."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from skimage import data

from training import scoring
from training.__main__ import main
from training.manifest import checked, read_manifest
from vbdeblur.errors import UsageError
from vbdeblur.solvers.unrolled.network import FOLDER


@pytest.fixture
def folder(tmp_path):
    """With its own manifest, which holds b.png out."""
    for name, picture in (("a.png", data.coffee()[:99]), ("b.png", data.coffee()[99:])):
        Image.fromarray(picture).save(tmp_path / name)
    listed = CliRunner().invoke(main, ["list", str(tmp_path)]).output
    (tmp_path / "own.csv").write_text(listed.replace("b.png,training", "b.png,held-out"))
    return tmp_path


def test_the_manifest_credits_every_picture_once():
    entries = read_manifest()
    assert Counter(entry.role for entry in entries) == {"shipped": 44, "training": 86, "held-out": 15}
    assert all(map(all, entries)) and len({entry.sha256 for entry in entries}) == len(entries)


def test_held_out_pictures_are_never_trained_on(folder):
    assert [checked(folder, folder / "own.csv", out) for out in (False, True)] == [
        [folder / "a.png"],
        [folder / "b.png"],
    ]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "a.png").unlink(), "1 missing, such as a.png"),
        (lambda folder: (folder / "c.jpg").touch(), "1 not listed, such as c.jpg"),
        (lambda folder: (folder / "b.png").write_bytes(b"other"), "1 changed, such as b.png"),
        (lambda folder: (folder / "own.csv").write_text("name,role\n"), "must have the columns"),
    ],
)
def test_a_folder_that_differs_from_its_manifest_is_refused(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(UsageError, match=cause):
        checked(folder, folder / "own.csv")


def test_the_shipped_weights_are_not_overwritten():
    done = CliRunner().invoke(main, ["train", "luma", "--steps", "0", "-o", str(FOLDER)])
    assert done.exit_code == 2 and "shipped" in done.output


def test_a_score_is_of_the_weights_that_were_given(folder):
    for path in FOLDER.glob("*.onnx"):  # with two stages swapped
        (folder / {"luma-1": "luma-3", "luma-3": "luma-1"}.get(path.stem, path.stem)).with_suffix(".onnx").write_bytes(
            path.read_bytes()
        )
    name, shot = next(scoring.cases([folder / "b.png"], 1, 0))
    shipped, swapped = scoring.score(shot, FOLDER), scoring.score(shot, folder)
    assert name == "grey" and shipped[0] > swapped[0] and shipped[1] > 0.85


def test_the_table_gives_the_mean_gain_with_its_error():
    scores = np.array([[[30, 0.9], [30 + gain, 0.95]] for gain in (0, 0, 0, 0, 5)])
    assert list(scoring.table(list(scoring.SCENES), scores))[-1].split() == [
        "all",
        "5",
        "30.00",
        "31.00",
        "+1.000",
        "±",
        "1.000",
        "+0.00",
        "0.900",
        "0.950",
    ]


def test_telemetry_is_off_before_any_module_of_the_training_runs():
    code = "import os, training; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    root, environment = Path(__file__).parents[2], os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=root, env=environment, check=True)
