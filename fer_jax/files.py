"""Where caches live, and writes that a crash cannot leave half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_dir(name: str) -> Path:
    """The folder of one kind of cached data. Everything in it can be deleted at any time."""
    return Path(os.environ.get("FER_JAX_CACHE") or platformdirs.user_cache_dir("fer-jax")) / name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` once the block has succeeded."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
