from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fer_jax.kernels.pool import max_pool


@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, (0, 0)), (3, 2, (1, 1)), (3, 2, (0, 1))])
def test_it_matches_flax(assert_agrees, processor, size, stride, padding):
    reference = partial(nn.max_pool, window_shape=(size, size), strides=(stride, stride), padding=[padding] * 2)
    assert_agrees(partial(max_pool, size=size, stride=stride, padding=padding), reference, [(2, 9, 12, 32)])


def test_it_keeps_bfloat16(assert_agrees, bfloat16):
    def in_bfloat16(pool):
        return lambda x: jnp.float32(pool(jnp.bfloat16(x)))

    reference = partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
    assert max_pool(jnp.ones((1, 2, 2, 16), jnp.bfloat16)).dtype == jnp.bfloat16
    assert_agrees(in_bfloat16(partial(max_pool, size=3)), in_bfloat16(reference), [(2, 9, 12, 32)], 0.005)


def test_the_accelerators_version_matches_flax(assert_agrees, monkeypatch):
    monkeypatch.setattr("fer_jax.kernels.tuned", lambda: False)
    assert_agrees(max_pool, partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2)), [(2, 9, 12, 5)])


@pytest.mark.parametrize("tuned", [True, False])
def test_the_first_of_equal_values_takes_the_gradient(monkeypatch, tuned):
    monkeypatch.setattr("fer_jax.kernels.tuned", lambda: tuned)
    gradient = jax.grad(lambda x: max_pool(x).sum())(jnp.ones((1, 2, 2, 16)))
    np.testing.assert_array_equal(gradient[0, :, :, 5], [[1, 0], [0, 0]])


@pytest.mark.parametrize(("shape", "padding"), [((1, 1, 4, 16), (0, 1)), ((1, 4, 4, 16), (0, 2)), ((4, 4, 16), (0, 0))])
def test_a_window_that_leaves_the_image_is_refused(shape, padding):
    with pytest.raises(ValueError, match="fits images"):
        max_pool(jnp.ones(shape), padding=padding)
