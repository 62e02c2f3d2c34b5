import os
from unittest import mock

import pytest

from fer_jax import devices

OFF, ON = "--xla_gpu_enable_triton_gemm=false", "--xla_gpu_enable_triton_gemm=true"


@pytest.mark.parametrize(("accelerator", "before", "after"), [(False, "", ""), (True, "", OFF), (True, ON, ON)])
def test_the_set_up_suits_the_machine_and_yields_to_the_user(monkeypatch, accelerator, before, after):
    monkeypatch.setenv("XLA_FLAGS", before)
    monkeypatch.setattr(devices, "_may_have_accelerator", lambda: accelerator)
    monkeypatch.setattr(devices.platform, "libc_ver", lambda: ("glibc", ""))
    with mock.patch.object(devices, "_keep_memory") as keep_memory:
        devices.setup.__wrapped__()
    assert (os.environ["XLA_FLAGS"], keep_memory.called) == (after, not accelerator)
