"""The operations that networks spend their time in: XLA's on a GPU or TPU, and our own kernels on a CPU.

`accelerate` puts them into any function, so no module needs to know of them.
"""

from fer_jax.kernels.choice import best_precision, tuned
from fer_jax.kernels.rewrite import accelerate, exact_products

__all__ = ["accelerate", "best_precision", "exact_products", "tuned"]
