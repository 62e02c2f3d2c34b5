"""Decoded images on disk, found by the content of the files that they came from."""

import logging
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import PIL
import xxhash

from fer_jax.files import cache_dir, replacing

log = logging.getLogger(__name__)

VERSION = 1  # raise it when the same files would decode differently
ENTRIES_PER_SOURCE = 3  # enough for the sizes that a fusion of networks asks for

Arrays = dict[str, np.ndarray]


def cached(source: Path, files: Sequence[Path], settings: object, build: Callable[[], Arrays]) -> Arrays:
    """What `build` makes of `files`. Its "images" come back from the cache as a memory map."""
    folder = cache_dir("data") / xxhash.xxh3_64_hexdigest(bytes(source.resolve()))
    stamps, key = _stamps(files), _key(files, settings)
    try:
        with (folder / f"{key}.npz").open("rb") as stream, np.load(stream) as columns:
            return {**columns, "images": np.load(folder / f"{key}.npy", mmap_mode="r")}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # absent or damaged
        log.info("Decoding %s", source)
    arrays = build()
    if _stamps(files) == stamps:  # or else a file changed while it was read
        try:
            _store(folder, key, arrays)
        except OSError as error:
            log.warning("%s will be decoded again next time, as it cannot be cached: %s", source, error)
    return arrays


def _stamps(files: Sequence[Path]) -> list[tuple[int, int, int]]:
    return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)]


def _key(files: Sequence[Path], settings: object) -> str:
    """Hashes every byte: sizes and times can stay the same through a change, and hashing is cheap."""
    key = xxhash.xxh3_128(repr((VERSION, PIL.__version__, settings)).encode())
    for path in files:
        with path.open("rb", buffering=0) as stream:
            while block := stream.read(1 << 16):
                key.update(block)
            key.update(stream.tell().to_bytes(8))
    return key.hexdigest()


def _store(folder: Path, key: str, arrays: Arrays) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    entries = sorted(folder.glob("[!.]*.npz"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    kept = {path.stem for path in entries[: ENTRIES_PER_SOURCE - 1]}
    for path in folder.iterdir():
        if path.stem not in kept:
            path.unlink(missing_ok=True)
    columns = {name: array for name, array in arrays.items() if name != "images"}
    with replacing(folder / f"{key}.npy") as draft:
        np.save(draft, arrays["images"])
    with replacing(folder / f"{key}.npz") as draft:
        np.savez(draft, allow_pickle=False, **columns)
