"""Image sets that TensorFlow Datasets has prepared, read without TensorFlow or the network."""

import io
import itertools
import struct
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from fer_jax.data.cache import Arrays, cached
from fer_jax.data.classes import encode, split_name
from fer_jax.data.images import MIXED_SIZE, decode_stream, write_images
from fer_jax.data.samples import Source, Split, rows_by_split
from fer_jax.errors import InputError


def import_tfds() -> ModuleType:
    """The library, with its look-ups on Google Cloud Storage turned off."""
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError("tfds: data needs an optional part: pip install 'fer-jax[tfds]'") from error
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # it has no public switch
    return tfds


def read_tfds(name: str, size: int | None, channels: int | None) -> Source:
    """`name` is a data set in TFDS_DATA_DIR, or the folder of a prepared version."""
    tfds = import_tfds()
    from tensorflow_datasets.core import read_only_builder

    try:
        # Unlike tfds.builder, these never turn to the online catalogue.
        if (Path(name) / "dataset_info.json").is_file():
            builder = read_only_builder.builder_from_directory(name)
        else:
            builder = read_only_builder.builder_from_files(name)
    except (ValueError, OSError) as error:
        raise InputError(f"tfds:{name} is not prepared, or TFDS_DATA_DIR is not its place: {error}") from error

    info = builder.info
    image = _feature(info, tfds.features.Image, name)
    if image is None:
        raise InputError(f"tfds:{name} has no image among its features")
    label = _feature(info, tfds.features.ClassLabel, name)
    known = [split for split in info.splits if split_name(split)]
    read = known or list(info.splits)
    ids = np.array([f"{split}/{i}" for split in read for i in range(info.splits[split].num_examples)])
    parser = tfds.core.example_parser.ExampleParserNp(info.features.get_serialized_info())

    class Examples:
        """Each one's number and record, read anew on every pass."""

        def __iter__(self) -> Iterator[tuple[int, bytes]]:
            records = (record for split in read for record in _records(builder, split))
            for number, (id_, record) in enumerate(itertools.zip_longest(ids, records)):
                if id_ is None or record is None:
                    found = "more" if id_ is None else f"{number:,}"
                    raise InputError(f"tfds:{name} should have {len(ids):,} records, but has {found}")
                yield number, record

    def build(pixels: BinaryIO) -> Arrays:
        numbers = np.full(len(ids), -1)

        def load(item: tuple[int, bytes]) -> np.ndarray:
            row, example = item[0], parser.parse_example(item[1])
            numbers[row] = example[label] if label else -1
            return decode_stream(io.BytesIO(example[image]), f"tfds:{name}, example {ids[row]},")

        return write_images(pixels, Examples(), load, size, channels) | {"numbers": numbers}

    shards = [Path(shard) for split in read for shard in info.splits[split].filepaths]
    arrays = cached(Path(builder.data_dir), shards, (size, channels, MIXED_SIZE, image, label), build)

    classes, labels, notes = encode(info.features[label].names if label else [])
    labels = np.append(labels, np.int32(-1))[arrays["numbers"]]  # TFDS, too, writes -1 for no label
    if others := [split for split in info.splits if split not in read]:
        notes.append(f"These splits are not train, validation or test, and are left out: {', '.join(others)}.")
    splits = rows_by_split([split_name(id_.rpartition("/")[0]) or "" for id_ in ids])
    samples = Split(arrays["images"], labels, ids, arrays["hashes"])
    return Source(f"tfds:{name}", "tfds", classes, samples, splits, notes)


def _feature(info: Any, kind: type, name: str) -> str | None:
    """The key of the feature of this kind: the only one, or the one that supervised training uses."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    keys = [key for key in keys if key in (info.supervised_keys or ("image", "label"))] or keys
    if len(keys) > 1:
        raise InputError(f"tfds:{name} has several {kind.__name__} features to choose from: {', '.join(keys)}")
    return keys[0] if keys else None


def _records(builder: Any, split: str) -> Iterator[bytes]:
    if builder.info.file_format.value != "tfrecord":
        yield from builder.as_data_source(split, deserialize_method=import_tfds().decode.DeserializeMethod.RAW_BYTES)
        return
    # TFDS's default format, which it reads only through TensorFlow: length, checksum, record, checksum.
    for shard in map(Path, builder.info.splits[split].filepaths):
        remaining = shard.stat().st_size
        with shard.open("rb") as stream:
            while remaining:
                length = struct.unpack("<Q4x", stream.read(12))[0] if remaining >= 12 else 0
                if (remaining := remaining - length - 16) < 0:
                    raise InputError(f"{shard} is damaged or cut off")
                yield stream.read(length + 4)[:length]
