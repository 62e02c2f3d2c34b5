"""Data that is in arrays already, in memory or in an .npz file: images, or someone else's embeddings."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from fer_jax.data.classes import encode, match, merge_groups, split_name
from fer_jax.data.images import as_batch, as_image, conform, fingerprint, gather
from fer_jax.data.samples import SPLITS, Source, Split, rows_by_split
from fer_jax.data.signatures import HEAD, refuse_stand_in
from fer_jax.errors import InputError
from fer_jax.runtime.streaming import memory_bytes

# Our name of an array in an .npz file, and the others that it goes by.
KEYS = {
    "images": "images image imgs x features embeddings embedding pixels data arr_0",
    "labels": "labels label y targets target arr_1",
    "groups": "groups group subjects subject",
    "splits": "splits split usage",
    "classes": "classes class_names label_names target_names",
    "ids": "ids",
    "hashes": "hashes",
}
_KEY = {word: name for name, words in KEYS.items() for word in words.split()}


def from_arrays(
    images: Any, labels: Any, groups: Any = None, splits: Any = None, classes: Sequence[str] | None = None
) -> Source:
    """A data set from arrays, to pass as `data=`.

    `images` is (N, H, W), (N, H, W, C) or (N, C, H, W) in RGB order, from 0 to 255 or as floats from 0 to 1; or a
    list of arrays, Pillow images and paths; or embeddings, as floats (N, width).
    `labels` holds names, one-hot rows, or whole numbers, which index `classes` if that is given. -1 is no label.
    `groups` gives each sample's subject or leaf. `splits` gives each sample's split, or is a dict from train,
    validation and test to indices or masks. Splits that it lacks are drawn.
    """
    pixels, hashes, originals = _inputs(images)
    if not (count := len(pixels)):
        raise InputError("images: there are none")
    names, numbers, notes = _labels(labels, classes, count)
    ids = np.arange(count).astype(str)
    if groups is not None:
        groups, group_notes = merge_groups(_texts("groups", groups, count), [f"#{id_}" for id_ in ids])
        notes += group_notes
    rows = _splits(splits, count)
    if rows and (unused := count - sum(map(len, rows.values()))):
        notes.append(f"{unused:,} samples are in no split, and are left out.")
    return Source("arrays", "arrays", names, Split(pixels, numbers, ids, hashes, groups), rows, notes, originals)


def resized(source: Source, size: int | None, channels: int | None) -> Source:
    """The data with the size and colours that `read` would have given it. Embeddings stay as they are."""
    if not source.has_images:
        return source
    images = conform(source.samples.images if source.originals is None else source.originals, size, channels)
    reread: Any = source.samples.reread or partial(resized, source)
    return replace(source, samples=replace(source.samples, images=images, reread=reread))


def _inputs(images: Any) -> tuple[np.ndarray, np.ndarray, Sequence[Any] | None]:
    """The images or embeddings, their hashes, and the list of images if they differ in shape."""
    if not isinstance(images, Sequence) or (len(images) and np.ndim(images[0]) == 1):
        try:
            images = np.asarray(images)
        except ValueError as error:
            raise InputError("images: the embeddings differ in length") from error
        if images.dtype.kind in "UO" and images.ndim == 1:
            return _inputs(images.tolist())
        if images.ndim == 2:
            rows = _embeddings(images)
            return rows, np.array([xxhash.xxh3_64_intdigest(row.data) for row in rows], np.uint64), None
        batch = as_batch(images)
        return batch, np.array([fingerprint(image) for image in batch], np.uint64), None
    if isinstance(images, str):
        raise InputError("images: expected an array or a list, but got text; `load_dataset` reads a path")
    shapes = set()

    def load(item: Any) -> np.ndarray:
        shapes.add((image := as_image(item)).shape)
        return image

    return *gather(images, load, None, None), list(images) if len(shapes) > 1 else None


def _embeddings(rows: np.ndarray) -> np.ndarray:
    if rows.dtype.kind in "biuUSOcmM" or not rows.shape[1]:
        raise InputError(
            f"images: {rows.dtype} of shape {rows.shape} could be flattened pictures or embeddings. "
            "Reshape pictures to (N, H, W) or (N, H, W, C), or give embeddings as floats"
        )
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(rows, np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise InputError(f"images: embedding {bad[0]} holds a NaN or an infinite value")
    return rows


def _column(name: str, values: Any, count: int) -> np.ndarray:
    column = np.asarray(values)
    if column.shape not in ((count,), (count, 1)):
        raise InputError(f"{name}: expected one for each of the {count:,} samples, but got shape {column.shape}")
    return column.reshape(count)


def _texts(name: str, values: Any, count: int) -> list[str]:
    """Each value as text, which is empty for None and NaN."""

    def text(value: Any) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else str(value).removesuffix(".0")
        return value.decode() if isinstance(value, bytes) else "" if value is None else str(value).strip()

    if isinstance(values, list | tuple):  # or NumPy would turn a NaN among names into "nan"
        values = np.array(values, object)
    return [text(value) for value in _column(name, values, count).tolist()]


def _labels(labels: Any, classes: Sequence[str] | None, count: int) -> tuple[list[str], np.ndarray, list[str]]:
    column: np.ndarray = np.full(count, -1) if labels is None else np.asarray(labels)
    if column.ndim == 2 and column.shape[1] > 1:
        if len(bad := np.flatnonzero(((column == 1).sum(axis=1) != 1) | ((column != 0).sum(axis=1) != 1))):
            raise InputError(f"labels: row {bad[0]} is not one-hot. Give one class for each sample, as by argmax")
        column = column.argmax(axis=1)
    if column.dtype.kind == "O":
        column = np.array([np.nan if value is None else value for value in column.ravel()])
    names = None if classes is None else _texts("classes", classes, len(classes))
    if names and (not all(names) or len(set(match(names, names))) < len(names)):
        raise InputError(f"classes: each needs a name of its own, unlike {', '.join(names)}")
    if column.dtype.kind in "biuf":
        return *_numbered(_column("labels", column, count).astype(np.float64), names), []
    spellings = _texts("labels", labels, count)
    if names is None:
        return encode(spellings)
    distinct, inverse = np.unique(spellings, return_inverse=True)
    numbers = match(distinct.tolist(), names)
    if unknown := [name for name in distinct[numbers < 0].tolist() if name]:
        raise InputError(f"labels: {unknown[0]!r} is not among the classes ({', '.join(names)})")
    return names, numbers[inverse], []


def _numbered(values: np.ndarray, names: list[str] | None) -> tuple[list[str], np.ndarray]:
    values = np.where(np.isnan(values), -1, values)
    limit = np.inf if names is None else len(names)
    if len(bad := np.flatnonzero((values != np.floor(values)) | (values < -1) | (values >= limit))):
        expected = "a whole number from 0" if names is None else f"an index into the {len(names)} classes"
        raise InputError(f"labels: sample {bad[0]} has {values[bad[0]]:g}, which is not {expected}, nor -1 for none")
    if names is not None:
        return names, values.astype(np.int32)
    present = np.unique(values[values >= 0])
    return [str(int(n)) for n in present], np.where(values < 0, -1, np.searchsorted(present, values)).astype(np.int32)


def _split(word: str) -> str:
    if name := split_name(word):
        return name
    raise InputError(f"splits: unknown split {word[:40]!r}: expected {', '.join(SPLITS)}")


def _splits(splits: Any, count: int) -> dict[str, np.ndarray]:
    if splits is None:
        return {}
    if not isinstance(splits, Mapping):
        return rows_by_split([word and _split(word) for word in _texts("splits", splits, count)])
    names = np.full(count, "", "U10")
    for word, picked in splits.items():
        try:
            rows = np.arange(count)[
                picked if isinstance(picked, slice) else np.asarray(list(picked)) if len(picked) else []
            ]
        except (IndexError, TypeError) as error:
            raise InputError(f"splits: {word} must be indices or a mask of the {count:,} samples ({error})") from None
        if len(twice := rows[names[rows] != ""]):
            raise InputError(f"splits: sample {twice[0]} is in both {names[twice[0]]} and {word}")
        names[rows] = _split(str(word))
    return rows_by_split(names)


def read_npz(path: Path, size: int | None, channels: int | None) -> Source:
    """`images` or `features` with `labels`, or such a pair for each split, as `x_train` or `val_images`."""
    arrays = _load(path)
    by_split: dict[str, dict[str, np.ndarray]] = {}
    unused = []
    for key, array in arrays.items():
        words = key.lower().split("_")
        split = next((name for word in words if (name := split_name(word))), "")
        if not (name := _KEY.get("_".join(word for word in words if not split_name(word)))):
            unused.append(key)
        elif by_split.setdefault(split, {}).setdefault(name, array) is not array:
            raise InputError(f"{path}: {key} is one of two arrays that could be the {name}; keep one")
    columns = by_split.pop("", {})
    try:
        if by_split and "images" in columns:
            raise InputError("it has arrays for single splits besides those for all samples; keep one kind")
        columns |= _joined(by_split)
        if "images" not in columns:
            raise InputError(f"expected the arrays images (or features) and labels, but it has {', '.join(arrays)}")
        images, labels, groups, splits, classes, ids, hashes = map(columns.get, KEYS)
        source = from_arrays(images, labels, groups, splits, None if classes is None else classes.ravel().tolist())
        samples = source.samples
        if ids is not None:
            samples = replace(samples, ids=np.array(_texts("ids", ids, len(samples))))
        if hashes is not None and hashes.dtype == np.uint64 and not source.has_images:  # of the images behind them
            samples = replace(samples, hashes=_column("hashes", hashes, len(samples)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    notes = [f"These arrays of {path.name} are not used: {', '.join(unused)}."] if unused else []
    source = replace(source, path=str(path), layout="npz", samples=samples, notes=notes + source.notes)
    return resized(source, size, channels)


def _joined(by_split: dict[str, dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Each split's arrays end to end, with a column that says which split a row came from."""
    parts = {split: by_split[split] for split in SPLITS if split in by_split}
    if not parts:
        return {}
    names = sorted({"images"}.union(*parts.values()))
    for split, part in parts.items():
        for name in names:
            if name not in part or part[name].shape[:1] != part["images"].shape[:1]:
                raise InputError(f"the {split} split lacks {name} for some or all of its samples")
    if len({(part["images"].shape[1:], part["images"].dtype.kind) for part in parts.values()}) > 1:
        raise InputError("the splits' images differ in shape or type")
    joined = {name: np.concatenate([part[name] for part in parts.values()]) for name in names}
    return joined | {"splits": np.repeat(list(parts), [len(part["images"]) for part in parts.values()])}


