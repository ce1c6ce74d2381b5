import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats as arviz

import markovshift as ms
from markovshift.diagnostics import estimate


@pytest.mark.parametrize(("runs", "steps"), [(4, 1000), (2, 501), (3, 9), (40, 60)])
def test_the_figures_are_those_of_arviz(runs, steps, rng):
    slow, swinging = (ms.AR1(phi, dim=runs).sample(steps, rng=1).T for phi in (0.95, -0.7))
    apart = rng.normal(size=(runs, steps)) * np.arange(1, runs + 1)[:, None]
    columns = [slow, np.exp(2 * slow), swinging, apart, slow.round(), 1e6 + swinging]
    summary = ms.estimate_gap(np.stack(columns, axis=2), chain_axis=0).summary
    for (_, found), x in zip(summary.iterrows(), columns, strict=True):
        expected = [
            x.mean(),
            x.std(ddof=1),
            arviz.mcse(x, method="mean"),
            arviz.ess(x, method="bulk"),
            arviz.ess(x, method="tail", prob=(0.05, 0.95)),
            arviz.rhat(x),
        ]
        np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-6)


def test_runs_of_unequal_length_count_by_their_lengths():
    runs = [ms.AR1(0.8).sample(n, rng=n) for n in (60_000, 9_000, 700, 5, 2)]
    found = ms.estimate_gap(runs).summary.iloc[0]
    assert found["ess_bulk"] == pytest.approx(69_707 / 9, rel=0.1)
    assert found["r_hat"] < 1.01


def test_every_kind_of_column_has_a_row(rng):
    x = ms.AR1(0.5).sample(2000, rng=0)[:, 0]
    frame = pd.DataFrame({"huge": 1e300 * x, "fixed": 2.0, "sign": x > 0.5, "log": x})
    frame["word"], frame.loc[5, "log"] = rng.choice(["a", "b", "c"], 2000), -np.inf
    summary = ms.estimate_gap(frame).summary
    assert list(summary.index) == list(frame)
    assert summary.loc["huge", "sd"] == pytest.approx(1e300 * x.std(ddof=1))
    assert summary.loc["fixed", ["mean", "sd", "mcse"]].tolist() == [2, 0, 0]
    assert summary.loc["sign", "mean"] == pytest.approx(np.mean(x > 0.5))
    assert summary.loc["log", "mean"] == -np.inf
    assert summary.loc["log", "ess_bulk"] == pytest.approx(2000 / 3, rel=0.25)
    assert summary.loc["word"].dropna().index.tolist() == ["ess_bulk", "r_hat"]


def test_the_table_is_made_once_on_request_from_the_rows_as_they_were(monkeypatch, rng):
    calls, summarise = [], estimate.summarise
    monkeypatch.setattr(estimate, "summarise", lambda runs: calls.append(1) or summarise(runs))
    x = rng.normal(size=500)
    gap, mean = ms.estimate_gap(x), x.mean()
    x += 100
    assert (str(gap), repr(gap), gap._repr_html_(), calls)[-1] == []
    assert gap.summary["mean"].item() == gap.summary["mean"].item() == pytest.approx(mean)
    assert calls == [1]
