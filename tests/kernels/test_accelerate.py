import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from fer_jax import kernels
from fer_jax.kernels import accelerate


class Net(nn.Module):
    train: bool = True
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(16, (3, 3))(x)), (2, 2), (2, 2))
        y = nn.Conv(16, (3, 3), use_bias=False)(x)
        x = nn.relu(x + nn.gelu(nn.BatchNorm(not self.train, axis_name=self.axis_name)(y)))
        x = nn.avg_pool(nn.Conv(16, (3, 3), 2)(x), (2, 2), (2, 2))
        return nn.Dense(3)(nn.relu(nn.Dense(8)(x.mean((1, 2)))))


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


X = random(4, 8, 8, 3)
SHAPES = jax.eval_shape(Net().init, jax.random.key(0), X)
VARIABLES = jax.tree.map(lambda each: 0.2 * random(*each.shape, seed=each.size), SHAPES)
VARIABLES["batch_stats"] = jax.tree.map(abs, VARIABLES["batch_stats"])


def kernels_in(function, *arguments):
    return sorted(re.findall(r"target_name=(\w+)_[0-9a-f]{12}", str(jax.make_jaxpr(function)(*arguments))))


def assert_close(got, wanted, tolerance=1e-4):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs) + 1e-7


def step(wrap, net, variables, x):
    def loss(params):
        logits, changed = wrap(lambda x: net.apply({**variables, "params": params}, x, mutable="batch_stats"))(x)
        return jnp.sum(logits**2), (logits, changed)

    return jax.grad(loss, has_aux=True)(variables["params"])


def plain(function):
    return function


@pytest.mark.parametrize("train", [True, False])
def test_flax_layers_get_our_kernels_and_keep_their_results(train):
    net = Net(train)
    found = kernels_in(accelerate(lambda x: net.apply(VARIABLES, x, mutable="batch_stats")), X)
    assert found == ["activate", "convolve", "convolve", "convolve_directly"]
    got, wanted = (jax.jit(step, static_argnums=(0, 1))(wrap, net, VARIABLES, X) for wrap in (accelerate, plain))
    assert_close(got, wanted)


@pytest.mark.parametrize("check_vma", [True, False])
def test_devices_share_batch_statistics(check_vma):
    def spread(wrap):
        def each(variables, x):
            gradients, (logits, changed) = step(wrap, Net(axis_name="batch"), variables, x)
            return jax.lax.pmean((gradients, changed), "batch"), logits

        mesh, specs = Mesh(np.array(jax.devices()[:2]), "batch"), (P(), P("batch"))
        return jax.jit(jax.shard_map(each, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=check_vma))

    assert {"activate_gradients", "convolve", "direct_gradients"} <= set(kernels_in(spread(accelerate), VARIABLES, X))
    assert "tanh" not in str(jax.make_jaxpr(spread(accelerate))(VARIABLES, X))
    assert_close(spread(accelerate)(VARIABLES, X), spread(plain)(VARIABLES, X))


def layer(x, kernel):
    return nn.relu(jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")))


NESTED = {
    "jit": jax.jit(layer),
    "remat": jax.checkpoint(layer),
    "scan": lambda x, k: jax.lax.scan(lambda x, k: (layer(x, k), None), x, jnp.stack([k, -k]))[0],
    "cond": lambda x, k: jax.lax.cond(k[0, 0, 0, 0] > 0, layer, lambda x, k: layer(x, -k), x, k),
    "vmap": lambda x, k: jax.vmap(layer, (0, None))(x[:, None], k)[:, 0],
}


@pytest.mark.parametrize("name", NESTED)
def test_it_looks_inside(name, assert_agrees):
    shapes = [(2, 4, 4, 16), (3, 3, 16, 16)]
    assert "convolve" in kernels_in(accelerate(NESTED[name]), *(random(*shape) for shape in shapes))
    assert_agrees(accelerate(NESTED[name]), NESTED[name], shapes)


@pytest.mark.parametrize("name", ["remat", "scan"])
def test_it_looks_inside_on_each_device(name, assert_agrees):
    def spread(function):
        mesh = Mesh(np.array(jax.devices()[:2]), "batch")
        return jax.shard_map(function, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"))

    assert_agrees(spread(accelerate(NESTED[name])), spread(NESTED[name]), [(4, 4, 4, 16), (3, 3, 16, 16)])


def test_under_pmap_and_vmap():
    x, kernel = random(2, 2, 4, 4, 16), random(3, 3, 16, 16)
    gradient = jax.grad(lambda kernel, x, function: function(x, kernel).sum())
    wanted = jax.vmap(lambda x: gradient(kernel, x, layer))(x)
    for mapped in jax.pmap, jax.vmap:
        assert_close(mapped(lambda x: gradient(kernel, x, accelerate(layer)))(x), wanted)


def test_nnx_layers_get_them_too():
    nnx = pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError))
    rngs = nnx.Rngs(0)
    outline, state = nnx.split(
        nnx.Sequential(nnx.Conv(3, 16, (3, 3), rngs=rngs), nnx.BatchNorm(16, rngs=rngs), nnx.gelu)
    )

    def forward(state, x):
        return nnx.merge(outline, state, copy=True)(x)

    assert kernels_in(accelerate(forward), state, X) == ["activate", "convolve_directly"]
    assert_close(jax.jit(accelerate(forward))(state, X), jax.jit(forward)(state, X))


