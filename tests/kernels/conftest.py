import jax
import numpy as np
import pytest

from fer_jax.kernels import custom_call, vector
from tests.kernels import emulation

HOST = vector.processor()
PROCESSORS = {
    "avx512": HOST if HOST.bfloat16 else emulation.PROCESSOR,
    "avx2": vector.Processor(lanes=8, registers=16, bfloat16=False),
    "neon": vector.Processor(lanes=4, registers=32, bfloat16=False),
}


def generate_for(name, monkeypatch):
    for module in vector, custom_call:
        monkeypatch.setattr(module, "processor", lambda: PROCESSORS[name])
    if PROCESSORS[name] is emulation.PROCESSOR:
        monkeypatch.setattr(vector.Code, "call", emulation.call)


@pytest.fixture(params=PROCESSORS)
def processor(request, monkeypatch):
    """Generates kernels with another CPU's vector width, for this one to run."""
    generate_for(request.param, monkeypatch)


@pytest.fixture
def bfloat16(monkeypatch):
    """Generates the kernels of a CPU with AVX-512 BF16, whether this one has it or not."""
    generate_for("avx512", monkeypatch)


@pytest.fixture(scope="session")
def assert_agrees():
    """Compares two functions' values and gradients on random arrays, by relative norm."""

    def compare(ours, reference, shapes, tolerance=1e-5):
        rng = np.random.default_rng(0)
        arguments = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
        error = rng.normal(size=jax.eval_shape(reference, *arguments).shape).astype(np.float32)

        def both_ways(function):
            def run(error, *arguments):
                value, backward = jax.vjp(function, *arguments)
                return value, *backward(error)

            return jax.device_get(jax.jit(run)(error, *arguments))

        for got, wanted in zip(both_ways(ours), both_ways(reference), strict=True):
            assert got.shape == wanted.shape
            assert np.linalg.norm(got - wanted) <= tolerance * np.linalg.norm(wanted)

    return compare
