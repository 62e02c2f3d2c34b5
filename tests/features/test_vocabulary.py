import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from fer_jax.features.sift import dense_sift
from fer_jax.features.vocabulary import Index, learn, nearest


def plain_nearest(descriptors, words):
    return cdist(descriptors, words, "sqeuclidean").argmin(axis=1)


def blob_descriptors(count, seed):
    """SIFT of smooth noise, 169 an image."""
    blobs = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(count, 48, 48, 1)), (0, 3, 3, 0))
    return dense_sift(np.clip(128 + 400 * blobs, 0, 255).astype(np.uint8), step=3).reshape(-1, 128)


@given(st.integers(0, 200), st.integers(1, 40), st.sampled_from([range(256), (0, 255), (0, 1)]), st.integers(0, 99))
def test_exact_lookup_matches_scipy(count, size, values, seed):
    rng = np.random.default_rng(seed)
    descriptors, words = (rng.choice(values, (n, 128)).astype(np.uint8) for n in (count, size))
    np.testing.assert_array_equal(nearest(descriptors, words), plain_nearest(descriptors, words))


@pytest.mark.slow
def test_exact_lookup_on_a_cpu_without_vnni(tmp_path):
    test = f"{__file__}::{test_exact_lookup_matches_scipy.__name__}"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=environment, check=True)


@given(st.integers(1, 30), st.lists(st.integers(1, 16), min_size=1, max_size=4), st.integers(0, 99))
def test_the_index_is_exact_for_small_vocabularies(branches, sizes, seed):
    rng = np.random.default_rng(seed)
    descriptors, centres, *vocabularies = (rng.integers(0, 256, (n, 128), np.uint8) for n in (300, branches, *sizes))
    expected = [plain_nearest(descriptors, words) for words in vocabularies]
    np.testing.assert_array_equal(Index(centres, vocabularies).lookup(descriptors), expected)


@pytest.fixture(scope="module")
def index():
    return learn(blob_descriptors(150, seed=0), [3000, 1000], np.random.RandomState(0))


def test_the_index_mostly_agrees_with_exact_lookup(index):
    descriptors = blob_descriptors(5, seed=1)
    assert [len(words) for words in index.vocabularies] == [3000, 1000]
    for found, words in zip(index.lookup(descriptors), index.vocabularies, strict=True):
        assert (found == plain_nearest(descriptors, words)).mean() > 0.8


def test_the_index_agrees_more_often_than_a_kd_forest(index):
    vlfeat = pytest.importorskip("benchmarks.vlfeat")
    descriptors, words = blob_descriptors(5, seed=1), index.vocabularies[0]
    exact = plain_nearest(descriptors, words)
    forest = vlfeat.Forest(words, trees=2, comparisons=100).lookup(descriptors)
    assert (index.lookup(descriptors)[0] == exact).mean() > (forest == exact).mean() > 0.5


def test_words_fit_the_descriptors_as_well_as_scikit_learn_centres():
    descriptors = blob_descriptors(30, seed=0)
    (words,) = learn(descriptors, [100], np.random.RandomState(0)).vocabularies
    converged = KMeans(100, init="random", n_init=1, random_state=0).fit(descriptors)
    assert cdist(descriptors, words, "sqeuclidean").min(axis=1).sum() < 1.04 * converged.inertia_


def test_few_descriptors_each_become_one_word():
    distinct = np.random.default_rng(0).integers(0, 256, (7, 128), np.uint8)
    (words,) = learn(np.repeat(distinct, 3, axis=0), [50], np.random.RandomState(0)).vocabularies
    assert sorted(words.tolist()) == sorted(distinct.tolist())
