"""The converter against JAX itself, at batch sizes other than those that it traces."""

import collections

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from fer_jax.errors import InputError
from fer_jax.graphs.builder import Builder, leading_to
from fer_jax.graphs.convert import convert, disagreement
from fer_jax.graphs.nodes import NoOnnxForm
from fer_jax.graphs.running import Session, read_graph

SHAPE = (6, 5, 4)
X = np.random.default_rng(0).normal(size=(4, *SHAPE)).astype(np.float32)
ACTIVATIONS = [
    "relu",
    "relu6",
    "sigmoid",
    "softplus",
    "sparse_plus",
    "sparse_sigmoid",
    "soft_sign",
    "silu",
    "log_sigmoid",
    "leaky_relu",
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "elu",
    "celu",
    "selu",
    "gelu",
    "glu",
    "squareplus",
    "mish",
    "tanh",
    "softmax",
    "log_softmax",
    "standardize",
]


class Compact(nn.Module):
    body: object

    @nn.compact
    def __call__(self, x):
        return self.body(x)


def prepared(body):
    """A function of random variables, whose results are those of `body`, a function that may use linen's layers."""
    module, rng = Compact(body), np.random.default_rng(1)
    shapes = flatten_dict(jax.eval_shape(module.init, jax.random.key(0), X), sep=".")
    variables = {path: rng.normal(0, 0.4, each.shape).astype(each.dtype) for path, each in shapes.items()}
    variables |= {path: abs(array) + 0.5 for path, array in variables.items() if path.endswith(".var")}

    def function(variables, x):
        results = module.apply(unflatten_dict(variables, sep="."), x)
        return {f"y{i}": each for i, each in enumerate(results)} if isinstance(results, list) else {"y": results}

    return function, variables


def operators(model):
    return collections.Counter(node.op_type for node in model.graph.node)


def attached(graph, variables):
    builder, names = Builder(), [each.name for each in graph.graph.output]
    x = builder.input("x", np.float32, ["batch", *SHAPE])
    for each, name in zip(graph.graph.output, builder.include(graph, variables | {"x": x}, names), strict=True):
        builder.output(each.name, name, onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type), None)
    return builder.model


def tokens(x):
    return x.reshape(len(x), -1, x.shape[-1])


def heads(x):
    return x.reshape(len(x), -1, 2, 2)


def quantised(x):
    rows = jnp.clip(jnp.round(tokens(x) * 40), -127, 127).astype(jnp.int8)
    weights = np.random.default_rng(2).integers(-127, 128, (4, 3), np.int8)
    return lax.dot_general(rows, weights, (((2,), (0,)), ((), ())), preferred_element_type=jnp.int32)


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (cotangent,))


