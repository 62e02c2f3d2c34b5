import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.class_weight import compute_sample_weight

from fer_jax.training.sampling import class_weights, epoch_order, with_rotated_copies

LABELS = st.lists(st.integers(0, 5), min_size=1, max_size=60).map(np.array)


@given(LABELS)
def test_class_weights_match_scikit_learn(labels):
    np.testing.assert_allclose(class_weights(labels), compute_sample_weight("balanced", labels), rtol=1e-6)


@given(LABELS, st.integers(1, 9))
def test_an_epoch_sees_each_sample_once(labels, epoch):
    assert sorted(epoch_order(labels, len(labels), 0, epoch, balanced=False)) == list(range(len(labels)))


def test_balanced_sampling_evens_the_classes_and_changes_by_epoch():
    labels = np.repeat([0, 2, 3], [80, 7, 3])
    first, second = (epoch_order(labels, 90, 0, epoch, balanced=True) for epoch in (1, 2))
    assert np.bincount(labels[first]).tolist() == [30, 0, 30, 30]
    assert set(first) != set(second)


def test_rotated_copies_top_up_small_classes_without_repeating():
    labels = np.repeat([0, 1, 3], [20, 8, 2])
    positions, turns = with_rotated_copies(labels)
    assert np.bincount(labels[positions]).tolist() == [20, 20, 0, 8]
    assert len(set(zip(positions, turns, strict=True))) == 48
    assert np.bincount(turns).tolist() == [30, 10, 6, 2]
