import os
import sys
from pathlib import Path

import pytest
from restoring import in_scratch, listing  # noqa: F401

from vbdeblur.errors import DeblurError
from vbdeblur.files.staging import staged

pytestmark = pytest.mark.usefixtures("in_scratch")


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
