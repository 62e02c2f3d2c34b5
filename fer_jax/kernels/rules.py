"""The table of rewrite rules, and those for convolution, normalisation and pooling.

A rule is asked about each float32 node, from the function's results backwards. It returns a `Replacement` if the
node ends a pattern that it knows exactly, and otherwise None. The first that fits is used.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fer_jax import kernels
from fer_jax.kernels import activations, conv, dense_rules, norm, pool
from fer_jax.kernels.graph import PRODUCTS, Node, Replacement, Rule, argument_of, by_channel, number, operands
from fer_jax.kernels.problem import Epilogue


def convolution(node: Node, moments: Sequence[Node] = ()) -> Replacement | None:
    """A convolution, with the bias, the ReLU and the 2×2 pooling that may follow it.

    `moments` are the mean square and the mean of `node`, if the replacement is to give those first.
    """
    kind, activated = _halving(node)
    before_relu = argument_of(activated, jax.nn.relu)
    product, bias = by_channel(before_relu or activated, "add")
    if product.name != "conv_general_dilated" or not all(each.is_float32 for each in product.inputs):
        return None
    if product.params["batch_group_count"] > 1:
        return None
    exact = product.precision == "float32" or (product.precision == "int8" and dense_rules.is_raw(product.inputs[0]))
    dtype = jnp.float32 if exact else jnp.bfloat16
    epilogue = Epilogue(bias is not None, before_relu is not None, kind, bool(moments))

    def run(x: Array, kernel: Array, bias: Array | None = None) -> Any:
        bias = jnp.zeros(node.shape[-1]) if bias is None else bias.ravel()
        outputs = conv.general(x, kernel, bias, product.params, epilogue, dtype)
        return outputs[::-1] if moments else outputs

    also = [moments[1], node] if moments else []
    return Replacement(run, [*product.inputs, *([bias] if bias else [])], also, takes_bfloat16=True)


def _halving(node: Node) -> tuple[str | None, Node]:
    """The kind and the input of a pooling over 2×2 squares. Else `(None, node)`."""
    if node.name == "reduce_window_max" and _window(node) == (2, 2, (0, 0)):
        return "max", node.inputs[0]
    if _averaged_squares(node) == 2:
        return "average", node.inputs[0].inputs[0]
    return None, node


def half_convolution(node: Node) -> Replacement | None:
    """On a CPU, a convolution that the module itself computes in bfloat16 or float16."""
    if node.name != "conv_general_dilated" or not conv.replaces_xla() or node.params["batch_group_count"] > 1:
        return None
    if node.aval.dtype not in (jnp.bfloat16, jnp.float16) or 0 in (*node.shape, *node.inputs[0].shape):
        return None

    def run(x: Array, kernel: Array) -> Array:
        return conv.general(x, kernel, jnp.zeros(node.shape[-1]), node.params, Epilogue(), node.aval.dtype).astype(
            node.aval.dtype
        )

    return Replacement(run, node.inputs)


def convolution_and_moments(node: Node) -> Replacement | None:
    """The moments of what `convolution` gives, together with it."""
    found = batch_moments(node)
    return found and convolution(found.inputs[0], [node, *found.also])


def batch_moments(node: Node) -> Replacement | None:
    """The mean of x² over all axes but the last, together with that of x."""
    square = _averaged(node)
    if square is None or square.name != "square":
        return None
    (x,) = square.inputs
    for mean in (each for total in x.users for each in total.users if _averaged(each) is x):
        return Replacement(lambda x: tuple(norm.moments(x))[::-1], [x], also=[mean], takes_bfloat16=True)
    return None


def _averaged(node: Node) -> Node | None:
    """x, if `node` is its mean over all axes but the last."""
    if node.name != "div" or node.inputs[0].name != "reduce_sum":
        return None
    total, count = node.inputs
    (x,) = total.inputs
    leading = tuple(range(len(x.shape) - 1))
    fits = x.is_float32 and leading and tuple(total.params["axes"]) == leading
    return x if fits and number(count) == x.aval.size // x.shape[-1] else None


def scale_and_activate(node: Node) -> Replacement | None:
    """`(x - mean) * scale + bias` by channel, where one of mean and bias may be absent, and the activation after it."""
    return _scaling(*_activation(node))


def residual_sum(node: Node) -> Replacement | None:
    """On a CPU, the same with a shortcut that is added just before the activation or just after it."""
    activation, argument = _activation(node)
    sums = operands(argument, "add") if kernels.tuned() else ()
    for branch, shortcut in ((a, b) for a, b in sums if a.shape == b.shape and len(a.users) == 1):
        if activation:
            found = _scaling(activation, branch, before=shortcut)
        else:
            found = _scaling(*_activation(branch), after=shortcut)
        if found:
            return found
    return None


def _activation(node: Node) -> tuple[str | None, Node]:
    """The name and the argument of an activation. Else `(None, node)`."""
    found = ((name, argument_of(node, function)) for name, function in activations.FUNCTIONS.items() if name)
    return next(((name, argument) for name, argument in found if argument), (None, node))


def _scaling(activation: str | None, normalised: Node, **shortcuts: Node) -> Replacement | None:
    scaled, bias = by_channel(normalised, "add")
    centred, scale = by_channel(scaled, "mul")
    x, mean = by_channel(centred, "sub")
    if scale is None or (mean is None and bias is None) or x.shape == scale.shape:
        return None
    nodes = {name: each for name, each in {"mean": mean, "bias": bias, **shortcuts}.items() if each}

    def run(x: Array, scale: Array, *others: Array) -> Array:
        arrays = dict(zip(nodes, others, strict=True))
        shift = arrays.pop("bias", 0) - (arrays.pop("mean") * scale if mean else 0)
        return norm.scale_and_activate(x, scale.ravel(), jnp.ravel(shift), activation, **arrays)

    return Replacement(run, [x, scale, *nodes.values()], takes_bfloat16=True)


def max_pooling(node: Node) -> Replacement | None:
    if node.name != "reduce_window_max" or not (window := _window(node)):
        return None
    return Replacement(lambda x: pool.max_pool(x, *window), node.inputs, takes_bfloat16=True)


def average_pooling(node: Node) -> Replacement | None:
    if not (size := _averaged_squares(node)):
        return None
    return Replacement(functools.partial(pool.average_pool, size=size), node.inputs[0].inputs, takes_bfloat16=True)


def _averaged_squares(node: Node) -> int | None:
    """The size of the squares, if `node` is the means of squares that tile an image."""
    if node.name != "div" or node.inputs[0].name != "reduce_window_sum" or not (window := _window(node.inputs[0])):
        return None
    size, stride, padding = window
    return size if (stride, padding, number(node.inputs[1])) == (size, (0, 0), size * size) else None


def _window(node: Node) -> pool.Window | None:
    """That of a pooling of NHWC images which treats rows and columns alike."""
    params = node.params
    if len(node.shape) != 4 or {*params["base_dilation"], *params["window_dilation"]} != {1}:
        return None
    axes = list(zip(params["window_dimensions"], params["window_strides"], params["padding"], strict=True))
    size, _, padding = axes[1]
    fits = axes[0] == axes[3] == (1, 1, (0, 0)) and axes[1] == axes[2] and 0 <= min(padding) <= max(padding) < size
    return axes[1] if fits and size <= min(node.inputs[0].shape[1:3]) else None


def mixed_product(node: Node) -> Replacement | None:
    """Any other matrix product that is to take bfloat16. It sums in float32."""
    if node.name != "dot_general" or node.precision == "float32" or not all(each.is_float32 for each in node.inputs):
        return None

    def run(*sides: Array) -> Array:
        left, right = (side.astype(jnp.bfloat16) for side in sides)
        return lax.dot_general(left, right, node.params["dimension_numbers"], preferred_element_type=jnp.float32)

    return Replacement(run, node.inputs, takes_bfloat16=True)


RULES: list[Rule] = [
    *dense_rules.RULES,
    convolution,
    convolution_and_moments,
    batch_moments,
    residual_sum,
    scale_and_activate,
    max_pooling,
    average_pooling,
    mixed_product,
]
# A loop, branch or checkpoint without any of these is not traced again.
WORTH_A_LOOK = (*PRODUCTS, "reduce_window_max", "reduce_window_sum", "rsqrt")


def rules_for(node: Node, precision: str) -> list[Rule]:
    if precision == "plain_int8":
        return [dense_rules.plain_int8] if node.is_float32 else []
    return RULES if node.is_float32 else [half_convolution]
