"""The process-wide set-up: CPU devices, the compilation cache, XLA's flags and the allocator."""

import contextlib
import ctypes
import functools
import mmap
import os
import platform
from importlib.util import find_spec
from typing import Any

from fer_jax.runtime import compiling, selfcheck
from fer_jax.runtime.files import cache_dir

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_HUGE_HEAP = 7 * 2**28  # bytes; under the trim threshold


@functools.cache
def setup() -> None:
    """Tunes this process for training. Call it before any other use of JAX; your own JAX settings win.

    It turns on JAX's compilation cache and makes a CPU device for each core. Without an accelerator it has
    the allocator keep freed memory and lets cores wait longer for each other. For a GPU it leaves products to cuBLAS.
    """
    if not _has_plugins() and not os.environ.get("FER_JAX_KERNELS"):
        selfcheck.begin()
    with compiling.no_garbage_collection():
        import jax

        from fer_jax.runtime import devices

    if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # JAX has started already, and keeps its devices
            jax.config.update("jax_num_cpu_devices", devices.cpu_devices(devices.cores()))
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if _has_plugins() and jax.config.values["jax_platforms"] != "cpu":
        _default_flag("xla_gpu_enable_triton_gemm", "false")  # or XLA tries Triton on Muon's products for minutes
        return
    # In a large network's step one core can wait long for another, and XLA would end the process after a minute.
    _default_flag("xla_cpu_collective_call_warn_stuck_timeout_seconds", "600")
    if platform.libc_ver()[0] == "glibc":  # not with a GPU: its compiler's many threads queue up for one heap
        _keep_memory(ctypes.CDLL(None))


def _default_flag(name: str, value: str) -> None:
    if name not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} --{name}={value}".strip()


def _has_plugins() -> bool:
    """Whether there may be an accelerator. Asking JAX would start it, and it could then join no other hosts."""
    return any(map(find_spec, ("jax_plugins", "libtpu")))


def _keep_memory(libc: Any) -> None:
    """Has steps reuse one heap of huge pages. Otherwise each pays page faults for its buffers anew."""
    libc.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena maps anything over 64 MB afresh
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    # Address space only: a page costs memory once it is used.
    libc.malloc.restype, length = ctypes.c_void_p, ctypes.c_size_t(_HUGE_HEAP)
    if start := libc.malloc(length):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), length, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
