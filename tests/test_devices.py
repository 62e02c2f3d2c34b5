import os
from unittest import mock

import numpy as np
import pytest

from fer_jax.runtime import devices, process

OFF, ON = "--xla_gpu_enable_triton_gemm=false", "--xla_gpu_enable_triton_gemm=true"
WAIT = "--xla_cpu_collective_call_warn_stuck_timeout_seconds=600"


@pytest.mark.parametrize(("accelerator", "before", "after"), [(False, "", WAIT), (True, "", OFF), (True, ON, ON)])
def test_the_set_up_suits_the_machine_and_yields_to_the_user(monkeypatch, accelerator, before, after):
    monkeypatch.setenv("XLA_FLAGS", before)
    monkeypatch.setattr(process, "_has_plugins", lambda: accelerator)
    monkeypatch.setattr(process.platform, "libc_ver", lambda: ("glibc", ""))
    with mock.patch.object(process, "_keep_memory") as keep_memory:
        process.setup.__wrapped__()
    assert (os.environ["XLA_FLAGS"], keep_memory.called) == (after, not accelerator)


@pytest.mark.parametrize("count", [0, 1, 5, 64, 77])
def test_a_batched_function_sees_every_image_once(count):
    images = np.arange(count * 2, dtype=np.float32).reshape(count, 2)
    np.testing.assert_array_equal(devices.batched(lambda scale, x: scale * x, 2**14)(3.0, images), 3 * images)


@pytest.mark.parametrize(("usable", "physical", "cores"), [(64, 32, 32), (48, 32, 32), (3, 32, 3), (8, None, 8)])
def test_a_quota_or_an_affinity_limits_the_cores(monkeypatch, usable, physical, cores):
    monkeypatch.setattr(devices.joblib, "cpu_count", lambda: usable)
    monkeypatch.setattr(devices.psutil, "cpu_count", lambda logical: physical)
    assert devices.cores() == cores
