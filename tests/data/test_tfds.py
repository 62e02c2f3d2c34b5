import json
import socket
import struct
from pathlib import Path

import numpy as np
import pytest

from fer_jax.data import read
from fer_jax.errors import InputError


@pytest.fixture
def prepared(tmp_path, fer_csv, monkeypatch):
    """FER2013's twelve rows, prepared by our builder, with every look-up and connection forbidden."""
    attempts = []

    def forbid(*args, **kwargs):
        attempts.append(args)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", forbid)
    monkeypatch.setattr(socket.socket, "connect", forbid)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    pytest.importorskip("tensorflow_datasets")
    from fer_jax.data.tfds_builder import Fer2013

    builder = Fer2013(csv=fer_csv)
    builder.download_and_prepare()
    yield builder
    assert not attempts


def assert_same(source, reference):
    assert source.classes == reference.classes
    assert list(source.splits) == list(reference.splits)
    for name, rows in reference.splits.items():
        ours, theirs = source.samples.take(source.splits[name]), reference.samples.take(rows)
        for column in ("images", "labels", "hashes"):
            np.testing.assert_array_equal(getattr(ours, column), getattr(theirs, column))


def test_a_prepared_set_reads_as_its_csv_does(prepared, fer_csv, faces):
    assert_same(read("tfds:fer2013"), read(fer_csv))
    np.testing.assert_array_equal(prepared.as_data_source("test")[1]["image"][..., 0], faces[11])
    with pytest.raises(InputError, match="tfds:mnist is not prepared"):
        read("tfds:mnist")


def test_the_tfrecord_format_reads_without_tensorflow(prepared, fer_csv):
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    folder = Path(prepared.data_dir)
    for shard in folder.glob("*.array_record-*"):
        records = ArrayRecordDataSource(str(shard))
        framed = [struct.pack(f"<Q4x{len(records[i])}s4x", len(records[i]), records[i]) for i in range(len(records))]
        shard.with_name(shard.name.replace("array_record", "tfrecord")).write_bytes(b"".join(framed))
    info = folder / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    assert_same(read(f"tfds:{folder}"), read(fer_csv))

    (shard,) = folder.glob("*-test.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"test\.tfrecord.* cut off"):
        read(f"tfds:{folder}")
