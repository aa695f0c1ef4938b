"""Work that is shared among threads keeps its order, its errors and its budget."""

import threading

import pytest

from vbdeblur.core.threads import cores, thread_map, using_cores


def test_every_core_works_and_none_takes_more():
    together, before = threading.Barrier(3, timeout=30), threading.active_count()

    def work(item):
        together.wait()
        return item, cores()

    with using_cores(3):
        assert thread_map(work, range(9)) == [(item, 1) for item in range(9)] and cores() == 3
    assert threading.active_count() == before


@pytest.mark.parametrize("in_helper", [False, True])
def test_a_failure_is_raised_from_any_thread(in_helper):
    together, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def work(item):
        together.wait()
        return 1 / ((threading.current_thread() is caller) == in_helper)

    with using_cores(2), pytest.raises(ZeroDivisionError):
        thread_map(work, range(2))
