"""The rewrite rules for dense layers, layer normalisation and self-attention."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fer_jax.kernels import activations, attention, dense, graph, layer_norm, quantise
from fer_jax.kernels.graph import Graph, Node, Replacement, Rule, argument_of, number, operands

LEAST_INT8 = 128  # inputs and outputs. A narrower layer gains little from int8, and loses more
FEW_ROWS, MANY_WEIGHTS = 256, 2**23  # as in a VGG's dense layers, where packing the weights costs more than it saves

_SPELLINGS: list[tuple[str | None, Callable[[Array], Array]]] = [
    *activations.FUNCTIONS.items(),
    ("quick_gelu", lambda x: x * jax.nn.sigmoid(x * 1.702)),
    ("quick_gelu", lambda x: jax.nn.sigmoid(1.702 * x) * x),
    ("quick_gelu", lambda x: jax.nn.sigmoid(x * 1.702) * x),
]


def dense_layer(node: Node) -> Replacement | None:
    """A product with a matrix of weights, and whichever of bias, activation and residual sum follow it."""
    sums = [(branch, [other]) for branch, other in operands(node, "add") if branch.shape == other.shape]
    for branch, residual in [*sums, (node, [])]:
        for activation, function in _SPELLINGS:
            if argument := argument_of(branch, function):
                product, bias = _without_bias(argument)
                if product.name == "dot_general" and _precision(product):
                    return _dense_replacement(product, bias, activation, residual)
    return None


def plain_int8(node: Node) -> Replacement | None:
    """The layers that `dense_layer` quantises, in JAX's own operations on any device, for a converter to trace."""
    if node.name != "dot_general" or _precision(node) != "int8" or not (sides := _sides(node)):
        return None
    _, inputs, outputs = sides

    def run(x: Array, kernel: Array) -> Array:
        return quantise.product(x.reshape(-1, inputs), kernel.reshape(inputs, outputs)).reshape(node.shape)

    return Replacement(run, node.inputs)


def _without_bias(node: Node) -> tuple[Node, list[Node]]:
    """Splits off a term that is the same for every row of a product."""
    for product, bias in operands(node, "add"):
        if product.name == "dot_general" and (sides := _sides(product)):
            features = product.inputs[1].shape[sides[0] :]
            if bias.shape == (1,) * (len(product.shape) - len(features)) + features:
                return product, [bias]
    return node, []


def _sides(product: Node) -> tuple[int, int, int] | None:
    """If this sums the left's last axes against the right's first: how many, and the layer's inputs and outputs."""
    (left, right), ((left_axes, right_axes), (batch, _)) = product.inputs, product.params["dimension_numbers"]
    count, rank = len(left_axes), len(left.shape)
    if batch or (tuple(left_axes), tuple(right_axes)) != (tuple(range(rank - count, rank)), tuple(range(count))):
        return None
    return count, math.prod(right.shape[:count]), math.prod(right.shape[count:])


def _precision(product: Node) -> str | None:
    """That in which `dense` is to compute this product, or None to leave it to XLA.

    The choice of int8 looks at the layer alone. So a model's arithmetic is the same on any device and in any batch.
    """
    if product.precision == "float32" or not all(each.is_float32 for each in product.inputs):
        return None
    if not (sides := _sides(product)) or not dense.fits(shape := sides[1:]):
        return None
    if product.precision in ("int8", "plain_int8") and min(shape) >= LEAST_INT8:
        return "float32" if is_raw(product.inputs[0]) else "int8"
    if math.prod(product.shape) // shape[1] < FEW_ROWS and math.prod(shape) >= MANY_WEIGHTS:
        return None
    return "bfloat16" if dense.has_kernel("bfloat16") else None


def is_raw(x: Node) -> bool:
    """Whether no layer and no layer norm comes before this array.

    A layer that reads pixels measures small differences between large values. In int8, CLIP's first layer alone
    would err three times as much as all the others together.
    """
    seen, waiting = {x}, [x]
    while waiting:
        node = waiting.pop()
        if node.name in graph.PRODUCTS and node.precision != "float32":
            return False
        if node.name == "rsqrt" and node.shape[: len(x.shape) - 1] == x.shape[:-1]:
            return False
        waiting += set(node.inputs) - seen
        seen.update(node.inputs)
    return True


def _dense_replacement(product: Node, bias: list[Node], activation: str | None, residual: list[Node]) -> Replacement:
    sides, precision = _sides(product), _precision(product)
    assert sides and precision
    _, inputs, outputs = sides

    def run(x: Array, kernel: Array, *others: Array) -> Array:
        return dense.dense(
            x.reshape(-1, inputs),
            kernel.reshape(inputs, outputs),
            others[0].ravel() if bias else None,
            activation=activation,
            residual=others[-1].reshape(-1, outputs) if residual else None,
            precision=precision,
        ).reshape(product.shape)

    return Replacement(run, [*product.inputs, *bias, *residual])


