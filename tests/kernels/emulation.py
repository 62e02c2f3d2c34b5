"""The AVX-512 instructions that the bfloat16 kernels name, in plain LLVM that any CPU runs.

As a program, it is the `fer-jax` command with those kernels: `python -m tests.kernels.emulation train ...`.
"""

import sys

from llvmlite import ir

from fer_jax import cli
from fer_jax.kernels import custom_call, vector
from fer_jax.kernels.vector import INT16, INT32, Code, Processor

PROCESSOR = Processor(lanes=16, registers=32, bfloat16=True)
_native = Code.call


def call(code, intrinsic, returns, *arguments):
    """Takes the place of `Code.call`."""
    emulated = _INSTRUCTIONS.get(intrinsic)
    return emulated(code, *arguments) if emulated else _native(code, intrinsic, returns, *arguments)


def _round(code, x):
    """To the nearest bfloat16, with ties to even."""
    builder, bits = code.ir, code.ir.bitcast(x, code.integers)
    odd = builder.and_(builder.lshr(bits, code.integers(16)), code.integers(1))
    rounded = builder.add(builder.add(bits, odd), code.integers(0x7FFF))
    rounded = builder.select(builder.fcmp_unordered("uno", x, x), code.integers(0x7FC00000), rounded)
    return builder.trunc(builder.lshr(rounded, code.integers(16)), ir.VectorType(INT16, 16))


def _round_two(code, high, low):
    return code.shuffle(_round(code, low), _round(code, high), list(range(32)))


def _add_pair_products(code, total, *sides):
    builder, words = code.ir, [code.ir.bitcast(side, code.integers) for side in sides]
    for half, operand in (builder.and_, -(2**16)), (builder.shl, 16):
        factors = [builder.bitcast(half(each, code.integers(operand)), code.vector) for each in words]
        total = builder.fadd(total, builder.fmul(*factors))
    return total


def _look_up(code, low, index, high):
    table, found = code.shuffle(low, high, list(range(32))), code.vector(0.0)
    for lane in map(INT32, range(16)):
        place = code.ir.and_(code.ir.extract_element(index, lane), INT32(31))
        found = code.ir.insert_element(found, code.ir.extract_element(table, place), lane)
    return found


_INSTRUCTIONS = {
    "llvm.x86.avx512bf16.cvtneps2bf16.512": _round,
    "llvm.x86.avx512bf16.cvtne2ps2bf16.512": _round_two,
    "llvm.x86.avx512bf16.dpbf16ps.512": _add_pair_products,
    "llvm.x86.avx512.vpermi2var.ps.512": _look_up,
}

if __name__ == "__main__":
    vector.processor = custom_call.processor = lambda: PROCESSOR
    Code.call = call
    sys.exit(cli.main())
