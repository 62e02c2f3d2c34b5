"""The cache by which a fusion's blocks are fitted once, and frozen features computed once, for all folds and runs."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fer_jax.data import Partition, Source
from fer_jax.errors import InputError
from fer_jax.experiment.dataset import fingerprint
from fer_jax.experiment.feature_sources import FeatureSource, Training
from fer_jax.experiment.workers import Workers
from fer_jax.features.extractor import Embedding, Extractor
from fer_jax.inference.model import load_block
from fer_jax.runtime import caches, files, streaming
from fer_jax.runtime.checksums import array_checksum, checksum
from fer_jax.runtime.code import package_digest

logger = logging.getLogger(__name__)

CHUNK = 2048  # images whose features go into one file, so that an interrupted run keeps them
COMPUTING_CODE = ("features", "graphs", "kernels", "models", "training", "tracing.py")  # an edit here gives new entries


def cache_key(source: FeatureSource, dataset: Source, partition: Partition) -> str:
    """Changes with anything that the source's features depend on: its settings and code, our code, and the data."""
    images = dataset.samples.images
    pixels = array_checksum(streaming.chunks(images, np.arange(len(images))))
    learnt_from = (
        () if source.frozen else (fingerprint(dataset), partition.train, len(partition.train), partition.validation)
    )
    return files.digest(package_digest(*COMPUTING_CODE), source.identity(), pixels, images.shape, *learnt_from)


def fit_once(
    name: str, key: str, source: FeatureSource, partition: Partition, workers: Workers
) -> tuple[Extractor, Training, float]:
    """The fitted block, and the seconds that it took when it was first fitted."""
    with caches.entry("blocks", key) as folder:
        if made := _intact(folder):
            logger.info("Block %s is cached", name)
            return (
                load_block(made["kind"], folder / "block", source.code),
                Training(**made["training"]),
                made["seconds"],
            )
        logger.info("Fitting block %s in %s", name, folder)
        began = time.perf_counter()
        extractor, training = source.fit(partition, folder, workers)
        seconds = training.seconds or time.perf_counter() - began
        extractor.save(folder / "block")
        made = {"kind": extractor.kind, "training": vars(training), "seconds": seconds}
        files.write_json(folder / "fitted.json", made | {"checksum": _block_checksum(folder)})
        files.remove_tree(folder / "checkpoints")
        return extractor, training, seconds


def extract_once(
    key: str, extractor: Extractor, dataset: Source, rows: np.ndarray, workers: Workers, with_logits: bool
) -> Embedding:
    """The features of sorted `rows`. Only those that no earlier call has computed are computed.

    Without logits, a frozen network's entry serves any number of classes.
    """
    with caches.entry("features", key) as folder:
        parts, missing = [], rows
        for path in sorted(folder.glob("[!.]*.safetensors")):
            if not path.stem.endswith(checksum(path)):
                logger.warning("%s is damaged, so those features are computed again", path)
                path.unlink()
                continue
            stored_rows, embedding = _unpack(files.read_arrays(path))
            if (wanted := np.isin(stored_rows, missing)).any():
                parts.append((stored_rows[wanted], _take(embedding, wanted)))
                missing = np.setdiff1d(missing, stored_rows)
        for start in range(0, len(missing), CHUNK):
            logger.info("Computing features: %d of %d images are done", start, len(missing))
            chunk = missing[start : start + CHUNK]
            embedding = workers.extract(extractor, dataset, chunk)
            parts.append((chunk, embedding if with_logits else Embedding(embedding.features)))
            _store(folder, *parts[-1])
    if not parts:
        return workers.extract(extractor, dataset, rows)
    found = np.concatenate([part_rows for part_rows, _ in parts])
    joined = Embedding(*(_concatenate(each) for each in zip(*(embedding for _, embedding in parts), strict=True)))
    parts.clear()
    return joined if np.array_equal(found, rows) else _take(joined, np.argsort(found))


def _intact(folder: Path) -> dict[str, Any] | None:
    """The description of the entry's finished block. A damaged entry is emptied."""
    if not (folder / "fitted.json").exists():
        return None
    try:
        if (made := files.read_json(folder / "fitted.json")).get("checksum") == _block_checksum(folder):
            return made
    except InputError:
        pass
    logger.warning("The cached block in %s is damaged, so it is fitted again", folder)
    caches.clear(folder)
    return None


def _block_checksum(folder: Path) -> str:
    return checksum(*sorted(folder.glob("block.*")))


def _store(folder: Path, rows: np.ndarray, embedding: Embedding) -> None:
    """A file's name is its first row and its checksum. Sparse features are visual words, whose places say all."""
    features, arrays = embedding.features, {"rows": rows}
    if sparse.issparse(features):
        arrays |= {part: np.asarray(getattr(features, part)) for part in ("indices", "indptr", "shape")}
    else:
        arrays["features"] = features
    if embedding.logits is not None:
        arrays["logits"] = embedding.logits
    content = files.pack(arrays)
    name = f"{rows[0]:09}-{array_checksum([np.frombuffer(content, np.uint8)])}.safetensors"
    with files.replacing(folder / name, durable=False) as draft:
        draft.write_bytes(content)


def _unpack(arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, Embedding]:
    features = arrays.get("features")
    if features is None:
        ones = np.ones(len(arrays["indices"]), np.uint8)
        features = sparse.csr_array((ones, arrays["indices"], arrays["indptr"]), shape=tuple(arrays["shape"]))
    return arrays["rows"], Embedding(features, arrays.get("logits"))


def _take(embedding: Embedding, index: np.ndarray) -> Embedding:
    return Embedding(*(None if part is None else part[index] for part in embedding))


def _concatenate(parts: tuple[Any, ...]) -> Any:
    if parts[0] is None:
        return None
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
