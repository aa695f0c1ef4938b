import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from restoring import UNCHANGED, in_scratch, rows, run, save, scene  # noqa: F401

from vbdeblur.errors import DeblurError
from vbdeblur.files import formats
from vbdeblur.files.reading import open_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
DOCS = Path(__file__).parents[2] / "docs/files.md"


def test_the_plugin_in_the_docs_adds_a_format(monkeypatch, request):
    Path("textimage.py").write_text(DOCS.read_text("utf-8").partition("```python\n")[2].partition("```")[0])
    Path("textimage-1.dist-info").mkdir()
    Path("textimage-1.dist-info/METADATA").write_text("Name: textimage\nVersion: 1\n")
    Path("textimage-1.dist-info/entry_points.txt").write_text("[vbdeblur.formats]\ntext = textimage:FORMAT\n")
    monkeypatch.syspath_prepend(Path.cwd())
    formats.plugins.cache_clear(), request.addfinalizer(formats.plugins.cache_clear)
    np.savetxt("a.asc", scene(8, 10))
    assert tifffile.imread(rows(".", *UNCHANGED)[0]["restored"]) == pytest.approx(scene(8, 10), abs=0.5)


@pytest.mark.parametrize(
    ("name", "start", "library", "extra"),
    [
        ("a.nef", b"II*\0", "rawpy", "raw"),
        ("a.czi", b"ZISRAWFILE", "czifile" if sys.version_info >= (3, 14) else "pylibCZIrw", "czi"),
        ("a.nd2", b"\xda\xce\xbe\x0a", "nd2", "nd2"),
        ("a.lif", b"p\0\0\0\0\0\0\0*", "liffile", "lif"),
        ("a.zarr/zarr.json", b"{}", "zarr", "zarr"),
    ],
)
def test_a_missing_reader_is_named_with_its_extra(name, start, library, extra, monkeypatch):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(start)
    monkeypatch.setitem(sys.modules, library, None)
    codec = "vbdeblur.files" + formats.identify(Path(Path(name).parts[0])).module
    for module in [module for module in sys.modules if module.startswith(codec)]:
        monkeypatch.delitem(sys.modules, module)
    with pytest.raises(DeblurError, match=rf"pip install 'vbdeblur\[{extra}\]'"):
        open_picture(Path(Path(name).parts[0]))


def test_a_png_loads_no_other_formats_library():
    save("in.png")
    code = "import sys\nfrom vbdeblur.cli import cli\ncli(sys.argv[1:], standalone_mode=False)\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "restore", "in.png", *UNCHANGED], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "tifffile" in loaded and not loaded & {"astropy", "pi_heif", "rawpy", "nd2", "zarr", "vbdeblur.files.ome"}
