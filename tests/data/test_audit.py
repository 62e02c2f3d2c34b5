import json

import numpy as np
import pytest
from PIL import Image

from fer_jax.data import Source, Split, conflicting, flat, read
from fer_jax.data.audit import audit, describe


def test_an_audit_finds_what_was_planted(tmp_path, faces):
    a, b, c, blank = *faces[:3], np.full((48, 48), 9, np.uint8)
    rows = [
        (a, "sad", "train", "s1"),
        (a, "sad", "train", "s1"),
        (b, "sad", "train", "s2"),
        (blank, "happy", "train", "s3"),
        (a, "sad", "val", "s4"),
        (b, "happy", "test", "s5"),
        (b, "happy", "test", "s5"),
        (c, "", "test", "s2"),
    ]
    lines = ["file_name,label,split,group"]
    for i, (image, *cells) in enumerate(rows):
        Image.fromarray(image).save(tmp_path / f"{i}.png")
        lines.append(",".join([f"{i}.png", *cells]))
    (tmp_path / "metadata.csv").write_text("\n".join(lines))

    report = json.loads(json.dumps(audit(read(tmp_path))))
    expected = {
        "classes": ["happy", "sad"],
        "counts": {"train": 4, "validation": 1, "test": 3},
        "unlabelled": {"train": 0, "validation": 0, "test": 1},
        "distinct_images": 4,
        "repeated_images": 2,
        "conflicting_images": 1,
        "flat_images": 1,
        "in_train": {"validation": 1, "test": 2},
        "shared_groups": {"train/validation": 0, "train/test": 1, "validation/test": 0},
    }
    assert {key: report[key] for key in expected} == expected
    text = describe(report)
    assert ["sad", "3", "1", "0"] in [line.split() for line in text.splitlines()]
    assert "conflicting labels: 1 (such as 2.png = 5.png = 6.png)" in text
    assert "Test samples that are also in training: 2, or 66.7%" in text
    assert "Groups in both train and test: 1" in text


def test_clean_unlabelled_data_without_splits(write_images):
    report = audit(read(write_images("a.png", "b.png")))
    assert (report["counts"], report["in_train"]) == ({"all": 2}, {})
    assert "No image is repeated" in describe(report)


def test_flat_means_one_colour_not_one_value():
    images = np.tile(np.uint8([200, 0, 0]), (2, 5, 5, 1))
    images[1, 0, 4, 2] = 1
    assert flat(images).tolist() == [True, False]


def test_a_missing_label_is_no_conflict():
    hashes = np.uint64([2**64 - 1, 2**64 - 1, 2**64 - 2, 2**64 - 2, 2**64 - 1])
    assert conflicting(hashes, np.int32([0, 1, 0, -1, -1])).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("backdrop_by", ["class", "group"])
def test_a_backdrop_that_tells_the_class_is_a_warning(backdrop_by):
    """A backdrop that only tells which leaf it is must not count, though it tells the class of that leaf."""
    rng, groups = np.random.default_rng(0), np.arange(600) // 4
    labels = groups % 3
    colours = rng.integers(0, 250, (150, 3))[labels if backdrop_by == "class" else groups]
    images = np.uint8(colours[:, None, None] + rng.integers(0, 5, (600, 8, 8, 3)))
    samples = Split(images, labels, np.arange(600).astype(str), np.arange(600, dtype=np.uint64), groups.astype(str))
    report = audit(Source("leaves", "folders", list("abc"), samples))
    assert report["border_accuracy"] == pytest.approx(1 if backdrop_by == "class" else 1 / 3, abs=0.12)
    assert ("border pixels alone" in describe(report)) == (backdrop_by == "class")
