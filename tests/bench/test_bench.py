import csv
import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import ndimage

import vbdeblur
from vbdeblur import solvers
from vbdeblur.bench.baselines import BASELINES, run_baseline
from vbdeblur.bench.metrics import score
from vbdeblur.bench.problems import Scene, bundled_scene, make_problem
from vbdeblur.bench.speed.__main__ import main as speed
from vbdeblur.bench.trials import choose_methods
from vbdeblur.cli import cli

CAMERA = bundled_scene("camera")
PROBLEM = make_problem(CAMERA, "gauss:2", vbdeblur.psf("gauss:2"), None, 96, 0)
SMALL = ["--size", "48", "--psf", "gauss:1.5"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iio.imwrite("in.png", CAMERA.pixels[100:228, 180:308])


def bench(*words, status=0):
    result = CliRunner().invoke(cli, ["bench", *words])
    assert result.exit_code == status, result.output
    return result


def rows(*words, status=0):
    return [json.loads(line) for line in bench(*words, "--json", status=status).stdout.splitlines()]


def test_the_truth_lies_under_the_frame_for_an_even_kernel():
    point = np.zeros((4, 6))
    point[2, 3] = 1
    problem = make_problem(bundled_scene("coffee"), "point", point, 0, 32, 0)
    assert problem.truth.shape == (32, 32, 3) and np.allclose(problem.blurred, problem.truth, atol=1e-3)


def test_scores_of_known_errors():
    errors = np.random.default_rng(0).normal(0, 2.55, PROBLEM.truth.shape)
    result = score(PROBLEM, PROBLEM.truth + errors, np.full(errors.shape, 2.55**2))
    assert result.psnr == pytest.approx(40, abs=0.2)
    assert list(result.coverage.values()) == pytest.approx(list(result.coverage), abs=0.02)
    assert score(PROBLEM, PROBLEM.blurred).isnr == pytest.approx(0, abs=1e-6)
    perfect = score(PROBLEM, PROBLEM.truth.astype(float))
    assert math.isfinite(perfect.psnr) and perfect.ssim == pytest.approx(1)


def test_sums_are_scored_by_the_draws():
    rng = np.random.default_rng(0)
    errors = ndimage.uniform_filter(rng.normal(size=(17, *PROBLEM.truth.shape)), 3, axes=(1, 2))
    mean = PROBLEM.truth + errors[0]
    assert score(PROBLEM, mean, draws=mean + errors[1:]).sum_coverage[3] == pytest.approx(0.95, abs=0.02)
    independent = rng.normal(0, errors.std(), errors.shape)
    assert score(PROBLEM, mean, draws=mean + independent).sum_coverage[3] < 0.75


def test_bench_blur_and_psf_take_a_field():
    field = np.zeros((1, 2, 5, 5))
    field[0, 0, 2], field[0, 1, :, 2] = 1, 1
    np.save("field.npy", field)
    table = rows(
        "in.png",
        "--psf",
        "field.npy",
        "--size",
        "48",
        "--method",
        "smooth",
        "--method",
        "richardson_lucy",
        "--report",
        "r.html",
    )
    assert table[0]["isnr"] > max(1, table[1]["isnr"]) and table[0]["sum9"] > 0.8 and table[1]["sum9"] is None
    assert CliRunner().invoke(cli, ["blur", "in.png", "--psf", "field.npy", "--float", "-o", "out.tif"]).exit_code == 0
    sharp, blurred = iio.imread("in.png").astype(float), iio.imread("out.tif")
    assert blurred[:, 0] == pytest.approx(ndimage.uniform_filter1d(sharp, 5, 1)[:, 0], abs=2)
    assert blurred[:, -1] == pytest.approx(ndimage.uniform_filter1d(sharp, 5, 0)[:, -1], abs=2)
    assert "a field of 1 x 2 kernels" in CliRunner().invoke(cli, ["psf", "field.npy"]).stdout


def test_only_blind_restoration_is_forgiven_a_shift():
    moved = ndimage.shift(PROBLEM.truth.astype(float), (2.5, -1.25), mode="mirror")
    assert score(PROBLEM, moved).psnr < 25 and score(replace(PROBLEM, blind="auto"), moved).psnr > 40


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_baselines_are_not_spoilt_by_borders_units_or_even_kernels(name, scale):
    kernel = np.pad(vbdeblur.psf("gauss:2"), (1, 0))
    problem = make_problem(Scene("camera", scale * CAMERA.pixels.astype(float)), "even", kernel, None, 96, 0)
    assert score(problem, run_baseline(name, problem.blurred, kernel, 0)).isnr > 1


def test_json_has_a_row_per_combination_whatever_else_runs():
    table = rows(*SMALL, "--noise", "1", "--noise", "5", "--method", "smooth", "--method", "richardson_lucy")
    assert len({(row["image"], row["noise"], row["method"]) for row in table}) == len(table) == 8
    assert all((row["cover95"] is None) == (row["method"] in BASELINES) and row["ssim"] > 0 for row in table)
    assert rows(*SMALL, "--noise", "5", "--method", "smooth")[0]["psnr"] == table[2]["psnr"]


def test_the_table_ends_with_the_best_method_first():
    lines = bench(*SMALL, "--method", "tikhonov", "--method", "vb").stdout.splitlines()
    assert lines[-4] == "Means over 2 problems" and [line.split()[0] for line in lines[-2:]] == ["vb", "tikhonov"]


def test_blind_restoration_is_scored():
    table = rows("in.png", "--psf", "disk:3", "--psf", "disk:auto", "--method", "smooth", "--method", "richardson_lucy")
    assert [(row["psf"], row["blind"], row["isnr"] > 1) for row in table] == [("disk:3", "disk:auto", True)] * 2


def test_a_failing_plug_in_gets_a_row_and_stops_nothing(monkeypatch):
    monkeypatch.setattr(solvers, "_plugins", lambda: {"broken": "math:sqrt"})
    assert {"tikhonov", "smooth", "vb", "broken", *BASELINES} <= set(choose_methods([]))
    words = ["in.png", *SMALL, "--method", "broken", "--method", "smooth", "--report", "r.html"]
    assert [(row["status"], bool(row["error"])) for row in rows(*words, status=1)] == [("failed", True), ("ok", False)]
    assert "failed: " in Path("r.html").read_text("utf-8")


def test_unusable_images_are_named_and_stop_nothing():
    iio.imwrite("blank.png", np.zeros((64, 64), np.uint8))
    iio.imwrite("tiny.png", CAMERA.pixels[:20, :20])
    np.save("stack.npy", np.ones((5, 40, 40)))
    bad = ["gone.png", "blank.png", "tiny.png", "stack.npy"]
    result = bench(*bad, "in.png", *SMALL, "--method", "smooth", "--json", status=1)
    assert re.findall(r"Error: (\S+):", result.stderr) == bad and json.loads(result.stdout)["status"] == "ok"


def test_a_folder_stands_for_its_images():
    Path("notes.txt").write_text("not an image")
    assert json.loads(bench(".", *SMALL, "--method", "smooth", "--json").stdout)["image"] == "in.png"


def test_the_report_is_self_contained_and_names_stay_text():
    name = "=1+<img src=x onerror=alert(1)>$x.png"
    Path("in.png").rename(name)
    bench(
        name, *SMALL, "--method", "vb:gaussian", "--method", "richardson_lucy", "--report", "r.html", "--csv", "r.csv"
    )
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), words.append
    parser.feed(Path("r.html").read_text("utf-8"))
    links = [value for _, attributes in tags for key, value in attributes if key in ("src", "href")]
    assert len(links) == 8 and all(link.startswith("data:image/") for link in links)
    assert [tag for tag, _ in tags].count("svg") == 3 and any(name in text for text in words)
    with open("r.csv", encoding="utf-8") as file:
        assert [row["image"] for row in csv.DictReader(file)] == [f"'{name}"] * 2


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("--method sharp", 2, "richardson_lucy"),
        ("--psf gaus:2", 2, "gaus:2"),
        ("--psf widefield:1.2,520,1.33,200,400", 2, "3-D"),
        ("--noise -1", 2, "noise"),
        ("--csv a --report a", 2, "two outputs"),
        ("--csv in.png", 1, "--overwrite"),
        ("--report in.png/r.html", 1, "cannot write"),
    ],
)
def test_a_bad_call_is_refused_before_any_work(words, status, cause):
    result = bench(*words.split(), status=status)
    assert cause in result.stderr and not result.stdout


def test_help_needs_no_numpy():
    code = "import sys, vbdeblur.cli.bench, vbdeblur.cli.blur, vbdeblur.cli.psf; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_timings_run_the_sections_that_are_named():
    result = CliRunner().invoke(speed, ["files", "gigapixel", "--quick"])
    assert result.exit_code == 0, result.output
    assert re.findall(r"^(\w+):", result.stdout, re.MULTILINE) == ["files", "gigapixel"] and "GiB" in result.stdout
