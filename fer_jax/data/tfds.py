"""Image sets that TensorFlow Datasets has prepared, read without TensorFlow or the network."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fer_jax.data.cache import Arrays, cached
from fer_jax.data.classes import encode, split_name
from fer_jax.data.images import MIXED_SIZE, decode_stream, gather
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

    def build() -> Arrays:
        examples = [parser.parse_example(record) for split in read for record in _records(builder, split)]
        if len(examples) != len(ids):
            raise InputError(f"tfds:{name} should have {len(ids):,} records, but has {len(examples):,}")

        def load(i: int) -> np.ndarray:
            return decode_stream(io.BytesIO(examples[i][image]), f"tfds:{name}, example {ids[i]},")

        images, hashes = gather(range(len(ids)), load, size, channels)
        numbers = np.array([example[label] if label else -1 for example in examples], int)
        return {"images": images, "hashes": hashes, "numbers": numbers}

    shards = [Path(shard) for split in read for shard in info.splits[split].filepaths]
    arrays = cached(Path(builder.data_dir), shards, (size, channels, MIXED_SIZE, image, label), build)

    classes, labels, notes = encode(info.features[label].names if label else [])
    labels = np.append(labels, np.int32(-1))[arrays["numbers"]]  # TFDS, too, writes -1 for no label
    if others := [split for split in info.splits if split not in read]:
        notes.append(f"These splits are not train, validation or test, and are left out: {', '.join(others)}.")
    splits = rows_by_split([split_name(id_.rpartition("/")[0]) or "" for id_ in ids])
    return Source(
        f"tfds:{name}", "tfds", classes, Split(arrays["images"], labels, ids, arrays["hashes"]), splits, notes
    )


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
