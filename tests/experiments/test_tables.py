"""Tables for a paper, read back and held against NumPy and SciPy."""

import re
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import xarray as xr
from scipy import stats

import markovshift as ms
from markovshift import compare, export, result_table
from markovshift._estimate import Estimate
from markovshift.experiments import markup
from markovshift.experiments.markup import plain_cell

N = np.array([1000, 10, 100])


@pytest.fixture
def result(rng):
    shared = rng.lognormal(0, 0.5, (3, 2, 1, 8))
    risk = shared * rng.lognormal(0, 0.02, (3, 2, 2, 8)) * [[1], [0.9]] / N[:, None, None, None]
    return xr.Dataset(
        {
            "risk": (("n_source", "phi", "estimator", "repeat"), risk),
            "rate": ("estimator", [1.0, np.nan], {"why_nan": "at estimator = b: it is no mean"}),
        },
        {"n_source": N, "phi": [0.1, 0.2], "estimator": ["a", "b"]},
    )


def tables(markdown):
    blocks = [block.splitlines() for block in markdown.split("\n\n") if block.startswith("|")]
    split = re.compile(r"(?<!\\)\|").split
    return [[[c.strip() for c in split(line)[1:-1]] for line in [b[0], *b[2:]]] for b in blocks]


def numbers(cell):
    return [float(part) for part in cell.split("±")]


def test_means_rates_and_the_paired_comparison(result):
    text = result_table(result).to_markdown()
    means, rates, paired = tables(text)
    assert means[0] == ["phi", "n_source", "a", "b"]
    a, b = result.risk.sel(phi=0.2, n_source=10).values
    (row,) = [row for row in means if row[:2] == ["0.2", "10"]]
    assert numbers(row[3]) == pytest.approx([b.mean(), stats.sem(b)], rel=0.05)

    assert [row[:2] + row[3:] for row in rates[1:3]] == [["0.1", "a", "1"], ["0.1", "b", "–"]]
    slope = stats.linregress(np.log(N), np.log(result.risk[:, 0, 0].mean("repeat"))).slope
    assert numbers(rates[1][2])[0] == pytest.approx(-slope, abs=0.001)
    assert "No rate at estimator = b: it is no mean." in text

    (row,) = [row for row in paired if row[:3] == ["0.2", "10", "b"]]
    assert numbers(row[3]) == pytest.approx([(b - a).mean(), stats.sem(b - a)], rel=0.05)
    expected = [b.mean() / a.mean(), 100, stats.ttest_rel(b, a).pvalue]
    assert list(map(float, row[4:])) == pytest.approx(expected, rel=0.05)


def test_a_comparison_with_a_tie_or_a_failed_repeat(result):
    result.risk[0, 0, 1] = result.risk[0, 0, 0]
    result.risk[1, 0, 1, 0] = np.nan
    found = compare(result, "b").sel(phi=0.1, estimator="a")
    assert [found[name][0] for name in found] == [0, 0, 1, 0.5, 1]
    assert all(np.isnan(found[name][1]) for name in found)


def test_rows_and_columns_are_chosen_and_nothing_else_is_averaged(result):
    chosen = {"rows": "estimator", "select": {"n_source": ["1e2", 1000], "phi": 0.2}}
    text = result_table(result, **chosen, baseline="b").to_markdown()
    assert tables(text)[0][0] == ["estimator", "n_source = 100", "n_source = 1,000"]
    assert "(phi = 0.2)" in text
    assert "against b" in text
    (header, *rows), *_ = tables(result_table(result, columns="phi").to_markdown())
    assert (header[-2:], len(rows)) == (["phi = 0.1", "phi = 0.2"], 6)
    for fault, message in [
        ({"rows": "n_sorce"}, "did you mean 'n_source'"),
        ({"rows": "phi", "columns": "phi"}, "different"),
        ({"baseline": "c"}, "baseline"),
        ({"over": "estimator"}, "over"),
        ({"select": {"phi": 3}}, "among"),
    ]:
        with pytest.raises(ValueError, match=message):
            result_table(result, **fault)


def test_users_text_stays_text_unless_a_label_asks_for_tex(result):
    result = result.assign_coords(estimator=[r"[a] \input{x} 5% & #_", "$b$ | <i>φ\n*"])
    figure = {"labels": {"phi": r"$\varphi_1$ in %"}}
    for tex, label in ((False, r"\$\textbackslash{}varphi\_1\$"), (True, r"$\varphi_1$")):
        result.attrs["spec"] = tomli_w.dumps({"figure": figure | {"tex": tex}})
        table = result_table(result)
        header = table.to_latex().split("\\toprule\n")[1].split("\n")[0]
        assert header == (
            rf"{label} in \% & n\_source & {{[}}a{{]}} "
            rf"\textbackslash{{}}input\{{x\}} 5\% \& \#\_ & "
            r"\$b\$ \textbar{} \textless{}i\textgreater{}\ensuremath{\phi} {*} \\"
        )
    assert tables(table.to_markdown())[0][0][-1] == r"\$b\$ \| \<i\>φ \*"
    assert "<i>" not in table._repr_html_()


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (Estimate(0.0051234, 0.000412), "0.00512 ± 0.00041"),
        (Estimate(1234.5, 250), "1234 ± 250"),
        (Estimate(-1e-9, 0.02), "0.000 ± 0.020"),
        (Estimate(1.234e-8, 5.6e-10), "1.234e-8 ± 0.056e-8"),
        (Estimate(0.5, 1e-17), "0.500000 ± 0.000001"),
        (Estimate(0.19, np.nan), "0.19"),
        (Estimate(np.inf, np.nan), "inf"),
        (123456.0, "123456"),
        (0.0, "0"),
        (8.25e-5, "8.25e-5"),
        (999999.7, "1000000"),
    ],
)
def test_a_mean_is_rounded_at_its_errors_second_digit(cell, text):
    assert plain_cell(cell) == text


@pytest.mark.parametrize("suffix", [".tex", ".md"])
def test_a_result_of_format_1_is_exported_whole(tmp_path, suffix):
    old = Path(__file__).with_name("format-1.nc")
    result = xr.load_dataset(old)
    export(old, file := tmp_path / f"table{suffix}", list(result))
    text = file.read_text("utf-8")
    printed = np.array(re.findall(r"\d+\.\d+", text), float)
    for mean in result.risk.mean("repeat").values.flat:
        assert np.isclose(printed, mean, rtol=0.05).any()
    assert ("\\toprule" in text, "| ---: |" in text) == (suffix == ".tex", suffix == ".md")


def test_the_theorys_rate_is_beside_the_fitted_one_by_default(spec):
    spec["measure"].pop("variables")
    spec.update(repeats=2, sweep={"n_source": [30, 60]})
    text = ms.result_table(ms.run(spec, n_jobs=1)).to_markdown()
    assert "| fitted rate | theory |" in text
    assert "| 0.6667 |" in text


def test_a_latex_table_that_would_leave_the_page_is_continued():
    rows = [[f"row{i}", *(1000 * i + j + 100_000 for j in range(20))] for i in range(50)]
    block = markup.Block("Many.", ["key", *(f"c{j}" for j in range(20))], rows, 1, [])
    text = markup.as_latex([block])
    assert (text.count(r"\toprule"), text.count("Continued."), text.count("row7 &")) == (4, 3, 2)
    assert all(text.count(f"${number}$") == 1 for row in rows for number in row[1:])