def layer_normalisation(node: Node) -> Replacement | None:
    """Flax's `LayerNorm` over the last axis, with or without its scale and bias."""
    if not node.shape or not layer_norm.applies(channels := node.shape[-1]):
        return None
    if not any(each.shape == (*node.shape[:-1], 1) for each in _nearby(node, "rsqrt", 4)):  # unlike a batch norm's
        return None
    for names, fast in itertools.product([("scale", "bias"), ("scale",), ("bias",), ()], [True, False]):
        shapes = node.shape, (), *[(channels,)] * len(names)
        found = _match(node, _pattern(_flax_layer_norm, (names, fast), shapes))
        if found and (epsilon := number(found[1])) is not None:
            return Replacement(functools.partial(_normalise, names, epsilon), [found[0], *found[2:]])
    return None


def _flax_layer_norm(names: Sequence[str], fast: bool, x: Array, epsilon: Any, *values: Array) -> Array:
    import flax.linen as nn  # not at the top, since the self-check does without Flax

    layer = nn.LayerNorm(epsilon, use_scale="scale" in names, use_bias="bias" in names, use_fast_variance=fast)
    return jnp.asarray(layer.apply({"params": dict(zip(names, values, strict=True))}, x))


def _normalise(names: Sequence[str], epsilon: float, x: Array, *values: Array) -> Array:
    given = {"scale": jnp.ones(x.shape[-1]), "bias": jnp.zeros(x.shape[-1])} | dict(zip(names, values, strict=True))
    return layer_norm.layer_norm(x, given["scale"], given["bias"], epsilon)


def self_attention(node: Node) -> Replacement | None:
    """Flax's or JAX's `dot_product_attention`, with as many keys as queries, and no mask, bias or dropout."""
    if len(node.shape) != 4 or not any(each.precision != "float32" for each in _nearby(node, "dot_general", 3)):
        return None
    import flax.linen as nn

    shape = *node.shape[:2], 3, *node.shape[2:]
    for function in nn.dot_product_attention, jax.nn.dot_product_attention:
        if (apart := _match(node, _pattern(function, (), (node.shape,) * 3))) and attention.applies(shape):
            if together := _match(node, _pattern(_of_one_array, (function,), (shape,))):
                return Replacement(attention.self_attention, together)
            return Replacement(lambda *qkv: attention.self_attention(jnp.stack(qkv, 2)), apart)
    return None


def _of_one_array(function: Callable[..., Array], qkv: Array) -> Array:
    return function(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2])


def _nearby(node: Node, name: str, steps: int) -> Iterator[Node]:
    """The operations of this name that are at most `steps` before `node`. It saves tracing patterns in vain."""
    if node.name == name:
        yield node
    elif steps:
        for each in node.inputs:
            yield from _nearby(each, name, steps - 1)


@functools.lru_cache(maxsize=256)
def _pattern(function: Callable[..., Array], settings: tuple[Any, ...], shapes: tuple[tuple[int, ...], ...]) -> Graph:
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return graph.build(jax.make_jaxpr(functools.partial(function, *settings))(*arguments).jaxpr)


def _match(node: Node, pattern: Graph) -> list[Node] | None:
    """What stands for the pattern's inputs, if `node` is its result operation for operation and shape for shape."""
    found: dict[Node, Node] = {}

    def same(wanted: Node, actual: Node) -> bool:
        while actual.name == "pvary" and wanted.name != "input":  # shard_map's mark changes no value
            (actual,) = actual.inputs
        if wanted in found:
            return found[wanted] is actual
        found[wanted] = actual
        if (wanted.shape, wanted.aval.dtype) != (actual.shape, getattr(actual.aval, "dtype", None)):
            return False
        if wanted.name == "input":
            return True
        if wanted.name == "literal":
            return number(wanted) == number(actual) is not None
        return _operation(wanted) == _operation(actual) and all(map(same, wanted.inputs, actual.inputs))

    return [found[each] for each in pattern.inputs] if same(pattern.outputs[0], node) else None


def _operation(node: Node) -> tuple[Any, ...]:
    """What a node does to its inputs. Adding axes of length one is the same, however it is spelled."""
    if node.name in ("reshape", "broadcast_in_dim") and node.inputs[0].aval.size == node.aval.size:
        order = node.params.get("dimensions") or node.params.get("broadcast_dimensions") or ()
        if list(order) == sorted(order):
            return ("reshape",)
    if node.name == "custom_jvp_call":  # the softmax, from jax 0.12 on: by where it is defined, and by its axis
        inner = node.params["call_jaxpr"].jaxpr
        axes = [equation.params["axes"] for equation in inner.eqns if equation.primitive.name.startswith("reduce")]
        return node.name, len(node.inputs), inner.debug_info.func_src_info, axes
    return node.name, len(node.inputs), {name: value for name, value in node.params.items() if "sharding" not in name}


RULES: list[Rule] = [self_attention, dense_layer, layer_normalisation]
