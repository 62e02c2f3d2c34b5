"""Images that may not fit in memory: reading rows of a memory map, ahead of their use."""

import contextlib
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np

CHUNK_BYTES = 2**26  # of images in memory at a time


def mapped(file: IO[bytes], dtype: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A memory map of an open file, writable if that is. It keeps hold of the file for `fetch`, even once deleted."""
    array: Any = np.memmap(file, dtype, "r+" if file.writable() else "r", shape=shape)
    array.descriptor = os.dup(file.fileno())
    weakref.finalize(array, os.close, array.descriptor)
    return array


def fetch(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`. The rows of a `mapped` file are all asked for first, so that the disk reads them side by side.

    They are then read past the map. A page fault would also read neighbours that a shuffled epoch does not want,
    and evicting a mapped page interrupts every core.
    """
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (hasattr(whole, "descriptor") and hasattr(os, "posix_fadvise") and array.flags.c_contiguous and rows.size):
        return np.asarray(array).take(rows, axis=0)
    found = np.empty((*rows.shape, *array.shape[1:]), array.dtype)
    size, checked = found.nbytes // rows.size, np.ravel_multi_index([rows.ravel()], [len(array)])
    starts = (array.ctypes.data - whole.ctypes.data + checked * size).tolist()
    for start in sorted(starts):
        os.posix_fadvise(whole.descriptor, start, size, os.POSIX_FADV_WILLNEED)
    for start, row in zip(starts, found.reshape(rows.size, -1).view(np.uint8), strict=True):
        if os.preadv(whole.descriptor, [row.data], start) < size:
            raise OSError(f"{whole.filename} was cut short while in use")
    return found


def prefetched[T](items: Iterable[T]) -> Iterator[T]:
    """The items, each made on another thread while the one before is in use."""
    remaining, end = iter(items), object()
    with ThreadPoolExecutor(1) as thread:
        coming: Any = thread.submit(next, remaining, end)
        while (item := coming.result()) is not end:
            coming = thread.submit(next, remaining, end)
            yield item


def chunks(array: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """`array[rows]` in pieces: at least one, even if it is empty."""
    size = max(1, CHUNK_BYTES // array.strides[0])
    return prefetched(fetch(array, rows[start : start + size]) for start in range(0, max(len(rows), 1), size))


def scratch(shape: tuple[int, ...], dtype: Any, folder: Path | None, rows: int) -> np.ndarray:
    """An array on disk, of which `rows` will be written. Its file has no name, so nothing is left behind."""
    folder, needed = folder or Path(tempfile.gettempdir()), rows * math.prod(shape[1:]) * np.dtype(dtype).itemsize
    if shutil.disk_usage(folder).free < needed:  # writing to a memory map on a full disk would be a crash
        raise OSError(f"{folder} has no room for a temporary file of {needed / 1e9:.1f} GB")
    with tempfile.TemporaryFile(dir=folder) as file:
        return mapped(file, dtype, shape)


def select(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`. A large part of a memory map becomes another one beside it, if that can be written."""
    if isinstance(array, np.memmap) and array.filename and len(rows) * array.strides[0] > 4 * CHUNK_BYTES:
        with contextlib.suppress(OSError):
            copy, start = scratch((len(rows), *array.shape[1:]), array.dtype, Path(array.filename).parent, len(rows)), 0
            for chunk in chunks(array, rows):
                copy[start : start + len(chunk)] = chunk
                start += len(chunk)
            return copy
    return array[rows]


def memory_bytes() -> int:
    """The machine's memory or, if it is less, the limit that a container or a scheduler has set."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group, limit in memory_groups():
        for folder in group, *group.parents:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((folder / limit).read_text()))
    return min(limits)


def memory_groups() -> Iterator[tuple[Path, str]]:
    """This process's control groups on Linux, in either version, each with the name of its memory limit."""
    listing = Path("/proc/self/cgroup")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            yield Path(f"/sys/fs/cgroup/{controllers}{path}"), "memory.limit_in_bytes" if controllers else "memory.max"
