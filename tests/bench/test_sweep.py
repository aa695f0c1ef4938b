import numpy as np
import pytest
from click.testing import CliRunner

from vbdeblur.bench.sweep.__main__ import main
from vbdeblur.bench.sweep.cases import make_case
from vbdeblur.bench.sweep.verdict import HARM, Verdict, judge


def test_the_default_does_no_harm_and_seldom_falls_short():
    cases = [make_case(0, index, 96) for index in range(36)]
    faults = {case.name: found for case in cases if (found := judge(case).faults)}
    assert not any(HARM in found for found in faults.values()) and len(faults) <= 3, faults


def test_a_case_depends_on_its_seed_and_index_alone():
    first, again, other = (make_case(seed, 8, 64) for seed in (0, 0, 1))
    assert np.array_equal(first.stored, again.stored, equal_nan=True) and first.name != other.name


@pytest.mark.parametrize("figures", [(-1, 0, 0.95, 1), (1, -1, 0.95, 1), (1, 0, 0.8, 1), (1, 0, 1, 4)])
def test_each_shortfall_is_a_fault(figures):
    assert len(Verdict(*figures, "vb").faults) == 1 and not Verdict(1, 0, 0.95, 1, "vb").faults


def test_the_command_fails_for_a_method_that_does_not_suit():
    result = CliRunner().invoke(main, ["0", "--side", "64", "--method", "vb:lasso"])
    assert result.exit_code == 1 and "1 of 1 fail" in result.stdout
