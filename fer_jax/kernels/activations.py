"""The activations that kernels can apply to a result while it is still in a register."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from fer_jax.kernels.vector import Code, Value

FUNCTIONS: dict[str | None, Callable[[Array], Array]] = {
    None: lambda x: x,
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=True),
    "exact_gelu": functools.partial(jax.nn.gelu, approximate=False),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "silu": jax.nn.silu,
}

# The smooth ones are all `z * sigmoid(z * p(z²))`. These are the coefficients of p, from the constant term up.
_GATES = {
    "gelu": (math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715),  # as (1 + tanh u) / 2 = sigmoid 2u
    "exact_gelu": (1.59565838, 7.29314121e-2, -2.45939103e-4, -6.19076902e-5, 2.2818433e-6),  # a fit, within 4e-6
    "quick_gelu": (1.702,),
    "silu": (1.0,),
}
_PIECES, _FLAT = 32, 10.0  # of the rough forms, whose gate is 0 or 1 where the sigmoid's argument is past ±_FLAT


def value_and_slope(code: Code, activation: str | None, z: Value) -> tuple[Value, Value]:
    """An activation and its derivative, in vector code. Whichever is not used costs nothing."""
    zero, one = code.constant(0.0), code.constant(1.0)
    if activation is None:
        return z, one
    if activation == "relu":
        return code.maximum(z, zero), code.where(z > zero, one, zero)
    coefficients, square = _GATES[activation], z * z
    gate = code.sigmoid(z * code.polynomial(square, coefficients))
    square = code.where(square > 1e3, code.constant(1e3), square)  # the gate is flat there, but its floor is not zero
    inner_slope = code.polynomial(square, [(2 * order + 1) * c for order, c in enumerate(coefficients)])
    return z * gate, z * gate * (one - gate) * inner_slope + gate


def rough_value_and_slope(code: Code, activation: str | None, z: Value) -> tuple[Value, Value]:
    """The same to within 0.001, for results that are rounded to bfloat16. It takes a third of the time, on AVX-512."""
    if activation not in _GATES:
        return value_and_slope(code, activation, z)
    width, tables = _parabolas(activation)
    piece = code.nearest_index(z * (1 / width), -_PIECES // 2, _PIECES)
    (a, b, c), (d, e, f) = ([code.look_up(row, piece) for row in table] for table in tables)
    return z * ((c * z + b) * z + a), (f * z + e) * z + d


@functools.cache
def _parabolas(activation: str) -> tuple[float, list[list[list[float]]]]:
    """The pieces' width, and each one's coefficients for the gate and for the slope. The outer two are flat."""
    inner = np.polynomial.Polynomial([term for c in _GATES[activation] for term in (0, c)])
    roots = np.asarray((inner - _FLAT).roots(), complex)
    reach = min(root.real for root in roots if root.real > 0 and abs(root.imag) < 1e-9)
    width = reach / (_PIECES // 2 - 1.5)
    tables = np.zeros((2, 3, _PIECES))
    tables[:, 0, -1] = 1
    for piece in range(1, _PIECES - 1):
        z = width * (piece - _PIECES // 2 + np.cos(np.pi * np.array([1, 3, 5]) / 6) / 2)  # Chebyshev's nodes
        gate = 1 / (1 + np.exp(-inner(z)))
        for table, values in zip(tables, (gate, z * gate * (1 - gate) * inner.deriv()(z) + gate), strict=True):
            table[:, piece] = np.polynomial.polynomial.polyfit(z, values, 2)
    return float(width), tables.tolist()
