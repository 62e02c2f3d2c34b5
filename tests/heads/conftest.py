import numpy as np
import pytest
from scipy import sparse


@pytest.fixture
def blobs():
    """Makes overlapping classes of non-negative features with unequal scales, as a network's are."""

    def make(count, num_classes=4, width=12, separation=2.0, seed=0):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.arange(count) % num_classes)
        hidden = rng.normal(size=(count, width)) + separation * np.eye(num_classes, width)[labels]
        return (np.logaddexp(0, 2 * hidden) * np.linspace(1, 2, width)).astype(np.float32), labels

    return make


@pytest.fixture
def words():
    """Makes binary sparse rows in which each class favours some columns."""

    def make(labels, width=150, seed=0):
        favoured = np.arange(width) % 10 == labels[:, None]
        return sparse.csr_array(np.random.default_rng(seed).random(favoured.shape) < 0.15 + 0.15 * favoured)

    return make
