"""What is reused, what is computed anew, and that no result is lost."""

import errno
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
import xarray as xr

import markovshift as ms
from markovshift.experiments.results import open_result
from markovshift.experiments.sweep import with_setting

pytestmark = pytest.mark.filterwarnings("ignore:the earlier result")
CELLS = 12


def test_only_new_cells_are_computed(spec, computed):
    first, cells = computed(spec)
    assert cells == CELLS
    again, cells = computed(spec)
    assert cells == 0
    xr.testing.assert_identical(first, again)
    spec["repeats"] = 4
    assert computed(spec)[1] == 4
    spec["sweep"]["n_source"] = [50, 1e2, 3e2]
    grown, cells = computed(spec)
    assert cells == 8
    xr.testing.assert_identical(grown, ms.run(spec, n_jobs=1))


@pytest.mark.parametrize(
    ("key", "value"),
    [("description", "new"), ("figure.hue", "n_source"), ("source.mean", 0), ("target.mean", 1)],
)
def test_a_change_of_wording_computes_and_moves_nothing(spec, computed, tmp_path, key, value):
    computed(spec)
    assert computed(with_setting(spec, key, value))[1] == 0
    assert len(list(tmp_path.glob("*.nc"))) == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("seed", 4),
        ("n_target", 1),
        ("source.sd", 1.1),
        ("target.mean", 0.9),
        ("source_start", 2.0),
        ("regression.sigma", 0.4),
        ("regression.function", "linear"),
        ("regression.noise", {"law": "laplace"}),
        ("estimators.nw.bandwidth", 0.31),
        ("estimators.nw.empty", "nearest"),
        ("measure.nodes", 512),
        ("measure.average_noise", True),
    ],
)
def test_no_cell_of_other_settings_is_reused_and_their_result_is_kept(
    spec, computed, tmp_path, key, value
):
    first, _ = computed(spec)
    with pytest.warns(ms.Notice, match="the earlier result"):
        second, cells = computed(with_setting(spec, key, value))
    assert cells == CELLS
    (aside,) = tmp_path.glob("experiment.*.nc")
    xr.testing.assert_equal(open_result(aside), first)
    xr.testing.assert_equal(open_result(tmp_path / "experiment.nc"), second)


def test_another_version_reuses_nothing(spec, computed, monkeypatch):
    computed(spec)
    monkeypatch.setattr(ms, "__version__", "99")
    assert computed(spec)[1] == CELLS


def written(spec, folder):
    (folder / "mine.toml").write_text(tomli_w.dumps(spec))
    return folder / "mine.toml"


@pytest.mark.parametrize(
    "module",
    [
        "from my_helper import g\ndef f(X): return g(X)",
        "import my_helper\ndef f(X): return my_helper.g(X)",
    ],
)
def test_an_edited_helper_of_a_users_function_is_a_new_setting(spec, computed, tmp_path, module):
    spec["regression"]["function"] = "my_model:f"
    (tmp_path / "my_model.py").write_text(module)
    (tmp_path / "my_helper.py").write_text("def g(X): return 1 * X")
    first, _ = computed(written(spec, tmp_path))
    (tmp_path / "my_helper.py").write_text("# A comment.\ndef g(X): return 1 * X")
    assert computed(tmp_path / "mine.toml")[1] == 0
    (tmp_path / "my_helper.py").write_text("# A comment.\ndef g(X): return 9 * X")
    second, cells = computed(tmp_path / "mine.toml")
    assert cells == CELLS
    assert (second.risk > first.risk).all()


def test_the_content_of_a_chains_file_is_a_setting(spec, computed, tmp_path):
    spec["target"] = {"chain": "target.toml"}
    for sd, expected in ((0.5, CELLS), (0.6, CELLS), (0.5, 0)):
        (tmp_path / "target.toml").write_text(f"kind = 'ar1'\nphi = 0.5\nsd = {sd}")
        assert computed(written(spec, tmp_path))[1] == expected


def test_a_write_that_fails_halfway_leaves_the_older_file(spec, computed, tmp_path, monkeypatch):
    first, _ = computed(spec)

    def fill_the_disk(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            computed({**spec, "seed": 9})
    xr.testing.assert_equal(open_result(tmp_path / "experiment.nc"), first)
    assert len(list(tmp_path.glob("*.nc"))) == 1
    assert computed({**spec, "seed": 9})[1] == 0


def test_a_file_that_is_no_result_is_moved_aside_too(spec, computed, tmp_path):
    (tmp_path / "experiment.nc").write_text("notes")
    computed(spec)
    assert [path.read_text() for path in tmp_path.glob("experiment.*.nc")] == ["notes"]


def test_a_damaged_store_is_named(spec, computed, tmp_path):
    (tmp_path / "cells.sqlite").write_text("not a database, " * 100)
    with pytest.raises(OSError, match=r"cells\.sqlite is damaged"):
        computed(spec)


def test_settings_come_back_unchanged_from_the_file(spec, computed, tmp_path):
    spec["seed"] = 2**100
    spec["sweep"] = {"n_source": [100], "source.phi": [0.1, 0.2, 0.3]}
    spec["measure"]["average_noise"] = True
    for source, name in ((spec, "experiment"), (written(spec, tmp_path), "mine")):
        computed(source)
        saved = xr.load_dataset(tmp_path / f"{name}.nc")
        assert tomllib.loads(saved.attrs["spec"]) == spec
        assert saved.risk.sel(source_phi=0.3, n_source=100).notnull().all()
        assert saved.attrs["format_version"] == 1
        assert saved.attrs["markovshift_version"] == ms.__version__


def test_opening_and_plotting_import_nothing_that_a_result_names(
    spec, computed, tmp_path, monkeypatch
):
    result, _ = computed(spec)
    (tmp_path / "unwanted.py").write_text("def f(X): return X")
    monkeypatch.syspath_prepend(tmp_path)
    spec["regression"]["function"] = "unwanted:f"
    result.assign_attrs(spec=tomli_w.dumps(spec)).to_netcdf(
        tmp_path / "theirs.nc", engine="h5netcdf"
    )
    ms.plots.plot_result(open_result(tmp_path / "theirs.nc"))
    assert "unwanted" not in sys.modules


def test_a_newer_format_or_another_file_is_refused(spec, computed, tmp_path):
    computed(spec)[0].assign_attrs(format_version=2).to_netcdf(
        tmp_path / "newer.nc", engine="h5netcdf"
    )
    with pytest.raises(ValueError, match="format version 2"):
        open_result(tmp_path / "newer.nc")
    with pytest.raises(ValueError, match="is not a result"):
        open_result(tmp_path / "cells.sqlite")


def test_a_rerun_that_fails_does_not_replace_the_numbers(spec, computed, tmp_path):
    table = tmp_path / "slope.txt"
    table.write_text("2")
    name = str(table)
    spec["regression"]["function"] = lambda X: float(Path(name).read_text()) * X
    first, _ = computed(spec)
    table.unlink()
    (tmp_path / "cells.sqlite").unlink()
    with pytest.warns(ms.Notice, match="failed"):
        computed(spec)
    (aside,) = tmp_path.glob("experiment.*.nc")
    xr.testing.assert_equal(open_result(aside), first)
    table.write_text("2")
    computed(spec)
    assert list(tmp_path.glob("experiment.*.nc")) == [aside]