class Step(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return x + nn.tanh(nn.Dense(4)(x)), x.mean()


def channels_first(x):
    """`x` again, but as a convolution leaves it in the graph."""
    return lax.conv_general_dilated(
        x, np.eye(4, dtype="f")[None, None], (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
    )


CASES = {
    "convolutions": lambda x: [
        nn.Conv(3, (3, 2), 2)(x),
        nn.Conv(6, (3, 3), feature_group_count=2, padding="VALID")(x),
        nn.Conv(4, (3, 3), feature_group_count=4, kernel_dilation=2)(x),
        nn.Conv(2, (3, 3), padding="CIRCULAR")(x),
        nn.Conv(2, (3, 3), padding="REFLECT")(x),
        nn.Conv(2, (1, 1), padding=((-1, 2), (0, -1)))(x),
        nn.ConvTranspose(3, (3, 3), (2, 2))(x),
        nn.ConvTranspose(3, (2, 4), (3, 2), "VALID", transpose_kernel=True)(x),
        nn.Conv(3, (3,), padding="CAUSAL")(tokens(x)),
        nn.Conv(3, (3,))(x),
        nn.Conv(2, (2, 2, 2))(x[..., None]),
    ],
    "pooling": lambda x: [
        nn.max_pool(x, (2, 2), (2, 2)),
        nn.max_pool(x, (3, 3), (2, 2), "SAME"),
        nn.avg_pool(x, (3, 2), (2, 1), "SAME"),
        nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False),
        nn.avg_pool(x, (2, 2), padding=((2, 2), (0, 3))),
        nn.pooling.min_pool(x, (2, 2)),
        nn.max_pool(tokens(x), (3,), (2,)),
        lax.reduce_window(x, 0.0, lax.add, (1, 1, 1, 3), (1, 1, 1, 1), "SAME"),
        lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 2), (1, 1, 1, 1), "VALID", window_dilation=(1, 2, 1, 1)),
    ],
    "zeros before a maximum": lambda x: [
        nn.max_pool(jnp.pad(-jnp.abs(x), ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (2, 2)),
    ],
    "products": lambda x: [
        nn.Dense(3)(x.reshape(len(x), -1)),
        nn.DenseGeneral((2, 3), axis=(1, 3))(x),
        jnp.einsum("bhwc,bhwd->bdc", x, x),
        jnp.einsum("bhwc,bgwc->bwgh", x, x),
        jnp.einsum("bhwc,bhwc->b", x, x),
        jnp.einsum("gh,bhwc->bgwc", np.ones((2, 6), "f"), x),
        x @ jnp.arange(4.0),
        jax.vmap(jnp.outer)(x[:, 0, 0], x[:, 1, 1]),
    ],
    "norms": lambda x: [
        nn.BatchNorm(True)(x),
        nn.BatchNorm(True, use_bias=False)(x),
        nn.BatchNorm(True, axis=1)(x),
        nn.LayerNorm()(x),
        nn.LayerNorm(use_fast_variance=False, use_scale=False, reduction_axes=(1, 2, 3))(x),
        nn.RMSNorm()(x),
        nn.GroupNorm(2)(x),
        nn.InstanceNorm()(x),
        nn.WeightNorm(nn.Dense(2))(x),
        x / jnp.linalg.norm(x, axis=-1, keepdims=True),
    ],
    "attention": lambda x: [
        nn.MultiHeadDotProductAttention(2)(tokens(x)),
        nn.MultiHeadDotProductAttention(2)(tokens(x), mask=nn.make_causal_mask(tokens(x)[..., 0])),
        jax.nn.dot_product_attention(heads(x), heads(x), heads(x), is_causal=True),
        x * nn.sigmoid(nn.Dense(4)(x.mean((1, 2))))[:, None, None],
    ],
    "activations": lambda x: [
        *(getattr(jax.nn, name)(3 * x) for name in ACTIVATIONS),
        jax.nn.gelu(x, approximate=False),
        jax.nn.softmax(x, 1),
        jax.nn.softmax(x, (1, 2)),
        jax.nn.logsumexp(x, 2),
        jax.nn.one_hot(x.argmax(-1), 4),
        nn.PReLU()(x),
    ],
    "arithmetic": lambda x: [
        *(each(x) for each in (jnp.floor, jnp.round, lax.round, jnp.sign, jnp.cbrt, jnp.exp2, jnp.sin, jnp.isfinite)),
        *(each(x * 1e-3) for each in (jnp.log1p, jnp.expm1)),
        *(x**2, x**-1, x**5, abs(x) ** 0.3, x % 0.7, jnp.arctan2(x, x[:, ::-1]), jnp.clip(x, -1, 0.5)),
        *((3 * x).astype(int) // 2, (x > 0) & ~(x > 1), jnp.where(x > 0, x > 1, x < -1), (x > 0).any(1)),
        *(x.var((1, 3)), x.prod(2), x.min(1), x.argmin(2), x.cumsum(1), x.sort(2), x.argsort(1), *lax.top_k(x, 2)),
    ],
    "moves": lambda x: [
        *(x[:, 1:5:2, ::-1], x[:, 0], x[..., None, 1], *jnp.split(x, [1], 3), jnp.roll(x, 2, 1), x.swapaxes(1, 3)),
        *(jnp.pad(x, ((0, 0), (1, 2), (2, 0), (0, 0)), mode) for mode in ("constant", "edge", "reflect", "wrap")),
        lax.pad(x, 1.0, ((0, 0, 0), (-1, 1, 2), (1, -2, 0), (0, 0, 1))),
        jnp.concatenate([jnp.ones((len(x), 1, 4)), tokens(x)], 1),
        jnp.concatenate([x, -x])[len(x) :],
        *(jnp.stack([x, -x], 2), *jnp.unstack(x, axis=3), jnp.tile(x, (1, 2, 1, 1)), jnp.repeat(x, 2, 1)),
        x.reshape(-1, 4).reshape(len(x), 2, -1),
    ],
    "indexing": lambda x: [
        x[:, np.array([[3, 0], [1, 1]])],
        x[:, np.array([3, 0]), :, np.array([1, 2])].swapaxes(0, 1),
        x[jnp.arange(len(x)), x[:, :, 0, 0].argmax(1)],
        jnp.take(x, jnp.array([1, 9]), 2, fill_value=7),
        jnp.take_along_axis(x, x.argmax(2, keepdims=True), 2),
        nn.Embed(4, 3)(x.argmax(-1)),
        jax.vmap(lambda image: lax.dynamic_slice_in_dim(image, image[:, 0, 0].argmax(), 3))(x),
        lax.dynamic_slice_in_dim(x, jnp.int32(5), 2, 1),
        lax.dynamic_update_slice_in_dim(x, -x[:, :2], jnp.int32(3), 1),
        x.at[:, 1].set(0),
        x.at[:, np.array([1, 1, 8]), 2].add(x[:, :3, 0]),
    ],
    "resizing": lambda x: [jax.image.resize(x, (len(x), 9, 3, 4), how) for how in ("nearest", "linear", "cubic")],
    "control": lambda x: [
        nn.scan(Step, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)()(x, None)[0],
        nn.remat(nn.Dense)(3)(x),
        lax.scan(lambda total, row: (total + row, total * row), x[:, 0], x.swapaxes(0, 1), reverse=True)[1].sum(0),
        lax.fori_loop(0, 3, lambda i, y: y * i + 1, x),
        lax.cond(jnp.ones(()) > 0, jnp.sin, jnp.cos, x),
        lax.platform_dependent(x, tpu=jnp.sin, default=jnp.cos),
        doubled(lax.stop_gradient(x)),
        nn.Dropout(0.5, deterministic=True)(x),
    ],
    "int8": quantised,
}


@pytest.mark.parametrize("name", CASES)
def test_a_graph_computes_what_jax_does_in_either_layout(name):
    function, variables = prepared(CASES[name])
    wanted = jax.jit(function)(variables, X)
    for before in (lambda x: x), channels_first:
        graph = convert(lambda variables, x: function(variables, before(x)), variables, SHAPE)  # noqa: B023
        onnx.checker.check_model(graph, full_check=True)
        session = Session(attached(graph, variables))
        for count in 1, 4:
            for key, found in session({"x": X[:count]}).items():
                assert found.dtype == wanted[key].dtype
                scale = np.abs(np.float32(wanted[key])).max()
                np.testing.assert_allclose(np.float32(found), wanted[key][:count], 0, 2e-5 * scale, err_msg=key)


MOVES = {  # each takes an array of any shape and one of its axes other than the batch
    "swap": lambda x, axis: x.swapaxes(axis, -1),
    "flip": jnp.flip,
    "cut": lambda x, axis: lax.slice_in_dim(x, 0, None, 2, axis),
    "join": lambda x, axis: jnp.concatenate([x, jnp.ones_like(x)], axis),
    "pad": lambda x, axis: lax.pad(x, 0.5, [(1, 0, 1) if each == axis else (0, 0, 0) for each in range(x.ndim)]),
    "centre": lambda x, axis: x - x.mean(axis, keepdims=True),
    "spread": lambda x, axis: jnp.broadcast_to(x.max(axis, keepdims=True), x.shape),
    "drop": lambda x, axis: x.sum(axis) if x.ndim > 2 else x,
    "add": lambda x, axis: jnp.expand_dims(x, axis),
    "scale": lambda x, axis: x * lax.broadcasted_iota(x.dtype, x.shape, axis),
    "merge": lambda x, axis: x.reshape(*x.shape[:axis], -1),
    "softmax": jax.nn.softmax,
    "cumsum": jnp.cumsum,
}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(sorted(MOVES)), st.integers(0, 3)), min_size=2, max_size=6))
def test_transposes_and_broadcasts_can_be_put_off_through_any_chain(moves):
    def function(_, x):
        x = channels_first(x)
        for name, axis in moves:
            x = MOVES[name](x, 1 + axis % (x.ndim - 1))
        return {"y": x}

    found = Session(convert(function, {}, SHAPE))({"x": X})["y"]
    wanted = np.asarray(jax.jit(function)({}, X)["y"])
    np.testing.assert_allclose(found, wanted, atol=1e-4 * max(1, np.abs(wanted).max()))


