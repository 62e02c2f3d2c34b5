import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fer_jax.heads.overlap import overlaps


@given(st.integers(1, 140), st.sampled_from([1, 15, 16, 17, 64, 700]), st.integers(0, 99))
def test_overlaps_are_the_matrix_product(count, width, seed):
    rng = np.random.default_rng(seed)
    present = rng.random((count, width)) < rng.choice([0, 0.1, 0.6, 1], (count, 1))
    rows, left, right = sparse.csr_array(present), rng.permutation(count), rng.integers(count, size=9)
    counts = np.empty((count, 9), np.uint16)
    overlaps(rows, left, rows, right, counts)
    np.testing.assert_array_equal(counts, present[left].astype(int) @ present[right].T)
