import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from markovshift._checks import as_points, check_count, check_memory, check_number
from markovshift._compiled import in_blocks, thread_count, thread_map
from markovshift._display import html_table


@pytest.mark.parametrize("value", [1, -1.0, np.nan, "0.5", True, None, [0.5]])
def test_a_number_out_of_range_is_named_with_the_range(value):
    with pytest.raises(ValueError, match=r"phi must be a number in \(-1, 1\), got"):
        check_number("phi", value, -1, 1)


def test_closed_ends_and_numpy_scalars_are_accepted():
    assert check_number("p", np.float32(1), 0, 1, "[]") == 1.0
    assert check_count("n", 1e5) == check_count("n", np.array(100_000)) == 100_000


@pytest.mark.parametrize("value", [2.5, -1, np.inf, np.nan, True, "3"])
def test_a_count_is_whole(value):
    with pytest.raises(ValueError, match="n must be a whole number of at least 0"):
        check_count("n", value)


def test_a_flat_array_is_points_on_the_line_unless_the_dimension_says_otherwise():
    assert as_points("x", [1, 2, 3]).shape == (3, 1)
    assert as_points("x", [1, 2, 3], dim=3).shape == (1, 3)
    with pytest.raises(ValueError, match=r"x must have shape \(n, 2\), got \(3,\)"):
        as_points("x", [1, 2, 3], dim=2)


@pytest.mark.parametrize("size", [0, 1, 7, 1000])
@pytest.mark.parametrize("n_jobs", [None, 1, 3, -1])
def test_blocks_cover_the_range_once_and_in_order(size, n_jobs):
    blocks = in_blocks(range, size, n_jobs, grain=3)
    assert [i for block in blocks for i in block] == list(range(size))


def test_no_jobs_is_refused():
    with pytest.raises(ValueError, match="n_jobs"):
        thread_count(0)


@pytest.mark.parametrize("failing", [0, 5, 19])
def test_an_error_in_any_thread_reaches_the_caller(failing):
    with pytest.raises(ZeroDivisionError):
        thread_map(lambda i: 1 / (i - failing), range(20), n_jobs=4)


def test_maps_within_maps_do_not_wait_for_each_other():
    sums = thread_map(lambda i: sum(thread_map(abs, range(i), n_jobs=3)), range(30), n_jobs=3)
    assert sums == [i * (i - 1) // 2 for i in range(30)]


def test_quick_maps_add_no_threads():
    thread_map(abs, range(2), n_jobs=2)
    before = threading.active_count()
    for _ in range(5000):
        thread_map(abs, range(2), n_jobs=2)
    assert threading.active_count() <= before


def test_a_finished_map_holds_no_result():
    for _ in range(100):
        result = weakref.ref(thread_map(np.zeros, range(2), n_jobs=2)[0])
        assert result() is None


def test_a_map_needs_no_thread_but_its_own(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert thread_map(abs, range(500), n_jobs=500) == list(range(500))


def test_maps_work_after_the_main_thread_has_ended():
    program = """
import atexit, threading
from markovshift._compiled import thread_map
def show(): print(sum(thread_map(abs, range(4), n_jobs=2)))
threading.Thread(target=lambda: (threading.main_thread().join(), show())).start()
atexit.register(show)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], timeout=60).split() == [b"6"] * 2
    )


def test_a_notebook_table_keeps_text_as_text():
    page = html_table("<c>", [("<r>", 1 / 3, "<v>")], ["", "<h>", "b"], ["<n>"])
    assert "<td>0.3333</td>" in page
    assert [tag for tag in "crvhn" if f"&lt;{tag}&gt;" not in page] == []


def test_what_cannot_fit_in_memory_is_refused_with_the_limit():
    check_memory("a row", 8)
    with pytest.raises(ValueError, match=r"a path would take 8,000,000\.0 GB, and the limit is"):
        check_memory("a path", 8 * 10**15)


def test_a_masked_value_is_missing():
    with pytest.raises(ValueError, match="row 1 holds NaN"):
        as_points("x", np.ma.masked_equal([1, -999, 3], -999))
