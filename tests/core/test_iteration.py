import numpy as np
import pytest
from restoring import scene

import vbdeblur
from vbdeblur.core.iteration import iterate


def halve(state, iteration):
    return state / 2


def test_a_run_stops_when_it_settles_or_says_that_it_did_not():
    def settled(before, after):
        return before - after < 0.1

    assert (run := iterate(halve, 1.0, 9, settled)).converged and run.state == 1 / 16
    assert not (run := iterate(halve, 1.0, 3, settled)).converged and run.state == 1 / 8
    assert iterate(halve, 1.0, 3).converged


def test_progress_moves_within_a_tile_and_never_back():
    shares = []
    vbdeblur.restore(scene(2, 30, 30), "gauss:1", method="vb:tv", jobs=1, progress=shares.append)
    assert len(shares) > 4 and shares[0] < 0.5 and np.all(np.diff(shares) >= 0) and shares[-1] == pytest.approx(1)
