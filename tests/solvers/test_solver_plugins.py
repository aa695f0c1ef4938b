"""Solvers from other packages, starting with the example in the manual."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from solver_problems import SKEW, blocks, observe, rms

import vbdeblur
from vbdeblur import solvers
from vbdeblur.cli import cli

MANUAL = Path(__file__).parents[2] / "docs" / "plugins.md"
BROKEN = "[vbdeblur.solvers]\nbroken = no_such_module:estimate\nsmooth = no_such_module:estimate\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the example installed, beside a plug-in that can't be imported and one that can't be read."""
    package, site = tmp_path_factory.mktemp("package"), tmp_path_factory.mktemp("site")
    code = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL))
    (package / "pyproject.toml").write_text(code["toml"])
    (package / "vbdeblur_wiener.py").write_text(code["python"])
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, package], check=True)
    for name, text in (("broken", BROKEN), ("damaged", "[vbdeblur.solvers]\nno equals sign\n")):
        (site / f"{name}-1.dist-info").mkdir()
        (site / f"{name}-1.dist-info" / "entry_points.txt").write_text(text)
    return site


@pytest.fixture
def command(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(site)
    solvers._plugins.cache_clear()
    yield lambda *words: CliRunner().invoke(cli, words, catch_exceptions=False)
    solvers._plugins.cache_clear()


@pytest.fixture
def problem(tmp_path):
    frame, truth = observe(blocks((66, 67)), SKEW, 0.01)
    tifffile.imwrite(tmp_path / "in.tif", frame.astype(np.float32))
    np.save(tmp_path / "psf.npy", SKEW)
    return frame, truth


def test_the_example_is_listed_and_restores(command, problem, tmp_path):
    assert "wiener" in command("restore", "--help").stdout
    done = command("restore", "in.tif", "--psf", "psf.npy", "--method", "wiener", "--json")
    assert json.loads(done.stdout)["method"] == "wiener"
    assert rms(tifffile.imread(tmp_path / "in.restored.tif"), problem[1]) < 0.8 * rms(*problem)


def test_the_example_takes_a_field(command, tmp_path):
    field = np.array([[np.eye(5), np.eye(5)[::-1]]])
    blur, scene = vbdeblur.Blur(field, (40, 300)), blocks((44, 304))
    frame = blur.apply(scene) + np.random.default_rng(0).normal(0, 0.01, (40, 300))
    whole, middle = (vbdeblur.restore(frame, psf, method="wiener", noise=0.01).mean for psf in (field, blur.kernel))
    assert rms(whole, scene[blur.frame]) < 0.8 * rms(middle, scene[blur.frame])


def test_a_plugin_draws_only_if_it_says_that_it_can(command, problem, monkeypatch):
    result = vbdeblur.restore(problem[0], SKEW, method="wiener")
    with pytest.raises(vbdeblur.UsageError, match="'wiener' can't draw"):
        result.draws(1)
    monkeypatch.setattr(solvers.load_solver("wiener"), "abilities", solvers.Abilities(draws=True), raising=False)
    assert rms((result.draws(4) - result.mean) / result.variance**0.5) == pytest.approx(1, abs=0.05)


def test_the_example_can_be_benchmarked(command, tmp_path):
    tifffile.imwrite(tmp_path / "sharp.tif", (128 + 200 * blocks((96, 96), 12)).astype(np.uint8))
    done = command("bench", "sharp.tif", "--method", "wiener", "--psf", "gauss:2", "--json")
    gains = [row["isnr"] for row in map(json.loads, done.stdout.splitlines()) if row["method"] == "wiener"]
    assert gains and np.mean(gains) > 0


def test_a_broken_plugin_fails_alone(command, problem):
    failed = command("restore", "in.tif", "--psf", "psf.npy", "--method", "broken")
    assert failed.exit_code == 2 and "no_such_module" in failed.stderr and "Traceback" not in failed.stderr
    assert command("restore", "in.tif", "--psf", "psf.npy", "--method", "smooth").exit_code == 0


def test_listing_the_solvers_imports_none():
    code = (
        "import sys; from vbdeblur.solvers import solver_names; print('vb' in solver_names(), 'numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True False\n"
