"""A few lines of vector language over llvmlite, Numba's code generator.

A kernel is a Python function that runs once for each shape. Plain Python in it is unrolled; `Code.range`,
`Value` and `Pointer` become machine code. Memory is counted in words of four bytes: one float32, or a pair
of bfloat16.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

LINE = 16  # words in a cache line
AHEAD = 4096  # words
FLOAT, INDEX, INT32, POINTER = ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.PointerType()


@dataclass(frozen=True)
class Processor:
    """What the kernels need to know of a CPU."""

    lanes: int  # words in a vector register
    registers: int
    bfloat16: bool  # whether it multiplies pairs of bfloat16 in one instruction


@functools.cache
def processor() -> Processor:
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return Processor(lanes=16, registers=32, bfloat16=features["avx512bf16"])
    if features.get("avx2"):
        return Processor(lanes=8, registers=16, bfloat16=False)
    return Processor(lanes=4, registers=32, bfloat16=False)  # Arm's NEON


class _BFloat(ir.Type):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def _to_string(self) -> str:
        return "bfloat"


@dataclass(frozen=True, eq=False)
class Value:
    """An index, a condition or a vector of float32, known only when the kernel runs."""

    code: "Code"
    raw: Any

    def _apply(self, on_indices: str, on_vectors: str, other: "Value | float") -> "Value":
        right = other.raw if isinstance(other, Value) else ir.Constant(self.raw.type, other)
        if isinstance(self.raw.type, ir.VectorType):  # "contract" lets a product and a sum fuse
            return Value(self.code, getattr(self.code.ir, on_vectors)(self.raw, right, flags=["contract"]))
        return Value(self.code, getattr(self.code.ir, on_indices)(self.raw, right))

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", "fadd", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", "fsub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", "fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._apply("", "fdiv", other)

    def __floordiv__(self, other: int) -> "Value":
        return self._apply("udiv", "", other)

    def __mod__(self, other: int) -> "Value":
        return self._apply("urem", "", other)

    def __and__(self, other: "Value") -> "Value":
        return self._apply("and_", "", other)

    def __gt__(self, other: "Value | float") -> "Value":
        right = other.raw if isinstance(other, Value) else ir.Constant(self.raw.type, other)
        return Value(self.code, self.code.ir.fcmp_ordered(">", self.raw, right))

    def within(self, length: int) -> "Value":
        """Whether this index is in `range(length)`. Compared without sign, a negative one is huge."""
        return Value(self.code, self.code.ir.icmp_unsigned("<", self.raw, INDEX(length)))


@dataclass(frozen=True, eq=False)
class Pointer:
    code: "Code"
    raw: Any

    def __add__(self, words: Value | int) -> "Pointer":
        offset = words.raw if isinstance(words, Value) else INDEX(words)
        return Pointer(self.code, self.code.ir.gep(self.raw, [offset], source_etype=FLOAT))

    def load(self, words: int | None = None) -> Value:
        """One vector. Given fewer words than lanes, it reads only those, and the other lanes are zero."""
        lanes = self.code.cpu.lanes
        words = min(words or lanes, lanes)
        part = self.code.ir.load(self.raw, align=4, typ=ir.VectorType(FLOAT, words))
        if words < lanes:
            part = self.code.shuffle(part, ir.Constant(part.type, 0.0), [min(i, words) for i in range(lanes)])
        return Value(self.code, part)

    def stream(self) -> Value:
        """One vector of an array that is read from start to end, asking early for what comes later."""
        (self + AHEAD).prefetch()
        return self.load()

    def broadcast(self) -> Value:
        """One word in every lane."""
        word = self.code.ir.load(self.raw, align=4, typ=ir.VectorType(FLOAT, 1))
        return Value(self.code, self.code.shuffle(word, word, [0] * self.code.cpu.lanes))

    def store(self, value: Value) -> None:
        self.code.ir.store(value.raw, self.raw, align=4)

    def prefetch(self) -> None:
        """Into the second-level cache. Any address is safe."""
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.raw, INT32(0), INT32(2), INT32(1))


class Code:
    """The body of one kernel, being written."""

    def __init__(self, builder: ir.IRBuilder, cpu: Processor, scratch: Any) -> None:
        self.ir, self.cpu = builder, cpu
        self.vector = ir.VectorType(FLOAT, cpu.lanes)
        self.scratch_words = 0
        self._scratch = Pointer(self, scratch)

    def scratch(self, words: int) -> Pointer:
        """Uninitialised working memory that starts on a cache line."""
        start = self.scratch_words
        self.scratch_words += math.ceil(words / LINE) * LINE
        return self._scratch + start

    def zeros(self, words: int) -> Pointer:
        memory = self.scratch(words)
        for word in self.range(words, self.cpu.lanes):
            (memory + word).store(self.constant(0.0))
        return memory

    def constant(self, number: float) -> Value:
        return Value(self, ir.Constant(self.vector, number))

    def variable(self, initial: Value) -> Pointer:
        """A vector that a loop can change. It ends up in a register."""
        with self.ir.goto_entry_block():
            slot = self.ir.bitcast(self.ir.alloca(self.vector), POINTER)
        Pointer(self, slot).store(initial)
        return Pointer(self, slot)

    def range(self, stop: int, step: int = 1) -> Iterator[Value]:
        """A loop from zero in the machine code: the Python body runs once, to write it."""
        if stop <= 0:
            return
        before, body = self.ir.block, self.ir.append_basic_block()
        self.ir.branch(body)
        self.ir.position_at_end(body)
        index = self.ir.phi(INDEX)
        index.add_incoming(INDEX(0), before)
        yield Value(self, index)
        following, after = self.ir.add(index, INDEX(step)), self.ir.append_basic_block()
        index.add_incoming(following, self.ir.block)
        self.ir.cbranch(self.ir.icmp_signed("<", following, INDEX(stop)), body, after)
        self.ir.position_at_end(after)

    def where(self, condition: Value, yes: Any, no: Any) -> Any:
        """Chooses between two values, or two pointers."""
        return type(yes)(self, self.ir.select(condition.raw, yes.raw, no.raw))

    def maximum(self, value: Value, floor: Value) -> Value:
        """The larger in each lane. A NaN in `value` stays, so that a diverged run is noticed."""
        return self.where(floor > value, floor, value)

    def sigmoid(self, x: Value) -> Value:
        """`1 / (1 + exp(-x))`, to about 1e-7."""
        power = self.maximum(self.maximum(x, self.constant(-80.0)) * -math.log2(math.e), self.constant(-126.0))
        shifted = power + (1.5 * 2**23 + 127)  # leaves the rounded power, with a float's bias, in the low bits
        rest = (power - (shifted - (1.5 * 2**23 + 127))) * math.log(2)
        series = self.constant(1 / math.factorial(6))
        for order in reversed(range(6)):
            series = series * rest + 1 / math.factorial(order)
        words = ir.VectorType(INT32, self.cpu.lanes)
        whole = self.ir.shl(self.ir.bitcast(shifted.raw, words), ir.Constant(words, 23))
        return self.constant(1.0) / (series * Value(self, self.ir.bitcast(whole, self.vector)) + 1.0)

    def narrow(self, value: Value) -> Value:
        """Rounds to bfloat16: half a vector, whose words pair neighbouring lanes."""
        halves = ir.VectorType(_BFloat(), 16)
        return Value(self, self.call("llvm.x86.avx512bf16.cvtneps2bf16.512", halves, value.raw))

    def pair(self, low: Value, high: Value) -> Value:
        """Rounds to bfloat16: one vector, whose words pair the same lane of two."""
        halves = ir.VectorType(_BFloat(), 32)
        both = self.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", halves, high.raw, low.raw)
        return Value(self, self.shuffle(both, both, [i // 2 + i % 2 * 16 for i in range(32)]))

    def add_pair_products(self, total: Value, left: Value, right: Value) -> Value:
        """In each lane, `total` plus the dot product of two pairs of bfloat16."""
        pairs = [self.ir.bitcast(side.raw, ir.VectorType(_BFloat(), 32)) for side in (left, right)]
        return Value(self, self.call("llvm.x86.avx512bf16.dpbf16ps.512", self.vector, total.raw, *pairs))

    def transpose(self, rows: list[Value]) -> list[Value]:
        """A square of vectors. Interleaving its halves once for each bit of the lane count transposes it."""
        lanes, half = self.cpu.lanes, self.cpu.lanes // 2
        orders = [[start + i // 2 + i % 2 * lanes for i in range(lanes)] for start in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [Value(self, self.shuffle(a.raw, b.raw, order)) for a, b in pairs for order in orders]
        return rows

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.ir.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))

    def call(self, intrinsic: str, returns: ir.Type, *arguments: Any) -> Any:
        module = self.ir.module
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.ir.call(module.globals.get(intrinsic) or ir.Function(module, signature, intrinsic), arguments)
