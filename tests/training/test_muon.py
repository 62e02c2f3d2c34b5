import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from fer_jax.runtime import devices
from fer_jax.training.muon import muon, orthogonalise


def on_two_devices(matrices):
    shared = jax.shard_map(
        lambda each: orthogonalise(each, devices.AXIS), mesh=devices.mesh(), in_specs=P(), out_specs=P()
    )
    return jax.jit(shared)(matrices)


@pytest.mark.parametrize("orthogonalise", [jax.jit(orthogonalise), on_two_devices])
def test_it_applies_the_polynomial_to_each_singular_value(orthogonalise):
    rng = np.random.default_rng(0)
    matrices = [np.float32(rng.normal(size=shape)) for shape in [(144, 48), (9, 16), (32, 32), (48, 60), (432, 48)]]
    for matrix, result in zip(matrices, orthogonalise(matrices), strict=True):
        left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
        for _ in range(3):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        np.testing.assert_allclose(result, left * values @ right, atol=1e-4)


@pytest.mark.parametrize("gradient", [0.0, 1.0])
def test_only_a_normalised_kernel_keeps_a_norm_of_one_an_output(gradient):
    kernel, tx = np.float32(np.random.default_rng(0).normal(size=(3, 3, 4, 16))), muon(0.1, 0.8, ["normalised"])
    params = {"normalised": kernel, "plain": kernel}
    updates, _ = tx.update(dict.fromkeys(params, gradient * np.sin(kernel)), tx.init(params), params)
    np.testing.assert_allclose(np.linalg.norm(kernel + updates["normalised"]), 4, rtol=1e-5)
    assert np.linalg.norm(updates["plain"]) <= gradient * 0.1 * 4 * 1.2  # the rate times a nearly orthogonal matrix
