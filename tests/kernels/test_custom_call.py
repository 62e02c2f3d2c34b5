from unittest import mock

import numpy as np
import pytest

from fer_jax.kernels import custom_call
from fer_jax.kernels.fence import copy


@pytest.mark.parametrize(("words", "damaged"), [(1008, False), (1056, True)])
def test_a_later_start_reuses_the_machine_code_unless_it_is_damaged(tmp_path, monkeypatch, words, damaged):
    monkeypatch.setenv("FER_JAX_CACHE", str(tmp_path))
    with mock.patch("jax.ffi.register_ffi_target"):  # as an earlier process, which leaves only the file
        custom_call._compile.__wrapped__(copy, words, 1, 1, custom_call.processor())[2].result()
    (file,) = tmp_path.glob("kernels/*/copy_*")
    file.write_bytes(file.read_bytes()[: -9 if damaged else None])

    values = np.arange(words, dtype=np.float32)
    with mock.patch.object(custom_call, "_generate", wraps=custom_call._generate) as generate:
        np.testing.assert_array_equal(custom_call.call(copy, words, [values], [values.shape])[0], values)
    assert generate.called == damaged
