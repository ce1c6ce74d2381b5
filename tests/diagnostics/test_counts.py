import numpy as np
import pytest
from scipy.sparse import csr_array

from benchmarks import gap_models as models
from markovshift.diagnostics.counts import count_gap


@pytest.mark.parametrize(("size", "successors", "visits"), [(4, 4, 200), (30, 4, 15), (20, 20, 50)])
def test_the_interval_covers_and_the_value_is_the_matrixs(size, successors, visits, rng):
    covered = []
    for _ in range(15):
        P = models.sparse_weights(size, successors, rng) + 0.1 * np.roll(np.eye(size), 1, axis=1)
        counts = rng.multinomial(visits, P / 1.1)
        gap = count_gap(counts)
        covered.append(gap.low <= models.matrix_gap(P / 1.1) <= gap.high)
        if gap.reliable:
            assert gap.value == pytest.approx(models.matrix_gap(counts / visits), rel=1e-3)
    assert np.mean(covered) >= 0.9


def test_a_large_sparse_table(rng):
    P = models.sparse_weights(160, 6, rng) + np.roll(np.eye(160), 1, axis=1)
    gap = count_gap(csr_array(1000 * P))
    assert gap.reliable
    assert gap.value == pytest.approx(models.matrix_gap(P / 2), rel=1e-3)


def test_a_tiny_gap_from_huge_counts():
    gap = count_gap([[1e9, 500], [500, 1e9]])
    assert gap.value == pytest.approx(2e-6, rel=1e-4)
    assert 1.7e-6 < gap.low < gap.high < 2.3e-6


def test_ten_transitions_say_nothing():
    gap = count_gap([[2, 3], [3, 2]])
    assert (gap.low, gap.high, gap.flags, gap.method) == (0, 1, {"too-short"}, "estimated")


@pytest.mark.parametrize(
    ("counts", "flag"),
    [
        ([[0, 500], [500, 0]], "periodic"),
        ([[500, 0], [0, 500]], "stuck"),
        ([[500, 50], [0, 500]], "transient-states"),
        ([[50, 50, 1], [50, 50, 0], [0, 0, 0]], "too-short"),
        (np.kron(np.eye(2), np.full((2, 2), 100)), "runs-disagree"),
    ],
)
def test_tables_of_no_mixing_chain_are_flagged(counts, flag):
    gap = count_gap(counts)
    assert (gap.flags, gap.low) == ({flag}, 0)
