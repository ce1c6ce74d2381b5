"""``run``, ``plot`` and ``export``."""

import errno
import io
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import markovshift as ms
from markovshift.experiments.tables import result_table

VERSION_1 = Path(__file__).parents[1] / "experiments" / "format-1.nc"
SPEC = """
description = "[bold]Costs $5 or $6"
repeats = 2
source = { kind = "ar1", phi = 0.5 }
estimators."=knn" = { kind = "local-knn", k = 5 }
sweep.n_source = [50, 200]
"""


@pytest.fixture
def saved(command):
    shutil.copy(VERSION_1, "old.nc")


def test_run_writes_a_dataset_a_figure_and_a_summary(command):
    Path("my.spec.toml").write_text(SPEC)
    done = command("run my.spec.toml --jobs 1")
    assert (done.status, done.err) == (0, "")
    risk = xr.load_dataset("results/my.spec.nc").risk.sel(n_source=200).mean().item()
    assert done.out.startswith("[bold]Costs $5 or $6\n")
    assert ["200", f"{risk:.4g}"] in [line.split() for line in done.out.splitlines()]
    figure = Path("results/my.spec.png").read_bytes()
    assert figure.startswith(b"\x89PNG")

    Path("my.spec.toml").write_text(f"seed = 1\n{SPEC}")
    assert "the earlier result" in command("run my.spec.toml --jobs 1").err
    assert [path.read_bytes() for path in Path("results").glob("my.spec.*.png")] == [figure]
    assert "'=knn" in command("export results/my.spec.nc").out


def test_a_run_in_which_every_cell_fails_still_reports(command):
    Path("faulty.py").write_text("def f(X): return X.T")
    Path("spec.toml").write_text(f'{SPEC}regression.function = "faulty:f"')
    done = command("run spec.toml --jobs 1")
    assert done.status == 1
    assert "4 cell(s) of risk failed" in done.err
    assert xr.load_dataset("results/spec.nc").gap_source_estimate.notnull().all()
    assert "shape" in command("export results/spec.nc").out


def test_bad_input_to_run_is_one_message(command, monkeypatch):
    Path("spec.toml").write_text(SPEC)
    Path("typo.toml").write_text(SPEC.replace("repeats", "repeat"))
    assert "typo.toml: unknown key 'repeat'; did you mean" in command("run typo.toml").error
    assert "quickstart" in command("run nothing").error
    assert "n_jobs" in command("run spec.toml --jobs 0").error
    assert "typo.toml" in command("run spec.toml -o typo.toml").error
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "markovshift[cluster]" in command("run spec.toml --scheduler unused").error


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_a_result_of_format_1_is_redrawn(command, saved, suffix, start):
    assert command(f"plot old.nc -o new.{suffix}").status == 0
    assert Path(f"new.{suffix}").read_bytes().startswith(start)


def test_a_result_of_format_1_is_exported_and_fitted(command, saved):
    table = pd.read_csv(io.StringIO(command("export old.nc").out))
    result = xr.load_dataset("old.nc")
    assert table.query("variable == 'risk'").value.values == pytest.approx(
        result.risk.values.ravel()
    )
    assert table.query("variable == 'gap_source'").value.tolist() == pytest.approx([1, 0.19])
    assert (ms.fit_rate(result, "n_source").rate > 0).all()


def test_bad_input_to_plot_is_one_message(command, saved):
    Path("text.nc").write_text("text")
    assert "not a result" in command("plot text.nc").error
    assert "missing.nc" in command("plot missing.nc").error
    assert "overwrite" in command("plot old.nc -o old.nc").error
    assert "overwrite" in command("export old.nc -o old.nc").error
    assert "did you mean 'risk'" in command("plot old.nc --y riks").error


def test_a_long_summary_is_thinned_and_marks_flagged_gaps(command):
    Path("gaps.toml").write_text(
        "repeats = 1\nsource = { kind = 'ar1' }\n"
        "sweep = { n_source = [100, 200, 500, 1000, 2000], 'source.phi' = [0, 0.5, 0.999] }"
    )
    lines = command("run gaps.toml --jobs 1").out.splitlines()
    rows = [row for line in lines if (row := line.split()) and row[0].isdigit()]
    assert [row[0] for row in rows] == ["100"] * 3 + ["500"] * 3 + ["2000"] * 3
    assert [row[2].endswith("*") for row in rows[-3:]] == [False, False, True]
    assert any(line.startswith("* some") for line in lines)
    assert any("n_source = 200, 1000" in line and "Not shown" in line for line in lines)


def test_someone_elses_picture_is_left_alone(command):
    Path("results").mkdir()
    Path("results/spec.png").write_bytes(b"a photograph")
    for seed in (0, 0, 1):
        Path("spec.toml").write_text(f"seed = {seed}\n{SPEC}")
        assert "results/spec-figure.png" in command("run spec.toml --jobs 1").out
    assert "results/spec-figure.png" in command("plot results/spec.nc").out
    assert Path("results/spec.png").read_bytes() == b"a photograph"
    assert len(list(Path("results").glob("*.png"))) == 3


def test_replaced_files_keep_their_modes(command):
    lines = ["run spec.toml --jobs 1 -o .", "export spec.nc -o t.tex", "export spec.nc -o t.csv"]
    modes = {"spec.png": 0o600, "spec.nc": 0o640, "t.tex": 0o600, "t.csv": 0o660}
    for seed in (0, 1):
        Path("spec.toml").write_text(f"seed = {seed}\n{SPEC}")
        assert [command(line).status for line in lines] == [0, 0, 0]
        for name, mode in modes.items():
            assert not seed or Path(name).stat().st_mode & 0o777 == mode
            Path(name).chmod(mode)


def test_a_folder_without_flock_serves(command, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    Path("spec.toml").write_text(SPEC)
    assert command("run spec.toml --jobs 1 --fresh").status == 0


def test_export_writes_by_the_suffix_what_python_does(command, saved):
    options = "--rows estimator --select n_source=100,3e3 --select source.phi=0.9 --variable risk"
    select = {"n_source": [100, 3000], "source_phi": 0.9}
    table = result_table("old.nc", "risk", rows="estimator", select=select)
    for name, text in (("t.tex", table.to_latex()), ("t.md", table.to_markdown())):
        assert command(f"export old.nc -o {name} {options}").status == 0
        assert Path(name).read_text("utf-8") == text
    assert "a CSV has a row for each number" in command(f"export old.nc {options}").error
    kept = command("export old.nc --variable gap_source --select source_phi=0").out
    assert len(kept.splitlines()) == 2
    assert "DIMENSION=VALUES" in command("export old.nc --select risk").error
