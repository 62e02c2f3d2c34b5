import functools
import sys

import jax
import jax.numpy as jnp
import pytest

from fer_jax import InputError, kernels
from fer_jax.kernels import compare, norm
from fer_jax.runtime import selfcheck


@pytest.fixture
def unchecked(tmp_path, monkeypatch):
    """A new machine. Calling the result starts a new process on it."""
    monkeypatch.setenv("FER_JAX_CACHE", str(tmp_path))

    def start(program):
        monkeypatch.setattr(selfcheck, "COMMAND", [sys.executable, "-c", program])
        for name in "begin", "passes":
            monkeypatch.setattr(selfcheck, name, functools.cache(getattr(selfcheck, name).__wrapped__))

    return start


def test_the_kernels_pass_here():
    assert kernels.tuned()


def test_a_wrong_kernel_is_noticed(monkeypatch):
    assert compare.disagreements() == []
    monkeypatch.setattr(norm, "scale_and_activate", lambda x, scale, shift, activation: x * scale + shift)
    assert compare.disagreements() == ["normalisation"]


@pytest.mark.parametrize(
    ("program", "reason"),
    [("import os; os.abort()", "ended with status"), ("raise RuntimeError('no target')", "no target")],
)
def test_after_a_crash_xla_takes_over_with_one_note(unchecked, caplog, program, reason):
    unchecked(program)
    pool = kernels.accelerate(lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1)))
    assert "ffi_call" not in str(jax.make_jaxpr(pool)(jnp.ones((1, 2, 2, 16))))
    assert kernels.best_precision() == "float32"
    (note,) = caplog.messages
    assert reason in note

    unchecked("pass")
    assert not kernels.tuned()


def test_a_pass_is_remembered_until_the_version_changes(unchecked, monkeypatch):
    unchecked("pass")
    assert kernels.tuned()
    unchecked("raise SystemExit(1)")
    assert kernels.tuned()
    monkeypatch.setattr(selfcheck, "toolchain", lambda: "newer")
    unchecked("raise SystemExit(1)")
    assert not kernels.tuned()


def test_a_check_that_was_killed_is_repeated(unchecked):
    unchecked("import signal; signal.raise_signal(signal.SIGTERM)")
    assert not kernels.tuned()
    unchecked("pass")
    assert kernels.tuned()


def test_other_values_of_the_switch_are_refused(monkeypatch):
    monkeypatch.setenv("FER_JAX_KERNELS", "off")
    with pytest.raises(InputError, match="FER_JAX_KERNELS must be xla"):
        kernels.accelerate(jnp.sin, "bfloat16")(1.0)
