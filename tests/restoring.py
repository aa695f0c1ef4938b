"""What the tests of the restore command share."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy import ndimage

from vbdeblur.cli import cli
from vbdeblur.pipeline import tiles

QUICK = ("--method", "smooth", "--engine", "fft")
# Next to no blur and next to no noise, so the output is the input.
UNCHANGED = ("--psf", "gauss:0", *QUICK, "--weight", "1e-7", "--keep-hot-pixels")


def scene(*shape, top=255, dtype=np.uint8, seed=0):
    """A smooth, slightly noisy picture in the middle of the range. It is blurred along its two longest axes."""
    rng = np.random.default_rng(seed)
    longest = sorted(shape)[-2]
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), [2 * (size >= longest) for size in shape])
    values = (smooth - smooth.min()) / (np.ptp(smooth) or 1)
    return (top * (0.2 + 0.6 * values + rng.normal(0, 0.004, shape))).astype(dtype)


def save(name, pixels=None, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene(24, 32) if pixels is None else pixels).save(name, **options)


def run(*words, status=0):
    result = CliRunner().invoke(cli, ["restore", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    assert "Traceback" not in result.stderr and "unexpected" not in result.stderr
    return result


def rows(*words, status=0):
    return [json.loads(line) for line in run(*words, "--json", status=status).stdout.splitlines()]


def listing(folder="."):
    """Every file below `folder`, hidden ones included."""
    return sorted(os.path.relpath(path, folder) for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setitem(tiles.BLOCK_PIXELS, 2, 100**2)
