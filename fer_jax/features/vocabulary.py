"""Vocabularies of SIFT descriptors: k-means to learn the words, and an index to look them up.

Descriptors and words are bytes, so distances are exact integers, and an x86 CPU with AVX-512 VNNI works out
64 of their products in one instruction.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import joblib
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from fer_jax.features.sift import LENGTH

BATCH = 100_000  # descriptors a lookup: enough to fill each branch's tiles, few enough to stay in cache
MOST_BRANCHES = 2**16  # NumPy sorts 16-bit numbers in linear time
_ITERATIONS = 6
_BRANCHES_A_WORD = 3  # on faces, 2, 3 and 4 agree with exact lookup 71%, 80% and 85% of the time
_FEWEST_LISTED = 16
_TILE = 64  # descriptors compared with a word at once
_QUADS = LENGTH // 4  # the CPU multiplies bytes in groups of four


class Index:
    """Approximate nearest words in several vocabularies at once.

    A descriptor goes to the nearest of a few hundred branches, which the vocabularies share, and is compared
    with the words listed there. A word is listed under several branches, so a descriptor near a border still
    meets the words across it. Branches and vocabularies are uint8 arrays of shape (count, 128).
    """

    def __init__(self, branches: np.ndarray, vocabularies: Sequence[np.ndarray]) -> None:
        self.branches = branches
        self.vocabularies = list(vocabularies)
        self._lists = _Lists.of(vocabularies, [_listing(branches, words) for words in vocabularies])

    def lookup(self, descriptors: np.ndarray) -> np.ndarray:
        """The word of each descriptor (n, 128) in each vocabulary: (vocabularies, n)."""
        return self._lists.search(descriptors, nearest(descriptors, self.branches))


def nearest(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Exact lookup: each descriptor's nearest word, and the first of them in a tie."""
    one_list = _Lists.of([words], [np.ones((1, len(words)), bool)])
    return one_list.search(descriptors, np.zeros(len(descriptors), np.int32))[0]


def learn(descriptors: np.ndarray, sizes: Sequence[int], rng: np.random.RandomState) -> Index:
    """One vocabulary of each size, by Lloyd's k-means with the index itself assigning the descriptors.

    A vocabulary comes out smaller than asked when the descriptors repeat or are too few.
    """
    batches = [descriptors[start : start + BATCH] for start in range(0, len(descriptors), BATCH)]
    branches = _seeds(descriptors, math.isqrt(sum(sizes)), rng)
    for _ in range(_ITERATIONS):
        found = on_all_cores(lambda batch: nearest(batch, branches), batches)  # noqa: B023
        branches = _means(descriptors, np.concatenate(found), branches)

    index = Index(branches, [_seeds(descriptors, size, rng) for size in sizes])
    for _ in range(_ITERATIONS):
        assigned = np.concatenate(on_all_cores(index.lookup, batches), axis=1)
        pairs = zip(assigned, index.vocabularies, strict=True)
        index = Index(branches, on_all_cores(lambda pair: _means(descriptors, *pair), pairs))
    return index


def on_all_cores[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """`map` over threads, for functions that release the GIL."""
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(function, jobs))


def _seeds(descriptors: np.ndarray, size: int, rng: np.random.RandomState) -> np.ndarray:
    """Up to `size` distinct descriptors, drawn at random."""
    drawn = descriptors[rng.permutation(len(descriptors))[: 2 * size]]  # spares, to replace repeats
    _, first = np.unique(drawn.view(f"V{LENGTH}"), return_index=True)
    return drawn[np.sort(first)[:size]]


