"""Whether our own kernels are used."""

import os

import jax

from fer_jax.errors import InputError
from fer_jax.kernels import vector
from fer_jax.runtime import devices, selfcheck


def tuned() -> bool:
    """Whether our own CPU kernels apply. Tests and benchmarks replace `kernels.tuned` to reach a GPU's forms."""
    return not turned_off() and devices.on_cpu()


def turned_off() -> bool:
    """Whether only XLA's operations and gradients may be used: by the user's wish, or since our kernels fail here."""
    wanted = os.environ.get("FER_JAX_KERNELS", "")
    if wanted not in ("", "xla"):
        raise InputError(f"FER_JAX_KERNELS must be xla, or not set, but it is {wanted!r}")
    return bool(wanted) or (devices.on_cpu() and not selfcheck.passes())


def best_precision() -> str:
    """bfloat16 wherever the hardware multiplies in it, and else float32."""
    if devices.on_cpu():
        return "bfloat16" if tuned() and vector.processor().bfloat16 else "float32"
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    return "float32" if jax.default_backend() == "gpu" and capability.startswith(("5.", "6.", "7.")) else "bfloat16"
