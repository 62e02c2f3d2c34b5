"""A convolution together with the bias, ReLU, pooling and moments that follow it."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fer_jax.kernels import accelerate

POOLS = {"max": nn.max_pool, "average": nn.avg_pool}


def block(bias=False, relu=False, pool=None, moments=False, stride=1):
    """Its result is flat, and ends with any moments. A product follows, so that the convolution may take bfloat16."""

    def run(x, kernel, offset):
        y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        y = y + offset if bias else y
        y = nn.relu(y) if relu else y
        y = POOLS[pool](y, (2, 2), (2, 2)) if pool else y
        parts = [y, 30 * y.mean((0, 1, 2)), jnp.square(y).mean((0, 1, 2))] if moments else [y]
        return jnp.concatenate([part.ravel() for part in parts])[:, None] @ jnp.ones((1, 1))

    return run


def shapes(batch, height, width, inputs, outputs, size=3):
    return [(batch, height, width, inputs), (size, size, inputs, outputs), (1, 1, 1, outputs)]


def kernels_in(function, shapes):
    return re.findall(r"target_name=(\w+)_[0-9a-f]{12}", str(jax.make_jaxpr(function)(*map(np.zeros, shapes))))


def with_images_fixed(function, shape):
    """As in training, where a first layer's images need no gradient."""
    images = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    return lambda *weights: function(images, *weights)


EPILOGUES = st.fixed_dictionaries(
    {"bias": st.booleans(), "relu": st.booleans(), "pool": st.sampled_from([*POOLS, None]), "moments": st.booleans()}
)


@settings(max_examples=10)
@given(
    options=EPILOGUES,
    sides=st.tuples(st.integers(5, 13), st.integers(5, 13)),
    channels=st.tuples(st.sampled_from([16, 20]), st.sampled_from([32, 6])),
    size=st.sampled_from([3, 5]),
)
def test_any_epilogue_matches_xla(assert_agrees, options, sides, channels, size):
    assert_agrees(accelerate(block(**options)), block(**options), shapes(3, *sides, *channels, size))


@settings(max_examples=8)
@given(
    options=EPILOGUES,
    sides=st.tuples(st.integers(5, 19), st.integers(5, 19)),
    channels=st.tuples(st.integers(1, 4), st.sampled_from([32, 6, 80])),
    size=st.sampled_from([3, 5, 7]),
    stride=st.integers(1, 2),
)
def test_a_first_layer_matches_xla(assert_agrees, options, sides, channels, size, stride):
    function, (images, *weights) = block(**options, stride=stride), shapes(2, *sides, *channels, size)
    assert_agrees(*(with_images_fixed(each, images) for each in (accelerate(function), function)), weights)


@pytest.mark.parametrize(("inputs", "names"), [(3, "convolve_directly direct_gradients"), (16, "convolve gradients")])
def test_it_is_one_kernel_each_way_on_any_processor(assert_agrees, processor, inputs, names):
    function, (images, *weights) = block(True, True, "max", True), shapes(5, 15, 16, inputs, 48)
    ours, theirs = (with_images_fixed(each, images) for each in (accelerate(function), function))
    assert kernels_in(jax.grad(lambda *arrays: ours(*arrays).sum()), weights) == names.split()
    assert_agrees(ours, theirs, weights)


@pytest.mark.parametrize(
    ("shape", "stride"),
    [
        ((2, 13, 18, 1, 16, 3), 1),
        ((2, 16, 16, 3, 32, 5), 1),
        ((2, 24, 20, 1, 64, 7), 2),
        ((3, 7, 9, 20, 6), 1),  # odd sides, and channels that fill no whole vector
        ((2, 11, 12, 16, 32, 5), 2),
        ((3, 12, 12, 128, 128), 1),  # one block, with each panel of weights made just before its use
        ((21, 16, 16, 64, 128), 1),  # several blocks, whose kernel gradients add up
    ],
)
def test_bfloat16_errs_by_under_two_percent(assert_agrees, bfloat16, shape, stride):
    """With no ReLU or maximum, where rounding would move a gradient to another pixel."""
    function, arguments = block(bias=True, pool="average", moments=True, stride=stride), shapes(*shape)
    pair = accelerate(function, "bfloat16"), function
    if shape[3] <= 3:
        pair, arguments = [with_images_fixed(each, arguments[0]) for each in pair], arguments[1:]
    assert_agrees(*pair, arguments, 0.02)


def test_feature_maps_stay_bfloat16(bfloat16):
    def network(x, kernel, scale):
        for _ in range(2):
            y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
            x = nn.max_pool(nn.gelu(y * scale + scale), (3, 3), (2, 2))
        return x.mean((1, 2)) @ kernel[0, 0]

    traced = jax.make_jaxpr(accelerate(network, "bfloat16"))(*map(jnp.ones, shapes(2, 16, 16, 16, 16)))
    maps = [out.aval for each in traced.eqns for out in each.outvars if out.aval.ndim == 4 and out.aval.shape[0] == 2]
    assert [str(each.dtype) for each in maps] == ["bfloat16"] * 6 + ["float32"]


def test_a_frozen_kernel_still_passes_the_gradient_on(assert_agrees):
    function, (images, *others) = block(True, True, "max"), shapes(2, 8, 8, 16, 16)
    weights = [np.random.default_rng(2).normal(size=shape).astype(np.float32) for shape in others]
    assert_agrees(lambda x: accelerate(function)(x, *weights), lambda x: function(x, *weights), [images])
