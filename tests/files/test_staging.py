import os
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from restoring import in_scratch, listing, scene  # noqa: F401

from vbdeblur.errors import DeblurError
from vbdeblur.files.picture import Picture
from vbdeblur.files.psf_file import write_psf_file
from vbdeblur.files.staging import staged
from vbdeblur.files.writing import write_picture

pytestmark = pytest.mark.usefixtures("in_scratch")
WRITTEN = ["png", "jpg", "webp", "bmp", "pgm", "npy", "tif", "12.tif", "ome.tif", "fits", "zarr", "csv"]


def test_a_name_that_was_taken_meanwhile_is_kept_and_nothing_else_appears():
    with pytest.raises(DeblurError, match="another run"), staged(Path("a"), Path("b"), may_replace=lambda path: False):
        Path("b").write_text("theirs")
    assert listing() == ["b"] and Path("b").read_text() == "theirs"


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664])
def test_a_replaced_file_keeps_its_permissions_and_its_draft_is_private(mode):
    (path := Path("a")).touch()
    path.chmod(mode)
    with staged(path) as drafts:
        drafts[path].write_text("new")
        assert os.stat(drafts[path]).st_mode & 0o077 == 0
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == mode


@pytest.mark.skipif(sys.platform != "linux", reason="uses resource limits")
@pytest.mark.parametrize("name", WRITTEN)
def test_no_writer_misses_a_full_disk(name):
    """Wherever it fills, down to the last byte, the old file stays."""
    import resource

    def write():
        if name == "csv":
            return write_psf_file(path, scene(90, 90) / 1e3)
        pixels = scene(90, 90, top=4095, dtype=np.uint16) if name == "12.tif" else scene(90, 90)
        ceiling = 4095 if name == "12.tif" else None
        return write_picture(path, Picture(pixels, "YX", ceiling=ceiling, record={"version": "1"}))

    def contents():
        return {name: Path(name).read_bytes() for name in listing()}

    path, limits = Path(f"out.{name}"), resource.getrlimit(resource.RLIMIT_FSIZE)
    write()
    before = contents()
    size = max(map(len, before.values()))
    for room in (0, size // 2, size - 1):
        with pytest.raises(DeblurError, match="cannot write"), ExitStack() as stack:
            stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            write()
        assert contents() == before
