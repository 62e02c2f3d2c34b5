"""Adds dense-sparse-dense training to a plain Optax loop: one line changes."""

import jax
import jax.numpy as jnp
import optax

import fer_jax

x = jax.random.normal(jax.random.key(0), (256, 20))
y = x[:, :4].sum(1, keepdims=True)  # only 4 of the 20 inputs matter
params = {"kernel": jnp.zeros((20, 1)), "bias": jnp.zeros(1)}

tx = fer_jax.dsd(optax.sgd(0.02, 0.9), phases=[(100, 0.0), (50, 0.8), (50, 0.0)])  # (steps, sparsity)
opt_state = tx.init(params)


@jax.jit
def step(params, opt_state):
    loss, grads = jax.value_and_grad(lambda p: jnp.mean((x @ p["kernel"] + p["bias"] - y) ** 2))(params)
    updates, opt_state = tx.update(grads, opt_state, params)
    return optax.apply_updates(params, updates), opt_state, loss


for number in range(1, 201):
    params, opt_state, loss = step(params, opt_state)
    if number % 50 == 0:
        print(f"step {number}: loss {loss:.1e}, {jnp.sum(params['kernel'] == 0)} weights are zero")
