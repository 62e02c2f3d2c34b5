import json

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, save
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from fer_jax.errors import InputError
from fer_jax.features import words
from fer_jax.features.sift import dense_sift
from fer_jax.features.words import BagOfVisualWords


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def small(**changes):
    return BagOfVisualWords(grids=(1, 2), n_words=(60, 40)).set_params(**changes)


def plain_row(bag, image):
    descriptors = dense_sift(image[None], bag.step, bag.bin_size)[0]
    levels = []
    for level, (grid, size) in enumerate(zip(bag.grids, bag.n_words, strict=True)):
        present = np.zeros((grid, grid, size))
        for place in np.ndindex(descriptors.shape[:2]):
            centre = np.array(place) * bag.step + (3 * bag.bin_size + 1) / 2
            row, column = (centre * grid // image.shape[:2]).astype(int)
            present[row, column, cdist([descriptors[place]], bag.arrays()[f"words_{level}"]).argmin()] = 1
        levels.append(present.ravel())
    return np.concatenate(levels)


@given(
    levels=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 16)), min_size=1, max_size=3),
    shape=st.tuples(st.integers(10, 18), st.integers(10, 18), st.sampled_from([1, 3])),
    step=st.integers(1, 3),
    bin_size=st.integers(2, 3),
)
def test_matches_a_plain_pyramid(levels, shape, step, bin_size):
    grids, n_words = zip(*levels, strict=True)
    bag = BagOfVisualWords(grids, n_words, step, bin_size).fit(noise(3, 20, 20, 1))
    images = noise(2, *shape, seed=1)
    np.testing.assert_array_equal(bag.transform(images).toarray(), [plain_row(bag, image) for image in images])


def test_the_defaults_are_the_papers_size_even_for_a_handful_of_images():
    rows = BagOfVisualWords().fit_transform(noise(3, 16, 16, 1))
    assert rows.shape == (3, 300_000)
    assert (rows.format, rows.dtype, rows.indices.dtype) == ("csr", np.float32, np.int32)
    assert rows.has_canonical_format
    # Each of an image's 7×7 descriptors is a word of its own, at four levels.
    np.testing.assert_array_equal((rows @ rows.T).toarray(), 4 * 49 * np.eye(3))


def test_flat_images_have_one_word_in_every_cell():
    flat = np.full((2, 48, 48, 1), 9, np.uint8)
    bag = BagOfVisualWords().fit(flat)
    assert bag.transform(flat).sum(axis=1).tolist() == [1 + 4 + 9 + 16] * 2
    assert bag.transform(noise(1, 48, 48, 1)).sum() == 30


def test_the_seed_alone_decides_the_words(monkeypatch):
    monkeypatch.setattr(words, "BATCH", 1000)
    images = noise(20, 30, 30, 1)

    def rows(seed, cores):
        monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
        return small(random_state=seed).fit_transform(images).toarray()

    assert (rows(seed=1, cores=1) == rows(seed=1, cores=3)).all()
    assert (rows(seed=1, cores=1) != rows(seed=2, cores=1)).any()


def test_a_row_does_not_depend_on_its_batch(monkeypatch):
    monkeypatch.setattr(words, "BATCH", 400)
    images = noise(8, 20, 20, 1)
    bag = small().fit(images)
    one_by_one = np.vstack([bag.transform(image[None]).toarray() for image in images])
    np.testing.assert_array_equal(bag.transform(images).toarray(), one_by_one)
    assert bag.transform(images[:0]).shape == (0, 220)


def test_a_cloned_pipeline_tells_stripes_apart():
    labels = np.arange(40) % 2
    stripes = np.tile(np.arange(20) // 3 % 2 * 60, (20, 1))
    images = noise(40, 20, 20, 1) // 2 + np.array([stripes, stripes.T], np.uint8)[labels, ..., None]
    model = clone(make_pipeline(small(), LinearSVC())).fit(images[:20], labels[:20])
    assert model.score(images[20:], labels[20:]) == 1


def test_restores_from_json_and_safetensors():
    bag, images = small(step=2).fit(noise(20, 24, 24, 1)), noise(4, 24, 24, 1, seed=1)
    restored = BagOfVisualWords.restore(json.loads(json.dumps(bag.get_params())), load(save(bag.arrays())))
    np.testing.assert_array_equal(restored.transform(images).toarray(), bag.transform(images).toarray())


@pytest.mark.parametrize(
    "damage", [{}, {"words_1": noise(41, 128)}, {"words_1": noise(40, 64)}, {"words_1": np.zeros((40, 128))}]
)
def test_restore_refuses_arrays_that_do_not_fit(damage):
    arrays = {"branches": noise(10, 128), "words_0": noise(60, 128), **damage}
    with pytest.raises(InputError, match="words_1"):
        BagOfVisualWords.restore(small().get_params(), arrays)


@pytest.mark.parametrize(
    ("changes", "shape", "message"),
    [
        ({"grids": (1,)}, (2, 12, 12, 1), "one number a level"),
        ({"grids": 1, "n_words": 5}, (2, 12, 12, 1), "one number a level"),
        ({"n_words": (5, 0)}, (2, 12, 12, 1), "n_words takes whole numbers"),
        ({"step": 1.5}, (2, 12, 12, 1), "step takes whole numbers"),
        ({"grids": (1, 10_000)}, (2, 12, 12, 1), "columns or more"),
        ({}, (2, 9, 12, 1), "9×12 pixels are too few .* needs 10"),
        ({}, (0, 12, 12, 1), "none to learn"),
        ({}, (2, 144), "expected uint8 of shape"),
    ],
)
def test_refuses_bad_input(changes, shape, message):
    with pytest.raises(InputError, match=message):
        small(**changes).fit(noise(*shape))


def test_transform_needs_fit():
    with pytest.raises(NotFittedError):
        small().transform(noise(1, 12, 12, 1))
