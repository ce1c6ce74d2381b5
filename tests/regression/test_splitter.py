import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import KFold

from markovshift import AR1, BlockedKFold


def test_without_a_margin_it_is_k_fold():
    X = np.zeros((20, 1))
    for ours, theirs in zip(BlockedKFold(4, margin=0).split(X), KFold(4).split(X), strict=True):
        np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_rows_near_a_block_in_its_own_trajectory_are_left_out(seed):
    rng = np.random.default_rng(seed)
    n, n_splits, margin = rng.integers(30, 80), rng.integers(3, 8), rng.integers(5)
    groups = rng.choice(list("abcdefghijkl")[: rng.integers(1, 13)], n)
    step = np.array([np.sum(groups[:i] == groups[i]) for i in range(n)])
    near = (groups == groups[:, None]) & (np.abs(step - step[:, None]) <= margin)
    folds = list(BlockedKFold(n_splits, margin=margin).split(np.zeros((n, 1)), groups=groups))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(n))
    for train, test in folds:
        assert len(test)
        np.testing.assert_array_equal(train, np.flatnonzero(~near[test].any(axis=0)))


@pytest.mark.parametrize("lengths", [[10] * 5, [3] * 7, [9, 1, 1, 1, 8, 2, 5], [1, 1, 1, 4, 3]])
def test_enough_trajectories_are_kept_whole(lengths):
    groups = np.repeat(np.arange(len(lengths)), lengths)
    for train, test in BlockedKFold(margin=2).split(groups[:, None], groups=groups):
        assert len(test)
        assert set(groups[train]).isdisjoint(groups[test])
        assert len(train) + len(test) == len(groups)


@pytest.mark.parametrize(("phi", "low", "high"), [(0, 5, 7), (0.9, 20, 40), (0.9999, 400, 400)])
def test_the_margin_follows_the_gap_up_to_half_a_block(phi, low, high):
    train, test = next(BlockedKFold().split(AR1(phi).sample(4000, rng=0)))
    assert low <= train[0] - test[-1] - 1 <= high


def test_unlabelled_rows_are_always_trained_on():
    y = np.r_[np.zeros(10), np.nan, np.nan]
    for train, test in BlockedKFold(margin=1).split(np.zeros((12, 1)), y):
        assert len(test) == 2
        assert {10, 11} <= set(train)


def test_impossible_splits_are_refused():
    with pytest.raises(ValueError, match="n_splits must be"):
        BlockedKFold(1)
    with pytest.raises(ValueError, match="more than the 3"):
        next(BlockedKFold().split(np.zeros((3, 1))))
    with pytest.raises(ValueError, match="margin=10 leaves none"):
        next(BlockedKFold(margin=10).split(np.zeros((10, 1))))


def test_any_estimators_input_gets_folds(rng):
    text = np.array([["a", "b"][i] for i in rng.integers(2, size=60)], dtype=object)
    holes = np.where(rng.random((60, 2)) < 0.2, np.nan, rng.normal(size=(60, 2)))
    for X in (text, list(text), holes, sparse.csr_array(np.nan_to_num(holes))):
        tests = [test for _, test in BlockedKFold(3).split(X)]
        np.testing.assert_array_equal(tests, np.arange(60).reshape(3, 20))
