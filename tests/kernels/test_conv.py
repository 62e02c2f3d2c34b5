from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate

from fer_jax import kernels
from fer_jax.kernels import accelerate, cook_toom, winograd
from fer_jax.kernels.conv import conv
from fer_jax.kernels.problem import Epilogue, Problem


def reference(x, kernel, bias, stride=1, padding=1, relu=False):
    pads, layout = [(padding, padding)] * 2, ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), pads, dimension_numbers=layout) + bias
    return jax.nn.relu(y) if relu else y


def shapes(batch, height, width, inputs, outputs, size=3):
    return [(batch, height, width, inputs), (size, size, inputs, outputs), (outputs,)]


@pytest.mark.parametrize("size", range(1, winograd.MAX_KERNEL + 1))
def test_every_transform_correlates(size):
    rng = np.random.default_rng(size)
    for tile in range(1, max(cook_toom.POINTS) - size + 2):
        patch, kernel, back = (second @ first for first, second in cook_toom.transforms(tile, size))
        signal, taps = rng.normal(size=tile + size - 1), rng.normal(size=size)
        got = back.T @ ((patch @ signal) * (kernel @ taps))
        np.testing.assert_allclose(got, correlate(signal, taps, "valid"), atol=1e-9)


@settings(max_examples=14)
@given(
    batch=st.integers(1, 3),
    sides=st.tuples(st.integers(7, 14), st.integers(7, 14)),
    channels=st.tuples(st.sampled_from([1, 3, 16, 20, 48]), st.sampled_from([6, 16, 32, 80])),
    size=st.sampled_from([3, 1, 2, 4, 5, 7]),
    stride=st.integers(1, 3),
    padding=st.integers(0, 3),
    relu=st.booleans(),
)
def test_any_shape_matches_xla(assert_agrees, batch, sides, channels, size, stride, padding, relu):
    options = {"stride": stride, "padding": padding, "relu": relu}
    assert_agrees(partial(conv, **options), partial(reference, **options), shapes(batch, *sides, *channels, size))


@pytest.mark.parametrize(
    ("shape", "stride", "padding"),
    [
        ((2, 27, 27, 3, 16, 11), 4, 0),
        ((2, 16, 16, 3, 16, 7), 2, 3),
        ((2, 8, 8, 16, 32, 1), 2, 0),
        ((2, 16, 12, 3, 32, 5), 1, 2),
        ((2, 12, 16, 1, 6, 5), 1, 0),
        ((1, 1, 1, 16, 16, 3), 1, 1),
    ],
)
def test_the_layers_of_published_networks_match_xla(assert_agrees, shape, stride, padding):
    options = {"stride": stride, "padding": padding}
    assert_agrees(partial(conv, **options), partial(reference, **options), shapes(*shape))


def test_several_blocks_and_panels_match_xla(assert_agrees, processor):
    assert_agrees(conv, reference, shapes(5, 22, 23, 40, 96))


