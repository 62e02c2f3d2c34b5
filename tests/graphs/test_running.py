from unittest import mock

import pytest

from fer_jax.graphs import running


@pytest.mark.parametrize(("allowed", "threads"), [(3, 3), (8, 0)])  # 0 leaves it to ONNX Runtime
def test_a_session_keeps_to_the_cpus_that_the_process_may_use(allowed, threads):
    with (
        mock.patch("os.cpu_count", return_value=8),
        mock.patch("os.sched_getaffinity", return_value=set(range(allowed)), create=True),
        mock.patch("onnxruntime.InferenceSession") as opened,
    ):
        running.Session(b"")
    assert opened.call_args.args[1].intra_op_num_threads == threads
