import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from markovshift.diagnostics.estimate import estimate_gap
from markovshift.gap import Gap


def exact(value, lag=1, **more):
    return Gap(value, value, value, lag, "exact", **more)


@pytest.mark.parametrize("phi", [0.0, 0.5, 0.99])
def test_an_ar1_chain_attains_the_worst_case(phi):
    gap = exact(1 - phi**2)
    assert gap.relaxation_time == pytest.approx(1 / (1 - phi))
    assert gap.effective_sample_size(1000) == pytest.approx(1000 * (1 - phi) / (1 + phi))


def test_a_shift_register_forgets_after_its_bits():
    gap = exact(1 / 5, lag=5)
    assert (gap.relaxation_time, gap.variance_inflation) == pytest.approx((5, 9))


def test_tiny_and_zero_gaps():
    assert exact(6e-17).relaxation_time == pytest.approx(1 / 3e-17)
    assert exact(0.0).relaxation_time == math.inf
    assert exact(0.0).effective_sample_size(10) == 0
    assert exact(0.0).to_dict()["relaxation_time"] is None


def test_an_exact_gap_has_no_sample_size_of_its_own():
    with pytest.raises(ValueError, match="n, the number of steps"):
        exact(0.5).effective_sample_size()


def test_printing_gives_a_line_and_a_sentence_per_flag():
    assert str(exact(0.19)) == "pseudo spectral gap 0.19 at lag 1 (exact); relaxation time 10 steps"
    gap = Gap(0.01, 0.0, 0.03, 2, "estimated", {"too-short": "Run longer."}, level=0.9)
    assert str(gap).splitlines() == [
        "pseudo spectral gap 0.01 at lag 2 (estimated, 90% interval 0 to 0.03); not reliable",
        "  too-short: Run longer.",
    ]
    assert repr(gap).endswith("lag=2, method='estimated', flags=['too-short'])")


def test_only_hidden_memory_leaves_a_gap_reliable():
    assert exact(0.1, advice={"hidden-memory": ""}).reliable
    assert not exact(0.1, advice={"hidden-memory": "", "stuck": ""}).reliable


@pytest.mark.parametrize("x", [np.random.default_rng(0).normal(size=(500, 2)), np.ones(9)])
def test_an_estimate_survives_json_and_pickling(x):
    gap = estimate_gap(x)
    fields = json.loads(json.dumps(gap.to_dict(), allow_nan=False))
    assert (fields["value"], fields["flags"]) == (gap.value, sorted(gap.flags))
    assert (fields["n_steps"], fields["columns"]) == (len(x), gap.columns)
    assert pickle.loads(pickle.dumps(gap)) == gap
    assert pickle.loads(pickle.dumps(estimate_gap(x))).summary.equals(gap.summary)


def test_a_notebook_gets_a_table_in_which_users_text_stays_text():
    x = np.random.default_rng(0).normal(size=(500, 2))
    html = estimate_gap(pd.DataFrame({"<b>": x[:, 0].cumsum(), "b": x[:, 1]}))._repr_html_()
    assert all(part in html for part in ["<table>", "95% interval", "&lt;b&gt; (", "too-short"])
    assert "10 steps" in exact(0.19)._repr_html_()
    assert exact(0.19).summary is None
