"""The bag of visual words of Georgescu, Ionescu and Popescu (arXiv:1804.10892)."""

import logging
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fer_jax.errors import InputError
from fer_jax.features.sift import BINS, LENGTH, centres, check_images, dense_sift
from fer_jax.features.vocabulary import BATCH, MOST_BRANCHES, Index, learn, on_all_cores

log = logging.getLogger(__name__)

_SAMPLES_A_WORD = 60  # of the largest vocabulary
_SAMPLED_SHARE = 0.1  # of an image's descriptors, if there are images enough: neighbours are nearly alike


class BagOfVisualWords(TransformerMixin, BaseEstimator):
    """Turns uint8 images (n, height, width, 1 or 3) into sparse rows that say which words occur where.

    Each level of a spatial pyramid cuts the image into a grid and has a vocabulary of its own. A row holds a
    one for every word that occurs in a cell; its columns run over level, cell row, cell column and word. The
    defaults are the paper's size, 300,000 columns.

    Args:
        grids: The cells along a side, for each level.
        n_words: The size of each level's vocabulary.
        step: Pixels between SIFT descriptors.
        bin_size: Pixels along a side of one of a descriptor's 4×4 bins.
        random_state: Seeds the choice of descriptors and the start of k-means.
    """

    def __init__(
        self,
        grids: Sequence[int] = (1, 2, 3, 4),
        n_words: Sequence[int] = (17_000, 14_000, 11_000, 8_000),
        step: int = 1,
        bin_size: int = 3,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.grids = grids
        self.n_words = n_words
        self.step = step
        self.bin_size = bin_size
        self.random_state = random_state

    def fit(self, images: np.ndarray, y: object = None) -> Self:
        """Learns the vocabularies from a random sample of the images' descriptors."""
        self._check_params()
        images = check_images(images)
        if not len(images):
            raise InputError("images: there are none to learn visual words from")
        rng = check_random_state(self.random_state)
        sample = self._sample(images, rng)
        log.info("Learning %d visual words from %d descriptors", sum(self.n_words), len(sample))
        self.index_ = learn(sample, self.n_words, rng)
        return self

    def transform(self, images: np.ndarray) -> sparse.csr_array:
        """One row of float32 ones and zeros an image. The images need not have the size of those fitted."""
        check_is_fitted(self)
        images = check_images(images)
        cells = self._cell_columns(images)
        shape = len(images), self._level_columns()[-1]
        if not len(images):
            return sparse.csr_array(shape, dtype=np.float32)

        def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            words = self.index_.lookup(self._describe(images[rows])).reshape(len(cells), len(rows), -1)
            columns = np.sort(np.hstack(words + cells[:, None]), axis=1)
            distinct = np.diff(columns, axis=1, prepend=np.int32(-1)) > 0
            return columns[distinct], distinct.sum(axis=1)

        parts = on_all_cores(encode, _batches(np.arange(len(images)), cells.shape[1]))
        indices, lengths = (np.concatenate(pieces) for pieces in zip(*parts, strict=True))
        del parts  # as large as the ones that come next
        starts = np.append(0, lengths.cumsum()).astype(sparse.get_index_dtype(maxval=len(indices)))
        return sparse.csr_array((np.ones(len(indices), np.float32), indices, starts), shape=shape)

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `fit` learnt, for `restore`."""
        check_is_fitted(self)
        levels = {f"words_{level}": words for level, words in enumerate(self.index_.vocabularies)}
        return {"branches": self.index_.branches, **levels}

    @classmethod
    def restore(cls, params: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The fitted transformer that gave these `get_params()` and `arrays()`."""
        bag = cls(**params)
        bag._check_params()

        def stored(name: str, most: int) -> np.ndarray:
            if name not in arrays:
                raise InputError(f"visual words: the array {name!r} is missing")
            array = arrays[name]
            if array.dtype != np.uint8 or array.shape[1:] != (LENGTH,) or not 1 <= len(array) <= most:
                raise InputError(
                    f"visual words: the array {name!r} should be uint8 of shape (1 to {most}, {LENGTH}), "
                    f"not {array.dtype} {array.shape}"
                )
            return array

        vocabularies = [stored(f"words_{level}", size) for level, size in enumerate(bag.n_words)]
        bag.index_ = Index(stored("branches", MOST_BRANCHES), vocabularies)
        return bag

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def check(self, images: np.ndarray) -> int:
        """Refuses settings that `fit` would refuse for these images. Returns the most words that one can have."""
        self._check_params()
        return self._cell_columns(images).size

    def _check_params(self) -> None:
        if np.ndim(self.grids) != 1 or np.shape(self.grids) != np.shape(self.n_words) or not len(self.grids):
            raise InputError(
                f"visual words: grids and n_words must each list one number a level, "
                f"not {self.grids} and {self.n_words}"
            )
        for name in ("grids", "n_words", "step", "bin_size"):
            value = getattr(self, name)
            if not all(isinstance(number, Integral) and int(number) > 0 for number in np.ravel(value)):
                raise InputError(f"visual words: {name} takes whole numbers from 1, not {value!r}")
        if self._level_columns()[-1] >= 2**31:
            raise InputError("visual words: grids and n_words come to 2**31 columns or more")

    def _describe(self, images: np.ndarray) -> np.ndarray:
        return dense_sift(images, self.step, self.bin_size).reshape(-1, LENGTH)

    def _sample(self, images: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        """Descriptors for k-means. The vocabularies set their number, however many images there are."""
        wanted = _SAMPLES_A_WORD * max(self.n_words)
        each = self._cell_columns(images).shape[1]
        chosen = np.sort(rng.permutation(len(images))[: math.ceil(wanted / (_SAMPLED_SHARE * each))])
        share = wanted / (len(chosen) * each)
        seed = rng.randint(2**31)

        def draw(rows: np.ndarray) -> np.ndarray:
            descriptors = self._describe(images[rows])
            own_rng = np.random.default_rng([seed, rows[0]])  # the same draw whichever thread comes first
            return descriptors[own_rng.random(len(descriptors)) < share]

        return np.concatenate(on_all_cores(draw, _batches(chosen, each)))

    def _level_columns(self) -> list[int]:
        """The first column of each level, and then the number of columns."""
        widths = (int(grid) ** 2 * int(size) for grid, size in zip(self.grids, self.n_words, strict=True))
        return list(accumulate(widths, initial=0))

    def _cell_columns(self, images: np.ndarray) -> np.ndarray:
        """The first column of the cell that holds each descriptor's centre: (levels, descriptors)."""
        height, width = images.shape[1:3]
        down, across = (centres(side, self.step, self.bin_size) + 0.5 for side in (height, width))
        if not (len(down) and len(across)):
            raise InputError(
                f"images: {height}×{width} pixels are too few for SIFT with bin_size {self.bin_size}, "
                f"which needs {(BINS - 1) * self.bin_size + 1} a side"
            )
        levels = [
            first + size * np.add.outer(down * grid // height * grid, across * grid // width).ravel()
            for first, grid, size in zip(self._level_columns()[:-1], self.grids, self.n_words, strict=True)
        ]
        return np.array(levels, np.int32)


def _batches(rows: np.ndarray, descriptors_each: int) -> list[np.ndarray]:
    size = max(BATCH // descriptors_each, 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]
