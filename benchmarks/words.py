"""Images to visual words, beside VLFeat's SIFT with its k-d forest and with faiss.

    python benchmarks/words.py fer2013.csv

Needs Debian's libvlfeat-dev and faiss-cpu. Everybody looks up the same four vocabularies, on every core.
The forest's agreement with exact lookup is the bar. Each kind of faiss index searches just widely enough to
reach it, and the fastest kind is timed. Only fer-jax's time includes building the sparse pyramid rows.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial

import faiss
import joblib
import numpy as np
import vlfeat

from fer_jax.data import load_dataset
from fer_jax.features.sift import LENGTH, dense_sift
from fer_jax.features.vocabulary import on_all_cores
from fer_jax.features.words import BagOfVisualWords

Lookup = Callable[[np.ndarray], np.ndarray]  # descriptors (n, 128) to words (vocabularies, n)

TREES, COMPARISONS = 2, 100
# faiss's name for a list's codes, and how many candidates it then compares exactly.
CODES = [("Flat", 0), ("SQ8", 0), ("PQ32x4fs,RFlat", 4), ("PQ64x4fs", 0)]


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def a_batch_a_core(function: Callable[[np.ndarray], np.ndarray], batches: list[np.ndarray]) -> None:
    """Keeps every core busy, without the waits at the end of each of the peers' short OpenMP loops."""

    def single_threaded(batch: np.ndarray) -> None:
        faiss.omp_set_num_threads(1)  # a setting of each thread
        function(batch)

    on_all_cores(single_threaded, batches)


def forest_lookup(vocabularies: list[np.ndarray]) -> Lookup:
    forests = [vlfeat.Forest(words, TREES, COMPARISONS) for words in vocabularies]
    return lambda descriptors: np.stack([forest.lookup(descriptors) for forest in forests])


def inverted_files(
    vocabularies: list[np.ndarray], branches: np.ndarray, codes: str, candidates: int
) -> Iterator[tuple[str, Lookup]]:
    """Ever wider searches of inverted files. Like fer-jax, they share one search for the nearest branches."""
    coarse = faiss.IndexFlatL2(LENGTH)
    coarse.add(branches)
    empty = faiss.index_factory(LENGTH, f"IVF{len(branches)},{codes.removesuffix(',RFlat')}")
    empty.quantizer.add(branches)
    empty.train(vocabularies[0][:4096])
    files = [faiss.clone_index(empty) for _ in vocabularies]
    for file, words in zip(files, vocabularies, strict=True):
        file.add(words)

    def lookup(descriptors: np.ndarray, probes: int) -> np.ndarray:
        distances, lists = coarse.search(descriptors, probes)
        found = []
        for file, words in zip(files, vocabularies, strict=True):
            file.nprobe = probes
            _, ids = file.search_preassigned(descriptors, candidates or 1, lists, distances)
            found.append(refine(descriptors, words, ids) if candidates else ids[:, 0])
        return np.stack(found)

    for probes in (1, 2, 3, 4):
        yield f"IVF{len(branches)},{codes}, nprobe {probes}", partial(lookup, probes=probes)


def refine(descriptors: np.ndarray, words: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    distances = np.empty(candidates.shape, np.float32)
    pointers = map(faiss.swig_ptr, (distances, descriptors, words, candidates))
    faiss.fvec_L2sqr_by_idx(*pointers, LENGTH, *candidates.shape)
    return np.take_along_axis(candidates, distances.argmin(axis=1, keepdims=True), axis=1)[:, 0]


def graphs(vocabularies: list[np.ndarray]) -> Iterator[tuple[str, Lookup]]:
    """Ever wider searches of HNSW graphs."""
    indexes = [faiss.IndexHNSWFlat(LENGTH, 16) for _ in vocabularies]
    for index, words in zip(indexes, vocabularies, strict=True):
        index.add(words)

    def lookup(descriptors: np.ndarray, width: int) -> np.ndarray:
        params = faiss.SearchParametersHNSW(efSearch=width)
        return np.stack([index.search(descriptors, 1, params=params)[1][:, 0] for index in indexes])

    for width in (1, 2, 3, 4, 8):
        yield f"HNSW16, efSearch {width}", partial(lookup, width=width)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=260, help="how many to time side by side")
    args = parser.parse_args()
    data = load_dataset(args.data)
    train, everything = data["train"].images, np.concatenate([split.images for split in data.values()])
    images = everything[-args.images :]
    cores = joblib.cpu_count()
    vlfeat.set_threads(1)

    BagOfVisualWords().fit_transform(train[:1])  # compiles
    bag = BagOfVisualWords()
    print(f"{cores} cores. Fit on {len(train)} images: {seconds(lambda: bag.fit(train)):.1f} s")
    print(f"Transform of {len(everything)} images: {seconds(lambda: bag.transform(everything)):.1f} s")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB\n")

    vocabularies = [words.astype(np.float32) for words in bag.index_.vocabularies]
    sample = np.random.default_rng(0).choice(dense_sift(images).reshape(-1, LENGTH), 8192, replace=False)
    queries = sample.astype(np.float32)
    exact = np.stack([faiss.knn(queries, words, 1)[1][:, 0] for words in vocabularies])

    def agreement(lookup: Lookup) -> float:
        return (lookup(queries) == exact).mean()

    forest = forest_lookup(vocabularies)
    bar = agreement(forest)
    finer = faiss.Kmeans(LENGTH, 512, niter=10)
    finer.train(np.concatenate(vocabularies))
    kinds = [graphs(vocabularies)]
    for branches in (bag.index_.branches.astype(np.float32), finer.centroids):
        kinds += [inverted_files(vocabularies, branches, *codes) for codes in CODES]
    trials = []
    for kind in kinds:
        for name, lookup in kind:
            if (agreed := agreement(lookup)) >= bar:
                taken = seconds(partial(a_batch_a_core, lookup, [queries] * cores), repeats=2)
                trials.append((taken / (cores * len(queries)), name, lookup))
                print(f"faiss {name:36} {agreed:6.1%} {1e6 * trials[-1][0]:6.2f} µs a descriptor")
                break
    _, name, fastest = min(trials, key=lambda trial: trial[0])

    def peer_seconds(lookup: Lookup, some: np.ndarray, repeats: int) -> float:
        def encode(batch: np.ndarray) -> np.ndarray:
            return lookup(vlfeat.dense_sift(batch.mean(axis=3), bag.step, bag.bin_size).reshape(-1, LENGTH))

        batches = np.array_split(some, cores * max(len(some) // (16 * cores), 1))  # each stays in cache
        return seconds(lambda: a_batch_a_core(encode, batches), repeats) / len(some)

    ours = seconds(lambda: bag.transform(images), repeats=2) / len(images)
    forest_name = f"VLFeat SIFT, {TREES} k-d trees, {COMPARISONS} comparisons"
    print(f"\n{'':52} {'agreement':>9} {'ms an image':>12} {'relative':>9}")
    for label, agreed, each in [
        ("fer-jax", (bag.index_.lookup(sample) == exact).mean(), ours),
        (f"VLFeat SIFT, faiss {name}", agreement(fastest), peer_seconds(fastest, images, repeats=2)),
        (forest_name, bar, peer_seconds(forest, images[:32], repeats=1)),
    ]:
        print(f"{label:52} {agreed:9.1%} {1e3 * each:12.2f} {each / ours:8.1f}×")


if __name__ == "__main__":
    main()
