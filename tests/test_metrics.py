import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from fer_jax.errors import InputError
from fer_jax.metrics import score

CLASSES = ["a", "b", "c", "d"]
samples = st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=40)


def interval(correct, groups=None):
    return score(np.ones(len(correct), int), np.asarray(correct, int), CLASSES, groups=groups)["interval"]


@pytest.mark.filterwarnings("ignore:A single label")
@given(samples)
def test_scores_agree_with_scikit_learn_and_scipy(rows):
    labels, predictions, _ = np.array(rows, np.uint8).T
    result = json.loads(json.dumps(score(labels, predictions, CLASSES), allow_nan=False))
    table = metrics.precision_recall_fscore_support(labels, predictions, labels=range(4), zero_division=0)
    present = np.unique(labels)
    wilson = binomtest(int((labels == predictions).sum()), len(labels)).proportion_ci(method="wilson")

    assert result["accuracy"] == result["accuracy_unseen"] == metrics.accuracy_score(labels, predictions)
    assert result["interval"] == pytest.approx(list(wilson))
    assert result["confusion"] == metrics.confusion_matrix(labels, predictions, labels=range(4)).tolist()
    assert result["mean_class_accuracy"] == pytest.approx(table[1][present].mean())
    assert result["macro_f1"] == pytest.approx(table[2][present].mean())
    for key, expected in zip(["precision", "recall", "f1", "count"], table, strict=True):
        assert [result["per_class"][name][key] for name in CLASSES] == pytest.approx(expected)


def test_seen_rows_are_left_out():
    result = score([0, 1, 1, 2], [0, 1, 0, 2], CLASSES, seen=[True, True, False, False])
    assert (result["accuracy"], result["count"]) == (0.75, 4)
    assert (result["accuracy_unseen"], result["count_unseen"]) == (0.5, 2)
    assert score([0], [0], CLASSES, seen=[True])["accuracy_unseen"] is None


@given(samples)
def test_groups_never_narrow_the_interval(rows):
    labels, predictions, groups = np.array(rows).T
    low, high = interval(labels == predictions, groups)
    plain_low, plain_high = interval(labels == predictions)
    assert 0 <= low <= plain_low + 1e-12 and plain_high - 1e-12 <= high <= 1


@pytest.mark.parametrize("accuracy", [1.0, 0.8])
def test_copies_of_a_sample_count_once(accuracy):
    correct = np.arange(200) < 200 * accuracy
    subjects = [f"S{number}" for number in range(200)]
    assert interval(correct.repeat(3), np.repeat(subjects, 3)) == pytest.approx(interval(correct), abs=1e-3)


@pytest.mark.parametrize(("num_groups", "accuracy"), [(5, 0.7), (30, 0.7), (30, 0.97)])
def test_the_interval_by_group_covers_the_truth(num_groups, accuracy):
    rng = np.random.default_rng(0)
    groups = np.arange(num_groups).repeat(rng.integers(3, 30, num_groups))
    covered = []
    for _ in range(400):
        skill = rng.beta(2 * accuracy, 2 * (1 - accuracy), num_groups)
        low, high = interval(rng.random(len(groups)) < skill[groups], groups)
        covered.append(low <= accuracy <= high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(
    ("labels", "predictions", "message"),
    [([], [], "at least one"), ([0, 1], [0], "predictions: shape"), ([0, -1], [0, 1], "labels: expected")],
)
def test_bad_input_is_named(labels, predictions, message):
    with pytest.raises(InputError, match=message):
        score(labels, predictions, CLASSES)
