"""A restoration contacts nothing, and writes nothing but its outputs."""

import os
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from restoring import in_scratch, listing, save, scene  # noqa: F401

pytestmark = pytest.mark.usefixtures("in_scratch")
# It stops the process before a socket is used, or onnxruntime is imported with its telemetry on.
GUARD = """
import os, sys
def guard(event, details):
    telemetry = event == "import" and details[0] == "onnxruntime" and os.environ["ORT_DISABLE_TELEMETRY"] != "1"
    if telemetry or event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(9)
sys.addaudithook(guard)
"""
COMMAND = "from vbdeblur.cli import main; sys.argv[1:] = 'restore in --psf gauss:1 --method vb:patch'.split(); main()"
CALL = "import numpy, vbdeblur; vbdeblur.restore(numpy.load('in/c.npy'), 'gauss:1', method='vb:patch')"


@pytest.mark.parametrize(("code", "outputs"), [(COMMAND, 6), (CALL, 0)], ids=["command", "call"])
def test_a_fresh_home_stays_empty(code, outputs):
    save("in/a.png"), fits.writeto("in/b.fits", scene(24, 32)), np.save("in/c.npy", scene(24, 32))
    os.mkdir("home")
    places = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), os.path.abspath("home"))
    others = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    subprocess.run(
        [sys.executable, "-c", GUARD + code], env=others | places | {"ORT_DISABLE_TELEMETRY": "0"}, check=True
    )
    assert os.listdir("home") == [] and len(listing()) == 3 + outputs