@pytest.mark.parametrize(("side", "size", "tiles"), [(12, 3, (4, 6)), (10, 3, (4, 5)), (8, 5, (2, 4))])
def test_only_training_in_float32_takes_large_tiles(assert_agrees, side, size, tiles):
    maps = (2, side, side, 16)
    predicting = Problem(maps, maps, size, 1, (size // 2,) * 2, "float32", "float32", Epilogue())
    training = replace(predicting, kernel_gradient=True)
    assert (winograd.tile_side(predicting), winograd.tile_side(training)) == tiles
    assert winograd.tile_side(replace(training, dtype="bfloat16")) == tiles[0]
    assert winograd.tile_side(replace(training, epilogue=Epilogue(pool="max"))) % 2 == 0
    assert_agrees(conv, partial(reference, padding=size // 2), shapes(*maps, 16, size))


@pytest.mark.parametrize("inputs", [1, 3, 48])
def test_bfloat16_errs_by_under_two_percent(assert_agrees, bfloat16, inputs):
    assert_agrees(
        lambda *arrays: jnp.float32(conv(*arrays, dtype=jnp.bfloat16)), reference, shapes(7, 24, 20, inputs, 64), 0.02
    )


def test_the_accelerator_path_is_the_same_function(assert_agrees, monkeypatch):
    monkeypatch.setattr(kernels, "tuned", lambda: False)
    options = {"stride": 2, "padding": 1, "relu": True}
    assert_agrees(partial(conv, **options), partial(reference, **options), shapes(2, 9, 9, 3, 8))


def test_it_maps_over_a_leading_axis(assert_agrees):
    ours, theirs = (jax.vmap(function, (0, None, None)) for function in (conv, reference))
    assert_agrees(ours, theirs, [(2, 1, 6, 6, 4), (3, 3, 4, 16), (16,)])


def test_relu_lets_a_nan_through():
    y = conv(jnp.full((1, 4, 4, 16), jnp.nan), jnp.ones((3, 3, 16, 16)), relu=True)
    assert np.isnan(y).all()


@pytest.mark.parametrize("wrong", [(3, 3, 32, 16), (3, 3, 8, 16), (3, 16, 16)])
def test_a_kernel_for_other_channels_is_refused(wrong):
    with pytest.raises(ValueError, match="does not fit"):
        conv(jnp.ones((1, 4, 4, 16)), jnp.ones(wrong))


def test_a_bias_for_other_channels_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        conv(jnp.ones((1, 4, 4, 16)), jnp.ones((3, 3, 16, 32)), jnp.ones(16))


def as_function(layer):
    return lambda x, kernel, bias: layer.apply({"params": {"kernel": kernel, "bias": bias}}, x)


def assert_replaced(assert_agrees, layer, shape, tolerance=1e-5):
    """XLA's own convolution, which is slow in a loop, is gone from both passes, and the results are the same."""
    params = jax.eval_shape(layer.init, jax.random.key(0), jnp.zeros(shape))["params"]
    shapes, function = [shape, params["kernel"].shape, params["bias"].shape], as_function(layer)
    gradient = jax.grad(lambda *arguments: jnp.float32(accelerate(function)(*arguments)).sum(), (0, 1))
    assert "conv_general" not in str(jax.make_jaxpr(gradient)(*map(np.zeros, shapes)))
    ours, theirs = (lambda *arguments, f=f: jnp.float32(f(*arguments)) for f in (accelerate(function), function))
    assert_agrees(ours, theirs, shapes, tolerance)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv(16, (3, 3), 2), (2, 8, 7, 16)),  # padded on one side only, and only along one axis
        (nn.Conv(8, (5, 5), padding=((1, 3), (2, 0))), (1, 6, 6, 3)),
        (nn.Conv(8, (4, 4), 4), (2, 8, 8, 3)),
        (nn.Conv(6, (7, 7)), (2, 8, 8, 3)),
        (nn.Conv(6, (3, 3), feature_group_count=2), (2, 5, 6, 4)),
        (nn.Conv(8, (3, 3), feature_group_count=4), (2, 5, 6, 4)),
        (nn.Conv(6, (3, 2), (1, 2), kernel_dilation=(2, 1)), (2, 7, 7, 3)),
        (nn.Conv(6, (3, 3), padding=((-1, 0), (0, -1))), (2, 7, 7, 3)),
        (nn.ConvTranspose(6, (4, 4), (2, 2)), (2, 3, 4, 3)),
        (nn.Conv(6, (3,)), (2, 9, 3)),
        (nn.Conv(4, (2, 3, 2), 2), (1, 4, 5, 6, 3)),
    ],
)
def test_every_kind_of_flax_convolution(assert_agrees, layer, shape):
    assert_replaced(assert_agrees, layer, shape)


def test_a_layer_that_asks_for_bfloat16(assert_agrees, bfloat16):
    assert_replaced(assert_agrees, nn.Conv(16, (3, 3), dtype=jnp.bfloat16), (1, 2, 2, 16), 0.03)


def test_channels_first(assert_agrees):
    function = partial(jax.lax.conv, window_strides=(2, 1), padding="SAME")
    assert_agrees(accelerate(function), function, [(2, 3, 6, 5), (4, 3, 3, 2)])


@settings(max_examples=8)
@given(
    sides=st.tuples(st.integers(13, 20), st.integers(13, 20)),
    channels=st.sampled_from([32, 5, 24]),
    window=st.tuples(st.sampled_from([3, 7, 1, 4]), st.sampled_from([3, 7, 2])),
    strides=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    dilation=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    padding=st.sampled_from(["SAME", "VALID"]),
)
def test_any_depthwise_convolution(assert_agrees, sides, channels, window, strides, dilation, padding):
    layer = nn.Conv(channels, window, strides, padding, kernel_dilation=dilation, feature_group_count=channels)
    assert_replaced(assert_agrees, layer, (2, *sides, channels))


def test_depthwise_on_other_processors(assert_agrees, processor):
    assert_replaced(assert_agrees, nn.Conv(32, (7, 7), feature_group_count=32), (2, 3, 11, 32))
