"""A few lines of vector language over llvmlite, Numba's code generator.

A kernel is a Python function that runs once for each shape. Plain Python in it is unrolled; `Code.range`,
`Value` and `Pointer` become machine code. Memory is counted in words of four bytes: one float32, a pair
of bfloat16, or four int8. `Pointer.to` gives one that counts bfloat16 instead, and converts what it loads and stores.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import binding, ir

LINE = 16  # words in a cache line
AHEAD = 4096  # words
FLOAT, INDEX, INT32, POINTER = ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.PointerType()
INT16 = ir.IntType(16)
BYTES = {"float32": 4, "bfloat16": 2, "uint16": 2, "uint8": 1}


@dataclass(frozen=True)
class Processor:
    """What the kernels need to know of a CPU."""

    lanes: int  # words in a vector register
    registers: int
    bfloat16: bool  # whether it multiplies pairs of bfloat16 in one instruction
    int8: bool = False  # and fours of int8


@functools.cache
def processor() -> Processor:
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return Processor(lanes=16, registers=32, bfloat16=features["avx512bf16"], int8=features["avx512vnni"])
    if features.get("avx2"):
        return Processor(lanes=8, registers=16, bfloat16=False)
    return Processor(lanes=4, registers=32, bfloat16=False)  # Arm's NEON


class _BFloat(ir.Type):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def _to_string(self) -> str:
        return "bfloat"


@functools.cache
def _constant(kind: ir.Type, numbers: float | tuple[float, ...]) -> ir.Constant:
    """Shared, since llvmlite is slow to spell one out, and remembers the text."""
    return ir.Constant(kind, numbers)


@dataclass(frozen=True, eq=False)
class Value:
    """An index, a condition or a vector of float32, known only when the kernel runs."""

    code: "Code"
    raw: Any

    def _apply(self, on_indices: str, on_vectors: str, other: "Value | float") -> "Value":
        right = other.raw if isinstance(other, Value) else _constant(self.raw.type, other)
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
        right = other.raw if isinstance(other, Value) else _constant(self.raw.type, other)
        return Value(self.code, self.code.ir.fcmp_ordered(">", self.raw, right))

    def within(self, length: int) -> "Value":
        """Whether this index is in `range(length)`. Compared without sign, a negative one is huge."""
        return Value(self.code, self.code.ir.icmp_unsigned("<", self.raw, INDEX(length)))


@dataclass(frozen=True, eq=False)
class Pointer:
    code: "Code"
    raw: Any
    dtype: str = "float32"

    def __add__(self, count: Value | int) -> "Pointer":
        if isinstance(count, int) and count == 0:
            return self
        offset = count.raw if isinstance(count, Value) else _constant(INDEX, count)
        element = ir.IntType(8 * BYTES[self.dtype])
        return Pointer(self.code, self.code.ir.gep(self.raw, [offset], source_etype=element), self.dtype)

    def to(self, dtype: str) -> "Pointer":
        """The same address, as that of an array of another type."""
        return replace(self, dtype=dtype)

    def load(self, words: int | None = None) -> Value:
        """One vector. Given fewer words than lanes, it reads only those, and the other lanes are zero."""
        lanes = self.code.cpu.lanes
        if self.dtype == "bfloat16":
            return self.code.widen(self.halves())
        words = min(words or lanes, lanes)
        part = self.code.ir.load(self.raw, align=4, typ=ir.VectorType(FLOAT, words))
        if words < lanes:
            part = self.code.shuffle(part, _constant(part.type, 0.0), [min(i, words) for i in range(lanes)])
        return Value(self.code, part)

    def halves(self) -> Value:
        """As many bfloat16 as there are lanes, as they are."""
        return Value(self.code, self.code.ir.load(self.raw, align=2, typ=ir.VectorType(INT16, self.code.cpu.lanes)))

    def load_mask(self) -> Value:
        """A condition for each lane, from the bits of a uint16."""
        builder, lanes = self.code.ir, self.code.cpu.lanes
        bits = builder.trunc(builder.load(self.raw, align=2, typ=INT16), ir.IntType(lanes))
        return Value(self.code, builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes)))

    def store_mask(self, mask: Value) -> None:
        builder = self.code.ir
        builder.store(builder.zext(builder.bitcast(mask.raw, ir.IntType(self.code.cpu.lanes)), INT16), self.raw, 2)

    def push(self, value: Value) -> None:
        """Shifts `value` into a vector of words, as bfloat16. Two pushes leave pairs, the first in the low half."""
        code, lanes = self.code, self.code.cpu.lanes
        rounded = code.ir.add(code.ir.bitcast(value.raw, code.integers), _constant(code.integers, 0x8000))
        sides = [code.ir.bitcast(each, ir.VectorType(INT16, 2 * lanes)) for each in (self.load().raw, rounded)]
        self.store(
            Value(code, code.shuffle(sides[0], sides[1], [(i | 1) + i % 2 * 2 * lanes for i in range(2 * lanes)]))
        )

    def store_first(self, value: Value, words: int = 1) -> None:
        """Only the first lanes of a vector."""
        self.store(Value(self.code, self.code.shuffle(value.raw, value.raw, list(range(words)))))

    def stream(self) -> Value:
        """One vector of an array that is read from start to end, asking early for what comes later."""
        (self + AHEAD).prefetch()
        return self.load()

    def broadcast(self) -> Value:
        """One word in every lane."""
        word = self.code.ir.load(self.raw, align=4, typ=ir.VectorType(FLOAT, 1))
        return Value(self.code, self.code.shuffle(word, word, [0] * self.code.cpu.lanes))

    def store(self, value: Value) -> None:
        value = self.code.narrow(value) if self.dtype == "bfloat16" else value
        self.code.ir.store(value.raw, self.raw, align=BYTES[self.dtype])

    def prefetch(self) -> None:
        """Into the second-level cache. Any address is safe."""
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.raw, INT32(0), INT32(2), INT32(1))


class Code:
    """The body of one kernel, being written."""

    def __init__(self, builder: ir.IRBuilder, cpu: Processor, scratch: Any) -> None:
        self.ir, self.cpu = builder, cpu
        builder.function.attributes.alignstack = 64  # or a vector that leaves the registers straddles two cache lines
        self.vector, self.integers = ir.VectorType(FLOAT, cpu.lanes), ir.VectorType(INT32, cpu.lanes)
        self.scratch_words = 0
        self.strength_reduction = True  # whether LLVM looks for cheaper ways to step through addresses in loops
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

    def index(self, number: int) -> Value:
        return Value(self, INDEX(number))

    def constant(self, number: float | list[float]) -> Value:
        """One number in every lane, or one for each."""
        return Value(self, _constant(self.vector, tuple(number) if isinstance(number, list) else number))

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
        return replace(yes, raw=self.ir.select(condition.raw, yes.raw, no.raw))

    def in_every_lane(self, condition: Value) -> Value:
        """A condition on indices as a mask, with which `where` needs no branch."""
        bits = self.ir.sext(condition.raw, ir.IntType(self.cpu.lanes))
        return Value(self, self.ir.bitcast(bits, ir.VectorType(ir.IntType(1), self.cpu.lanes)))

    def maximum(self, value: Value, floor: Value) -> Value:
        """The larger in each lane. A NaN in `value` stays, so that a diverged run is noticed."""
        return self.where(floor > value, floor, value)

    def absolute(self, x: Value) -> Value:
        return Value(self, self.call(f"llvm.fabs.v{self.cpu.lanes}f32", self.vector, x.raw))

    def sqrt(self, x: Value) -> Value:
        return Value(self, self.call(f"llvm.sqrt.v{self.cpu.lanes}f32", self.vector, x.raw))

    def exp2(self, power: Value) -> Value:
        """`2 ** power` to about 1e-7, for powers under 127."""
        power = self.maximum(power, self.constant(-126.0))
        shifted = power + (1.5 * 2**23 + 127)  # leaves the rounded power, with a float's bias, in the low bits
        rest = power - (shifted - (1.5 * 2**23 + 127))
        series = self.polynomial(rest, [math.log(2) ** order / math.factorial(order) for order in range(7)])
        whole = self.ir.shl(self.ir.bitcast(shifted.raw, self.integers), _constant(self.integers, 23))
        return series * Value(self, self.ir.bitcast(whole, self.vector))

    def sigmoid(self, x: Value) -> Value:
        """`1 / (1 + exp(-x))`, to about 1e-7."""
        return self.constant(1.0) / (self.exp2(self.maximum(x, self.constant(-80.0)) * -math.log2(math.e)) + 1.0)

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """The constant term comes first."""
        total = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * x + coefficient
        return total

    def nearest_index(self, x: Value, first: int, count: int) -> Value:
        """For `look_up`: which of the `count` whole numbers from `first` on is nearest."""
        low, high = self.constant(2.0**23), self.constant(2.0**23 + count - 1)  # the lowest bits then count from zero
        index = self.maximum(x + (2.0**23 - first), low)
        return Value(self, self.ir.bitcast(self.where(index > high, high, index).raw, self.integers))

    def look_up(self, table: list[float], index: Value) -> Value:
        """In each lane, one of 32 numbers. For AVX-512 alone."""
        low, high = self.constant(table[:16]).raw, self.constant(table[16:]).raw
        return Value(self, self.call("llvm.x86.avx512.vpermi2var.ps.512", self.vector, low, index.raw, high))

    def swap(self, x: Value, distance: int) -> Value:
        """Exchanges the lanes whose numbers differ by just this power of two."""
        return Value(self, self.shuffle(x.raw, x.raw, [lane ^ distance for lane in range(self.cpu.lanes)]))

    def reduce(self, x: Value, combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
        """The sum of the lanes, or another combination of them, in every lane."""
        for bit in range(self.cpu.lanes.bit_length() - 1):
            x = combine(x, self.swap(x, 1 << bit))
        return x

    def narrow(self, value: Value) -> Value:
        """Rounds to bfloat16: half a vector, whose words pair neighbouring lanes."""
        halves = ir.VectorType(_BFloat(), 16)
        return Value(self, self.call("llvm.x86.avx512bf16.cvtneps2bf16.512", halves, value.raw))

    def widen(self, halves: Value) -> Value:
        words = self.ir.shl(self.ir.zext(halves.raw, self.integers), _constant(self.integers, 16))
        return Value(self, self.ir.bitcast(words, self.vector))

    def interleave(self, low: Value, high: Value) -> Value:
        """One vector, whose words pair the same lane of two `Pointer.halves`."""
        lanes = self.cpu.lanes
        return Value(self, self.shuffle(low.raw, high.raw, [i // 2 + i % 2 * lanes for i in range(2 * lanes)]))

    def narrow_two(self, first: Value, second: Value) -> Value:
        """Rounds to bfloat16: one vector, with a half for each, whose words pair neighbouring lanes."""
        halves = ir.VectorType(_BFloat(), 32)
        both = self.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", halves, second.raw, first.raw)
        return Value(self, self.ir.bitcast(both, self.vector))

    def pair(self, low: Value, high: Value) -> Value:
        """Rounds to bfloat16: one vector, whose words pair the same lane of two."""
        both = self.ir.bitcast(self.narrow_two(low, high).raw, ir.VectorType(ir.IntType(16), 32))
        return Value(self, self.shuffle(both, both, [i // 2 + i % 2 * 16 for i in range(32)]))

    def add_pair_products(self, total: Value, left: Value, right: Value) -> Value:
        """In each lane, `total` plus the dot product of two pairs of bfloat16."""
        pairs = [self.ir.bitcast(side.raw, ir.VectorType(_BFloat(), 32)) for side in (left, right)]
        return Value(self, self.call("llvm.x86.avx512bf16.dpbf16ps.512", self.vector, total.raw, *pairs))

    def to_bytes(self, value: Value) -> Value:
        """Rounds to whole numbers and keeps their lowest bytes: a quarter of a vector, in the order of the lanes."""
        return Value(self, self.ir.trunc(self._rounded(value), ir.VectorType(ir.IntType(8), self.cpu.lanes)))

    def four(self, values: Sequence[Value]) -> Value:
        """Rounds to int8: one vector, whose words hold the same lane of four."""
        words = _constant(self.integers, 0)
        for place, value in enumerate(values):
            byte = self.ir.and_(self._rounded(value), _constant(self.integers, 255))
            words = self.ir.or_(words, self.ir.shl(byte, _constant(self.integers, 8 * place)))
        return Value(self, self.ir.bitcast(words, self.vector))

    def add_byte_products(self, total: Value, unsigned: Value, signed: Value) -> Value:
        """In each lane, the int32 `total` plus the dot product of four uint8 and four int8."""
        words = [self.ir.bitcast(side.raw, self.integers) for side in (total, unsigned, signed)]
        total_words = self.call("llvm.x86.avx512.vpdpbusd.512", self.integers, *words)
        return Value(self, self.ir.bitcast(total_words, self.vector))

    def integer_difference(self, left: Value, right: Value) -> Value:
        """Subtracts two vectors of int32, and converts the result to float32."""
        words = [self.ir.bitcast(side.raw, self.integers) for side in (left, right)]
        return Value(self, self.ir.sitofp(self.ir.sub(*words), self.vector))

    def _rounded(self, value: Value) -> Any:
        """Words whose low bits are the nearest whole number, with ties to even: a float this large has no others."""
        return self.ir.bitcast((value + 1.5 * 2**23).raw, self.integers)

    def transpose(self, rows: list[Value]) -> list[Value]:
        """A square of vectors. Interleaving its halves once for each bit of the lane count transposes it."""
        lanes, half = self.cpu.lanes, self.cpu.lanes // 2
        orders = [[start + i // 2 + i % 2 * lanes for i in range(lanes)] for start in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [Value(self, self.shuffle(a.raw, b.raw, order)) for a, b in pairs for order in orders]
        return rows

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.ir.shuffle_vector(first, second, _constant(ir.VectorType(INT32, len(lanes)), tuple(lanes)))

    def call(self, intrinsic: str, returns: ir.Type, *arguments: Any) -> Any:
        module = self.ir.module
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.ir.call(module.globals.get(intrinsic) or ir.Function(module, signature, intrinsic), arguments)


def total(values: Sequence[Value]) -> Value:
    """A sum by halves, so that few additions wait for each other."""
    half = len(values) // 2
    return total(values[:half]) + total(values[half:]) if half else values[0]


def round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


def spread(words: int) -> int:
    """A stride of an odd number of cache lines, so that its steps do not compete for one cache set."""
    return (math.ceil(words / LINE) | 1) * LINE
