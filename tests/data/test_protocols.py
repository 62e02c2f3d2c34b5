from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fer_jax.data import Source, Split, load_dataset, plan
from fer_jax.errors import InputError


def source_of(labels, hashes=None, groups=None, **splits):
    n = len(labels)
    hashes = np.arange(n) if hashes is None else hashes
    images, ids = np.zeros((n, 1, 1, 1), np.uint8), np.arange(n).astype(str)
    samples = Split(images, np.array(labels, np.int32), ids, np.array(hashes, np.uint64), groups)
    return Source("data", "folders", list("abcdefg"), samples, splits)


def parts(partition):
    return [partition.train, partition.validation, partition.test]


def test_drawn_splits_are_stratified_and_follow_the_seed():
    source = source_of(np.repeat([0, 1, 2], [100, 50, 3]))
    drawn = plan(source)
    counts = [np.bincount(source.samples.labels[rows]).tolist() for rows in parts(drawn.folds[0])]
    assert counts == [[80, 40, 1], [10, 5, 1], [10, 5, 1]]
    assert drawn.protocol == "drawn" and "no validation or test split" in drawn.notes[0]
    assert plan(source).folds[0].test.tolist() == drawn.folds[0].test.tolist()
    assert plan(source, seed=1).folds[0].test.tolist() != drawn.folds[0].test.tolist()


@given(st.integers(0, 1000), st.sampled_from([None, 2, 5]), st.booleans())
def test_related_rows_are_never_divided(seed, folds, grouped):
    rng = np.random.default_rng(seed)
    hashes, groups = rng.integers(0, 1500, 200), rng.integers(0, 70, 200).astype(str)
    chosen = plan(source_of(np.arange(200) % 3, hashes, groups if grouped else None), folds=folds, seed=seed)
    for partition in [*chosen.folds, *filter(None, [chosen.final])]:
        assert sorted(np.concatenate(parts(partition))) == list(range(200))
        for a, b in combinations(parts(partition), 2):
            assert not set(hashes[a]) & set(hashes[b])
            assert not (grouped and set(groups[a]) & set(groups[b]))
    if folds:
        assert sorted(np.concatenate([fold.test for fold in chosen.folds])) == list(range(200))
        assert len(chosen.final.test) == 0 < len(chosen.final.validation)


def test_folds_by_group_are_even():
    labels, groups = np.repeat([0, 1], [120, 60]), np.arange(180) // 3
    chosen = plan(source_of(labels, groups=groups), folds=10)
    assert chosen.protocol == "10_folds_by_group"
    assert [np.bincount(labels[fold.test]).tolist() for fold in chosen.folds] == [[12, 6]] * 10


@pytest.mark.parametrize("limit", [None, 9])
def test_test_labels_do_not_move_other_rows(limit):
    source = source_of(np.arange(200) % 3, train=np.arange(150), test=np.arange(150, 200))
    labels = np.concatenate([source.samples.labels[:150], np.repeat([4, -1, 0], [40, 5, 5])])
    changed = replace(source, samples=replace(source.samples, labels=labels))
    before, after = plan(source, limit=limit), plan(changed, limit=limit)
    assert before.protocol == "official_test"
    assert before.folds[0].train.tolist() == after.folds[0].train.tolist()
    assert before.folds[0].validation.tolist() == after.folds[0].validation.tolist()
    assert (labels[after.folds[0].test] >= 0).all() and "5 test samples have no label" in after.notes[0]


def test_a_limit_keeps_proportions_rare_classes_and_small_splits():
    labels = np.repeat([0, 1, 2, 0], [700, 299, 1, 10])
    source = source_of(labels, train=np.arange(1000), validation=np.arange(1000, 1005), test=np.arange(1005, 1010))
    limited = plan(source, limit=20).folds[0]
    assert np.bincount(labels[limited.train]).tolist() == [13, 6, 1]
    assert limited.test.tolist() == list(range(1005, 1010))


def test_the_papers_split_has_the_published_sizes():
    ck = source_of(np.repeat(range(7), [135, 54, 177, 75, 207, 84, 249]), groups=np.arange(981) // 3)
    labels = np.repeat(range(7), [3995, 436, 4097, 7215, 4830, 3171, 4965])
    fer = source_of([*labels, 0, 0], train=np.arange(28709), validation=np.array([28709]), test=np.array([28710]))
    for source, sizes in [(ck, (784, 197)), (fer, (22965, 5744))]:
        chosen = plan(source, protocol="paper_split")
        train, validation, test = map(len, parts(chosen.folds[0]))
        assert (chosen.protocol, train + validation, test) == ("paper_split", *sizes)
    fold = plan(ck, protocol="paper_split", folds=10).folds[0]
    assert set(ck.samples.groups[fold.train]) & set(ck.samples.groups[fold.test])


def test_given_splits_that_share_a_group_are_flagged():
    rows = {"train": np.array([0, 1]), "validation": np.array([2]), "test": np.array([3])}
    (note,) = plan(source_of([0, 1, 0, 1], groups=np.array(list("xyzx")), **rows)).notes
    assert "test split shares" in note


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (source_of([0] * 9 + [1] * 4), {"folds": 5}, "'b' is too small for 5 folds"),
        (source_of([0] * 9 + [1] * 4, hashes=[*range(9), 9, 9, 9, 10]), {}, "'b' is too small.*has 2"),
        (source_of([0] * 9), {}, "two classes"),
        (source_of([0, 1], test=np.arange(2)), {}, "no training split"),
        (source_of([0, 1] * 9), {"folds": 1}, "at least 2"),
        (source_of([0, 1] * 9), {"limit": 0}, "at least 1"),
        (source_of([0, 1] * 9), {"protocol": "paper"}, "auto or paper_split"),
    ],
)
def test_impossible_plans_are_refused(source, options, cause):
    with pytest.raises(InputError, match=cause):
        plan(source, **options)


def test_synthetic_faces_say_so_and_can_be_learnt():
    data = load_dataset("synthetic", size=24)
    assert data.protocol == "synthetic" and "synthetic" in data.notes[0]
    assert [len(split) for split in data.values()] == [2100, 350, 350]

    def features(split):
        pixels = split.images.reshape(len(split), -1).astype(float)
        return (pixels - pixels.mean(axis=1, keepdims=True)) / pixels.std(axis=1, keepdims=True)

    x = features(data["train"])
    weights = np.linalg.solve(x.T @ x + 100 * np.eye(576), x.T @ np.eye(7)[data["train"].labels])
    accuracy = ((features(data["test"]) @ weights).argmax(axis=1) == data["test"].labels).mean()
    assert 0.3 < accuracy < 0.9  # well above chance, yet too varied for a linear model