def test_float32_is_exact_on_accelerators(monkeypatch):
    monkeypatch.setattr(kernels, "tuned", lambda: False)
    text = jax.jit(lambda x: step(accelerate, Net(), VARIABLES, x)).lower(X).as_text()
    products = [line for line in text.splitlines() if re.search(r"stablehlo\.(convolution|dot_general)", line)]
    assert len(products) >= 14
    assert all(line.count("HIGHEST") == 2 for line in products)


def test_bfloat16_activations_stay_narrow_on_accelerators(monkeypatch):
    monkeypatch.setattr(kernels, "tuned", lambda: False)
    forward = accelerate(lambda x: Net().apply(VARIABLES, x, mutable="batch_stats"), "bfloat16")
    equations = jax.make_jaxpr(forward)(X).eqns
    products = [each for each in equations if each.primitive.name in ("conv_general_dilated", "dot_general")]
    assert [str(each.invars[0].aval.dtype) for each in products] == [*["bfloat16"] * 4, "float32"]
    # Between the first convolution and the last, no whole feature map is float32.
    between = equations[equations.index(products[0]) : equations.index(products[2])]
    maps = [out.aval for each in between for out in each.outvars if out.aval.ndim == 4 and out.aval.shape[0] == len(X)]
    assert {str(each.dtype) for each in maps} <= {"bfloat16", "int8", "bool"}
    assert_close(jax.jit(forward)(X), Net().apply(VARIABLES, X, mutable="batch_stats"), 0.03)


def test_dropout_stays_narrow_too(monkeypatch):
    monkeypatch.setattr(kernels, "tuned", lambda: False)

    def function(x, kernel):
        return layer(nn.Dropout(0.5, deterministic=False).apply({}, layer(x, kernel), rng=jax.random.key(0)), kernel)

    arguments = random(2, 4, 4, 16), random(3, 3, 16, 16)
    equations = jax.make_jaxpr(accelerate(function, "bfloat16"))(*arguments).eqns
    found = [str(each.outvars[0].aval.dtype) for each in equations if each.primitive.name in ("div", "select_n")]
    assert found == ["bfloat16", "bfloat16"]
    assert_close(accelerate(function, "bfloat16")(*arguments), function(*arguments), 0.02)


def test_a_product_keeps_its_own_precision():
    def function(x, kernel):
        return jnp.dot(x, kernel, precision="highest") @ kernel

    x, kernel = random(16, 16), random(16, 16, seed=1)
    assert_close(accelerate(function, "bfloat16")(x, kernel), function(x, kernel), 1e-6)


def test_values_that_are_also_used_elsewhere_stay_right(assert_agrees):
    def function(x, kernel, bias, scale):
        product = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        biased = product + bias
        normalised = (nn.relu(biased) - bias) * scale + bias
        return jnp.stack([product, biased, normalised, nn.gelu(normalised)])

    shapes = [(2, 4, 4, 16), (3, 3, 16, 16), (1, 1, 1, 16), (1, 1, 1, 16)]
    assert kernels_in(accelerate(function), *(random(*shape) for shape in shapes)) == ["activate", "convolve"]
    assert_agrees(accelerate(function), function, shapes)


@jax.custom_jvp
@jax.jit
def relu(x):
    """Looks like JAX's, but lets every gradient through."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, *_: tangent)


@jax.custom_vjp
def reverse_gradient(x):
    return x


reverse_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))

LOOK_ALIKES = {
    "own relu": lambda x, scale: relu(x * scale + scale),
    "own gradient": lambda x, scale: nn.relu(reverse_gradient(x * scale) + scale),
    "silu": lambda x, scale: nn.silu(x * scale + scale),
    "exact gelu": lambda x, scale: nn.gelu(x * scale + scale, approximate=False),
    "other constant": lambda x, s: (z := x * s + s) * (0.5 * (1.0 + jnp.tanh(0.7978845834732056 * (z + 0.5 * z**3)))),
    "subtracted from": lambda x, scale: (scale - x) * scale,
    "scaled by row": lambda x, scale: x * scale.reshape(1, 1, 16, 1) + scale,
    "no mean": lambda x, scale: jnp.square(x).sum((0, 1, 2)) / 7 + x.mean((0, 1, 2)) * scale,
    "no average": lambda x, s: jax.lax.reduce_window(x * s, 0.0, jax.lax.add, (1, 2, 2, 1), (1, 2, 2, 1)) / 3,
    "oblong pooling": lambda x, scale: nn.max_pool(x * scale, (2, 1), (2, 1)),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alikes_keep_their_meaning(assert_agrees, name):
    assert_agrees(accelerate(LOOK_ALIKES[name]), LOOK_ALIKES[name], [(2, 2, 16, 16), (1, 1, 1, 16)], 3e-5)


def test_side_effects_and_plain_results_pass_through():
    seen = []

    def function(x, *, offset):
        jax.debug.callback(seen.append, x.sum())
        return {"same": x, "constant": 2.0, "counts": jnp.arange(3) + offset, "nothing": None}

    result = accelerate(function)(jnp.ones(3), offset=1)
    jax.effects_barrier()
    assert seen == [3]
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(result)) == {
        "same": [1, 1, 1],
        "constant": 2,
        "counts": [1, 2, 3],
        "nothing": None,
    }


def test_without_our_kernels_there_are_second_derivatives(monkeypatch):
    monkeypatch.setenv("FER_JAX_KERNELS", "xla")

    def curvature(wrap):
        gradient = jax.grad(lambda x: jnp.sum(wrap(lambda x: Net(False).apply(VARIABLES, x))(x) ** 2))
        return jax.jit(lambda x: jax.jvp(gradient, (x,), (x,)))(X)

    assert_close(curvature(accelerate), curvature(plain))
