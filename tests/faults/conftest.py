"""Small runs as real processes, for tests to signal and kill."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

LAUNCH = Path(__file__).parents[2] / "launch.py"
SMALL = {
    "data.path": "synthetic",
    "data.limit": 280,
    "data.size": 16,
    "model.widths": 16,
    "train.epochs": 60,
    "train.batch_size": 8,
    "train.precision": "float32",
}


class Launch:
    def __init__(self, folder, *options, config="gap_svm", devices=2, environment=(), **changes):
        settings = SMALL | {name.replace("__", "."): value for name, value in changes.items()}
        fields = [f"--config.{name}={value}" for name, value in settings.items() if value is not None]
        self.folder, self._log = folder, folder.with_name(f"{folder.name}-{time.monotonic_ns()}.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, LAUNCH, f"--config={config}", f"--workdir={folder}", *fields, *options],
                env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)} | dict(environment),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    def until(self, text):
        deadline = time.monotonic() + 300
        while text not in self.log:
            assert (self.process.poll() is None or text in self.log) and time.monotonic() < deadline, self.log
            time.sleep(0.005)
        return self

    def ends(self, code=0):
        assert self.process.wait(300) == code, self.log
        return self

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def predictions(self):
        return (self.folder / "predictions.csv").read_text()

    @property
    def probabilities(self):
        return np.array([line.split(",")[5:] for line in self.predictions.splitlines()[1:]], float)


@pytest.fixture(scope="session")
def launch():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    started = []
    yield lambda *arguments, **changes: started.append(Launch(*arguments, **changes)) or started[-1]
    for each in started:
        if each.process.returncode is None:
            each.kill()


@pytest.fixture(scope="session")
def undisturbed(launch, tmp_path_factory):
    return launch(tmp_path_factory.mktemp("undisturbed") / "run").ends()
