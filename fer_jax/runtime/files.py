"""Where caches live, and how things are stored: JSON and safetensors, versioned, never half written."""

import gzip
import hashlib
import importlib.util
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
import platformdirs
import safetensors.numpy

from fer_jax.errors import InputError

FORMAT = 2  # of everything in a run's folder
BUNDLED = "bundled"  # stands for the face model that ships in the package


def locate(location: str | os.PathLike[str]) -> Path:
    """A run's folder: local, or in a bucket. Use only those of its methods that `etils.epath` has too."""
    name = os.fspath(location)
    if "://" not in name:
        return Path(name).expanduser()
    if not in_bucket(name):
        raise InputError(f"{name}: a folder must be local, or in Google Cloud Storage as gs://BUCKET/FOLDER")
    if not importlib.util.find_spec("gcsfs"):
        raise InputError(f"{name} needs an optional part: pip install 'fer-jax[gcs]'")
    from etils import epath

    return cast(Path, epath.Path(name))


def in_bucket(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).startswith("gs://")


def size(path: Path) -> int:
    return cast(Any, path.stat()).length if in_bucket(path) else path.stat().st_size


def remove_tree(folder: Path) -> None:
    if in_bucket(folder):
        cast(Any, folder).rmtree(missing_ok=True)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def upload(local: Path, path: Path) -> None:
    """Copies a file into a bucket, where it appears whole or not at all."""
    draft = _draft(path)  # since an object is stored when its file is closed, also by an error
    with local.open("rb") as source, draft.open("wb") as target:
        shutil.copyfileobj(source, target)
    draft.replace(path)


def _draft(path: Path) -> Path:
    return path.with_name(f".{os.getpid()}.{path.name}")


def cache_dir(name: str) -> Path:
    """The folder of one kind of cached data. Everything in it can be deleted at any time."""
    return Path(os.environ.get("FER_JAX_CACHE") or platformdirs.user_cache_dir("fer-jax")) / name


def digest(*parts: Any) -> str:
    """A name for arrays, by their bytes, and for anything else, by its `repr`."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return total.hexdigest()[:32]


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a local path to write to, which takes the place of `path` once the block has succeeded.

    If `durable`, that holds through a loss of power too.
    """
    if in_bucket(path):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, path.name)
            upload(Path(folder, path.name), path)
        return
    draft = _draft(path)
    try:
        yield draft
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not say to what
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those that a killed process has left."""
    for path in [] if in_bucket(folder) else folder.rglob(".[0-9]*.*"):
        if re.fullmatch(r"\.\d+\..+\.(json|safetensors|onnx|csv|png|svg|html)", path.name):
            path.unlink()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Stores a document, stamped with the format's version."""
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **content}, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = int(content.pop("format"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as a file of fer-jax: {error!r}") from None
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, but this fer-jax reads up to {FORMAT}: upgrade it")
    return content


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def write_bundle(stem: Path, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Stores `stem.safetensors`, and then `stem.json`, whose presence says that both are whole."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    with replacing(stem.with_suffix(".safetensors")) as draft:
        draft.write_bytes(pack(arrays))
    write_json(stem.with_suffix(".json"), description)


def read_bundle(stem: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return read_json(stem.with_suffix(".json")), read_arrays(arrays_file(stem))


def arrays_file(stem: Path) -> Path:
    """The bundled model's is compressed."""
    plain, compressed = stem.with_suffix(".safetensors"), stem.with_suffix(".safetensors.gz")
    return compressed if not plain.exists() and compressed.exists() else plain


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix == ".gz":
            return safetensors.numpy.load(gzip.decompress(path.read_bytes()))
        return safetensors.numpy.load(path.read_bytes()) if in_bucket(path) else safetensors.numpy.load_file(path)
    except (OSError, EOFError, zlib.error, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read as safetensors: {error}") from None