@numba.njit(cache=True, nogil=True)
def _means(descriptors: np.ndarray, assigned: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Moves each word to the rounded mean of its descriptors. A word that has none stays."""
    sums = np.zeros(words.shape, np.int64)
    counts = np.zeros(len(words), np.int64)
    for i, word in enumerate(assigned):
        counts[word] += 1
        for k in range(LENGTH):
            sums[word, k] += descriptors[i, k]
    moved = words.copy()
    for word, count in enumerate(counts):
        if count:
            for k in range(LENGTH):
                moved[word, k] = int(sums[word, k] / count + 0.5)
    return moved


def _listing(branches: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Which branch lists which word: (branches, words). Every branch has at least its own nearest words."""
    b, w = branches.astype(np.float32), words.astype(np.float32)  # exact: every sum is below 2**24
    distances = (b * b).sum(axis=1)[:, None] + (w * w).sum(axis=1) - 2 * (b @ w.T)

    def among_nearest(count: int, axis: int) -> np.ndarray:
        last = min(count, distances.shape[axis]) - 1
        return distances <= np.partition(distances, last, axis).take([last], axis)

    return among_nearest(_BRANCHES_A_WORD, axis=0) | among_nearest(_FEWEST_LISTED, axis=1)


class _Lists(NamedTuple):
    """For each branch and vocabulary, the words to compare with."""

    words: np.ndarray  # (all words, 128), less 128 to fit int8: that shifts a descriptor's distances alike
    squares: np.ndarray  # (all words,) their squared lengths
    firsts: np.ndarray  # (vocabularies,) where each begins in `words`
    members: np.ndarray  # rows of `words`, list after list
    bounds: np.ndarray  # (branches × vocabularies + 1,) where each list begins in `members`

    @classmethod
    def of(cls, vocabularies: Sequence[np.ndarray], listings: Sequence[np.ndarray]) -> "_Lists":
        words = np.concatenate(vocabularies, dtype=np.int32)
        lengths = np.stack([listing.sum(axis=1) for listing in listings], axis=1)
        return cls(
            words=np.ascontiguousarray(words - 128, np.int8),
            squares=(words * words).sum(axis=1, dtype=np.int32),
            firsts=np.cumsum([0, *map(len, vocabularies[:-1])]),
            members=(np.flatnonzero(np.hstack(listings)) % len(words)).astype(np.int32),
            bounds=np.append(0, lengths.cumsum()),
        )

    def search(self, descriptors: np.ndarray, branch: np.ndarray) -> np.ndarray:
        """Each descriptor's nearest word in each list of its branch: (vocabularies, n)."""
        quads = np.ascontiguousarray(descriptors).view(np.int32).reshape(len(branch), _QUADS)
        order = np.argsort(branch.astype(np.uint16), kind="stable")
        return _search(quads, order, np.bincount(branch), *self)


@numba.njit(cache=True, nogil=True)
def _search(
    quads: np.ndarray,
    order: np.ndarray,
    counts: np.ndarray,
    words: np.ndarray,
    squares: np.ndarray,
    firsts: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    found = np.empty((len(firsts), len(quads)), np.int32)
    # Descriptors lie across the vector lanes, so finding their minima takes no sum or search within a vector.
    tile = _aligned(_QUADS * _TILE).reshape(_QUADS, _TILE)
    least, best = _aligned(_TILE), _aligned(_TILE)
    end = 0
    for branch, count in enumerate(counts):
        end += count
        for start in range(end - count, end, _TILE):
            rows = order[start : min(start + _TILE, end)]
            for lane, row in enumerate(rows):
                for quad in range(_QUADS):
                    tile[quad, lane] = quads[row, quad]
            for vocabulary, first in enumerate(firsts):
                least[:] = 2**31 - 1
                at = branch * len(firsts) + vocabulary
                for word in members[bounds[at] : bounds[at + 1]]:
                    _compare(tile, words, word, squares[word], least, best)  # type: ignore[call-arg]
                for lane, row in enumerate(rows):
                    found[vocabulary, row] = best[lane] - first
    return found


@numba.njit(cache=True)
def _aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line: a vector that straddles two takes twice as long to load."""
    room = np.zeros(size + 16, np.int32)
    skip = -np.int64(room.ctypes.data) % 64 // 4
    return room[skip : skip + size]


_I16, _I32 = ir.IntType(16), ir.IntType(32)
_LANES = 16
_VECTOR = ir.VectorType(_I32, _LANES)


@intrinsic
def _compare(_: Any, tile: Any, words: Any, word: Any, square: Any, least: Any, best: Any) -> Any:
    """In each lane where `square - 2 * dot(descriptor, words[word])` is the least yet, keeps it and `word`.

    Written as LLVM instructions, because the compiler does not find this arrangement of a plain loop.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        def data(position: int) -> ir.Value:
            array = context.make_array(signature.args[position])(context, builder, args[position])
            return builder.bitcast(array.data, _I32.as_pointer())

        def vector_at(base: ir.Value, offset: int) -> ir.Value:
            return builder.bitcast(builder.gep(base, [_I32(offset)]), _VECTOR.as_pointer())

        def spread(value: ir.Value) -> ir.Value:
            single = builder.insert_element(_VECTOR(None), value, _I32(0))
            return builder.shuffle_vector(single, single, _VECTOR(None))

        _, _, cpu_features = context.codegen().magic_tuple()
        add_products = _add_products_vnni if "+avx512vnni" in cpu_features else _add_products
        tile, least, best, word, square = data(0), data(4), data(5), args[2], args[3]
        row = builder.gep(data(1), [builder.mul(word, _I32(_QUADS))])

        # Two sums a vector, for odd and even quads, hide the instruction's latency.
        sums = {lane: [_VECTOR(None)] * 2 for lane in range(0, _TILE, _LANES)}
        for quad in range(_QUADS):
            signed = spread(builder.load(builder.gep(row, [_I32(quad)])))
            for lane, pair in sums.items():
                unsigned = builder.load(vector_at(tile, quad * _TILE + lane), align=4)
                pair[quad % 2] = add_products(builder, pair[quad % 2], unsigned, signed)

        for lane, pair in sums.items():
            dot = builder.add(*pair)
            distance = builder.sub(spread(square), builder.add(dot, dot))
            closer = builder.icmp_signed("<", distance, builder.load(vector_at(least, lane), align=4))
            for kept, new in ((vector_at(least, lane), distance), (vector_at(best, lane), spread(word))):
                builder.store(builder.select(closer, new, builder.load(kept, align=4)), kept, align=4)

    return numba.void(tile, words, numba.int32, numba.int32, least, best), generate


def _add_products_vnni(builder: ir.IRBuilder, total: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    """Adds to each lane of `total` the dot product of that lane's four unsigned and four signed bytes."""
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.vpdpbusd.512")
    return builder.call(instruction, [total, unsigned, signed])


def _add_products(builder: ir.IRBuilder, total: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    """The same for any CPU, as sums of pairs of 16-bit products, which most have an instruction for."""
    halves, products = ir.VectorType(_I16, 2 * _LANES), ir.VectorType(_I32, 2 * _LANES)
    for shift in (0, 8):  # the high byte of each half, then the low one
        u, s = (builder.shl(builder.bitcast(value, halves), halves(shift)) for value in (unsigned, signed))
        u, s = builder.lshr(u, halves(8)), builder.ashr(s, halves(8))
        product = builder.mul(builder.sext(u, products), builder.sext(s, products))
        even, odd = (builder.shuffle_vector(product, product, _VECTOR([*range(k, 2 * _LANES, 2)])) for k in (0, 1))
        total = builder.add(total, builder.add(even, odd))
    return total
