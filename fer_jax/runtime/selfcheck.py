"""Whether our kernels work here, found out once for each machine and version.

We copy XLA's call layout by hand, so a kernel could crash the process. The comparison therefore runs in another.
This file does without JAX, so that the other process can be at work while this one imports it.
"""

import contextlib
import functools
import logging
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jaxlib
import llvmlite
from llvmlite import binding

from fer_jax.runtime import files

log = logging.getLogger(__name__)

COMMAND = [sys.executable, "-P", "-c", "import gc; gc.disable(); from fer_jax.kernels.compare import main; main()"]
PASSED = "passed"
_SECONDS = 300
_STOPPED = (-2, -9, -15)  # from outside, by SIGINT, SIGKILL or SIGTERM: that says nothing of the kernels


@functools.cache
def toolchain() -> str:
    """Changes with anything that generated code depends on, besides its kernel and shapes."""
    sources = [file.read_bytes() for file in sorted((Path(__file__).parents[1] / "kernels").glob("*.py"))]
    host = binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    return files.digest(sources, llvmlite.__version__, host)


@functools.cache
def begin() -> Future[str]:
    """Starts the check, so that other work can go on until `passes` is asked."""
    return ThreadPoolExecutor(1).submit(_verdict, toolchain())


@functools.cache
def passes() -> bool:
    try:
        verdict = begin().result()
    except (OSError, RuntimeError, subprocess.SubprocessError) as error:
        verdict = str(error)
    if verdict != PASSED:
        log.warning(
            "The fast CPU kernels failed their check on this machine, so XLA's slower operations are used: %s. "
            "FER_JAX_KERNELS=xla hides this note.",
            verdict,
        )
    return verdict == PASSED


def _verdict(version: str) -> str:
    """`PASSED`, or what went wrong."""
    path = files.cache_dir("kernels") / version / f"check-{jaxlib.__version__}"
    with contextlib.suppress(OSError):
        if stored := path.read_text(encoding="utf-8", errors="replace"):
            return stored if stored == PASSED else f"{stored} (delete {path} to check again)"

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        COMMAND,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS,
    )
    last_words = done.stderr.strip().splitlines()[-1:] if done.returncode > 0 else []
    verdict = ": ".join([f"it ended with status {done.returncode}", *last_words]) if done.returncode else PASSED
    if done.returncode not in _STOPPED:
        with contextlib.suppress(OSError):  # the next start then checks again
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path, durable=False) as draft:
                draft.write_text(verdict, encoding="utf-8")
    return verdict