def test_a_convolutional_network_has_fused_operations_and_transposes_only_its_input():
    def network(x):
        x = nn.gelu(nn.BatchNorm(True)(nn.max_pool(nn.Conv(8, (3, 3))(x), (2, 2), (2, 2))))
        x = nn.relu(x + nn.BatchNorm(True)(nn.Conv(8, (3, 3))(nn.gelu(x, approximate=False))))
        return nn.softmax(nn.Dense(3)(x.mean((1, 2))))

    graph = convert(*prepared(network), SHAPE)
    counts = operators(graph)
    assert [counts[name] for name in ("BatchNormalization", "Gelu", "Relu", "Softmax", "Tanh")] == [2, 2, 1, 1, 0]
    transposes = [node.output[0] for node in graph.graph.node if node.op_type == "Transpose"]
    assert sum("x" in leading_to(graph, [name])[1] for name in transposes) == 1


def test_int8_products_stay_integer_products():
    assert operators(convert(*prepared(quantised), SHAPE))["MatMulInteger"] == 1


def test_bfloat16_modules_agree_within_their_rounding():
    function, variables = prepared(
        lambda x: nn.Dense(3, dtype=jnp.bfloat16)(
            nn.gelu(nn.Conv(4, (3, 3), param_dtype=jnp.bfloat16, dtype="bfloat16")(x))
        )
    )
    graph = convert(function, variables, SHAPE)
    assert operators(graph)["Gelu"] == 1
    assert disagreement(graph, function, variables, X) is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda x: jnp.fft.rfft(x).real, "`fft`"),
        (lambda x: lax.while_loop(lambda y: y.sum() < 9, lambda y: y + 1, x), "`while`"),
        (lambda x: x + jax.random.normal(jax.random.key(0), SHAPE), "random numbers"),
        (lambda x: jnp.stack([image * 2 for image in x]), "depend on the batch size"),
        (lambda x: x[1:], "no multiple of the batch size"),
        (lambda x: x + np.ones((len(x), 1, 1, 1), "f"), "a constant that depends on the batch size"),
    ],
)
def test_what_has_no_onnx_form_is_named(body, reason):
    with pytest.raises(NoOnnxForm, match=reason):
        convert(*prepared(body), SHAPE)


def test_the_comparison_notices_another_function_and_rows_that_depend_on_each_other():
    function, variables = prepared(lambda x: x - x.mean(0))
    assert "differs" in disagreement(convert(function, variables, SHAPE), function, variables, X)
    graph = convert(*prepared(jnp.sin), SHAPE)
    assert disagreement(graph, *prepared(jnp.sin), X) is None
    assert "differs" in disagreement(graph, *prepared(lambda x: jnp.sin(x) + 1e-3), X)


def test_a_stored_graph_must_be_plain_data(tmp_path):
    def elsewhere(model):
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")

    def foreign(model):
        model.graph.node[0].domain = "com.example"

    def nested(model):
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("body", onnx.GraphProto()))

    path = tmp_path / "graph.onnx"
    for change, reason in (elsewhere, "other files"), (foreign, "not a standard"), (nested, "of its own"):
        model = convert(*prepared(lambda x: x + 1), SHAPE)
        path.write_bytes(model.SerializeToString())
        assert read_graph(tmp_path / "graph") == model
        change(model)
        path.write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match=reason):
            read_graph(tmp_path / "graph")
    path.write_bytes(b"not a graph")
    with pytest.raises(InputError, match="cannot be read"):
        read_graph(tmp_path / "graph")