def _load(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as stream:
        if not (head := stream.read(HEAD)).startswith(b"PK"):
            refuse_stand_in(path, head)
        try:
            with zipfile.ZipFile(stream) as archive:
                _require_room(path, sum(member.file_size for member in archive.infolist()))
                arrays = {
                    name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                    for name in archive.namelist()
                }
        except InputError:
            raise
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{path} holds Python objects, which could run code and are never loaded. "
                    "Save names as `np.array(names, str)`, and images in one array"
                ) from None
            raise InputError(f"{path} is not a whole .npz file: {error}") from None
    if "indptr" in arrays:  # visual words, as `fer-jax features` writes them
        from scipy import sparse

        try:
            data, indices, indptr, shape, _ = map(arrays.pop, ("data", "indices", "indptr", "shape", "format"))
            matrix = sparse.csr_array((data, indices, indptr), tuple(shape), np.float32)
            matrix.check_format()
        except (KeyError, ValueError) as error:
            raise InputError(f"{path} is not a whole sparse matrix in CSR form: {error}") from None
        _require_room(path, 4 * int(shape[0]) * int(shape[1]))
        arrays["features"] = matrix.toarray()
    return arrays


def _require_room(path: Path, needed: int) -> None:
    if needed > memory_bytes() // 2:
        raise InputError(
            f"{path} would take {needed / 1e9:.1f} GB, and an .npz file must fit in half of the memory. "
            "A folder of images may be larger"
        )
