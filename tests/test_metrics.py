from itertools import combinations

import numpy as np
import pytest

from kdpck.metrics import pair_scores


@pytest.mark.parametrize("beta", [1.0, 0.5, 3])
def test_matches_naive_pair_counts(backend, rng, beta):
    true, pred = rng.integers(4, size=70), rng.integers(-1, 6, size=70)
    is_same_cluster = np.array(
        [(true[i] == true[j], pred[i] == pred[j]) for i, j in combinations(range(70), 2)]
    )
    n_both = is_same_cluster.all(axis=1).sum()
    recall, precision = n_both / is_same_cluster.sum(axis=0)
    f_measure = (1 + beta**2) * precision * recall / (beta**2 * precision + recall)
    jaccard, rand = (
        n_both / is_same_cluster.any(axis=1).sum(),
        np.mean(is_same_cluster[:, 0] == is_same_cluster[:, 1]),
    )
    actual = pair_scores(backend.to_device(true), backend.to_device(pred), beta=beta)
    assert actual == pytest.approx((precision, recall, f_measure, jaccard, rand))


def test_labels_of_any_type():
    expected = pair_scores([0, 0, 1, 2], [0, 1, 1, 1])
    assert pair_scores(["x", "x", "y", "z"], [-(10**15), 7, 7, 7]) == expected
    assert pair_scores([0.5, 0.5, 1, 2], [False, True, True, True]) == expected


def test_large_pair_counts_do_not_overflow():
    halves = np.repeat(np.int8([0, 1]), 50_000_000)
    actual = pair_scores(np.broadcast_to(np.int8(0), halves.shape), halves)
    assert actual.precision == 1
    assert actual.recall == actual.rand_index == 49_999_999 / 99_999_999


def test_zero_denominators_score_one():
    assert pair_scores([1, 2, 3], [3, 1, 2]) == (1, 1, 1, 1, 1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 1], "labels_true has 2 rows"), ([0, np.nan, 1], "missing"), ([[0, 1, 2]], "shape")],
)
def test_invalid_labels_raise(labels, message):
    with pytest.raises(ValueError, match=message):
        pair_scores(labels, [0, 1, 2])
