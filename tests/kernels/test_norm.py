from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fer_jax.kernels import accelerate
from fer_jax.kernels.activations import FUNCTIONS
from fer_jax.kernels.norm import moments, scale_and_activate


def test_moments_match_plain_means(assert_agrees, processor):
    assert_agrees(moments, lambda x: jnp.stack([x.mean((0, 1, 2)), (x**2).mean((0, 1, 2))]), [(3, 5, 7, 48)])


@pytest.mark.parametrize(("name", "function"), [(None, lambda x: x), ("relu", jax.nn.relu), ("gelu", jax.nn.gelu)])
def test_activations_match_jax(assert_agrees, processor, name, function):
    ours = partial(scale_and_activate, activation=name)
    assert_agrees(ours, lambda x, scale, shift: function(x * scale + shift), [(3, 5, 7, 32), (32,), (32,)])


def test_gelu_holds_far_from_zero():
    x = np.float32([-1e6, -1e3, -90, -12, -5, -1, -1e-3, 0, 1e-3, 1, 5, 12, 90, 1e3, 1e6, np.nan])[None]
    got = scale_and_activate(x, jnp.ones(16), jnp.zeros(16), "gelu")
    np.testing.assert_allclose(got, jax.nn.gelu(x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("channels", [16, 5])
def test_an_unknown_activation_is_refused(channels):
    with pytest.raises(ValueError, match="not 'mish'"):
        scale_and_activate(jnp.ones((2, channels)), jnp.ones(channels), jnp.ones(channels), "mish")


def test_a_scale_for_other_channels_is_refused():
    with pytest.raises(ValueError, match="do not fit"):
        scale_and_activate(jnp.ones((2, 32)), jnp.ones(16), jnp.ones(32), None)


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_shortcut_joins_the_activation(assert_agrees, place):
    def block(x, scale, shift, shortcut):
        z = x * scale + shift
        return jax.nn.gelu(z + shortcut) if place == "before" else shortcut + jax.nn.gelu(z)

    shapes = [(3, 5, 7, 32), (1, 1, 1, 32), (1, 1, 1, 32), (3, 5, 7, 32)]
    equations = jax.make_jaxpr(accelerate(block))(*map(jnp.ones, shapes)).eqns
    assert sum(out.aval.shape == shapes[0] for each in equations for out in each.outvars) == 1
    assert_agrees(accelerate(block), block, shapes)


@pytest.mark.parametrize("name", ["gelu", "exact_gelu", "quick_gelu", "silu"])
def test_activations_in_bfloat16_err_by_little_more_than_its_rounding(bfloat16, name):
    x = jnp.bfloat16(np.append(np.linspace(-14, 14, 4092), [-1e6, -300, 300, 1e6])).reshape(-1, 16)

    def both_ways(function, x):
        value, backward = jax.vjp(function, x)
        return value, *backward(jnp.ones_like(value))

    ours = partial(scale_and_activate, scale=jnp.ones(16), shift=jnp.zeros(16), activation=name)
    got, wanted = (
        jax.jit(both_ways, static_argnums=0)(*pair) for pair in [(ours, x), (FUNCTIONS[name], jnp.float32(x))]
    )
    np.testing.assert_allclose(np.float32(got), wanted, rtol=2**-8, atol=1e-3)
    assert np.isnan(np.float32(ours(x.at[0, 0].set(jnp.nan)))[0, 0])
