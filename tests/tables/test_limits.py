"""Input beyond a limit is refused with the limit, before it takes much memory."""

import gzip
import io
import os
import tracemalloc
from pathlib import Path

import h5netcdf
import pytest

from markovshift.cli.outputs import check_distinct, check_output


def netcdf_of_a_billion_times():
    with h5netcdf.File(file := io.BytesIO(), "w") as dataset:
        dataset.dimensions = {"time": 10**9}
        for name in ("time", "a"):
            dataset.create_variable(name, ("time",), "f8", chunks=(1000,))
    return file.getvalue()


HUGE = {
    "a line of 1 GB": (lambda: gzip.compress(b"1.5," * 2**20, 1) * 256, "16,777,216 bytes"),
    "a million columns": (lambda: ("1," * 999_999 + "1\n") * 3, "20,000"),
    "3 GB of rows": (lambda: gzip.compress(b"1,2\n" * 2**20, 1) * 768, "200,000,000"),
    "endless comments": (lambda: "# c\n" * 10**6 + "a\n1\n2\n", "100,000"),
    "a sparse netCDF file": (netcdf_of_a_billion_times, "200,000,000"),
}


@pytest.mark.parametrize("kind", HUGE)
def test_a_huge_file_is_refused_in_little_memory(read, kind):
    make, limit = HUGE[kind]
    content = make()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=limit):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


def test_files_are_told_apart_on_a_drive_that_numbers_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path(name).write_text("1\n")
    stat = Path.stat

    def unnumbered(path, **options):
        mode, _, *rest = stat(path, **options)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(Path, "stat", unnumbered)
    check_distinct(["a", "b"])
    check_output(Path("b"), ["a"])
    with pytest.raises(ValueError, match="the same file"):
        check_distinct(["a", "./a"])
    with pytest.raises(ValueError, match="would overwrite"):
        check_output(tmp_path / "a", ["a"])
