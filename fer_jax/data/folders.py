"""Image files whose folders give their class and split."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fer_jax.data.cache import cached
from fer_jax.data.classes import encode, expression, split_name
from fer_jax.data.images import MIXED_SIZE, decode, is_image, write_images
from fer_jax.data.samples import Source, Split, rows_by_split
from fer_jax.data.signatures import HEAD, refuse_stand_in
from fer_jax.errors import InputError

LITTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r"})
CK_FRAME = re.compile(r"(?:^|/)(S\d{3})_\d{3}_\d{8}[^/]*$")  # subject, sequence, frame
FER2013_TEST_FILE = re.compile(r"/(PublicTest|PrivateTest)_[^/]*$")


@dataclass(frozen=True)
class Entry:
    """An image file and what is known of it. An empty field is unknown."""

    id: str  # its path under the root, with forward slashes
    label: str = ""
    split: str = ""
    group: str = ""


def list_files(root: Path) -> list[str]:
    """The sorted paths of all files under `root`, without system litter and hidden files."""

    def walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in ancestors:  # a link back up the tree
            return
        for item in list(os.scandir(folder)):
            if item.name.startswith(".") or item.name.lower() in LITTER:
                continue
            if item.is_dir():
                yield from walk(item.path, f"{prefix}{item.name}/", ancestors | {real})
            else:
                yield prefix + item.name

    return sorted(walk(str(root), "", frozenset()))


def read_folders(root: Path, files: list[str], size: int | None, channels: int | None) -> Source:
    images = [name for name in files if is_image(root / name)]
    if not images:
        for name in files:
            with (root / name).open("rb") as stream:
                if head := stream.read(HEAD):
                    refuse_stand_in(root / name, head)
        raise InputError(f"{root} holds no images, and no fer2013.csv")
    entries = entries_by_folder(images)
    notes = left_out(set(files) - set(images), "that are not images")
    notes += left_out(set(images) - {entry.id for entry in entries}, "outside the class and split folders")
    return read_entries(root, entries, "folders", notes, size, channels)


def entries_by_folder(paths: list[str]) -> list[Entry]:
    """Reads `[wrapper/][split/]class/.../file` in each path. Paths that do not fit the rest are omitted."""
    parts = {path: path.split("/") for path in paths}
    while _is_wrapped(list(parts.values())):
        parts = {path: p[1:] for path, p in parts.items() if len(p) > 1}

    tops = {p[0]: split_name(p[0]) for p in parts.values() if len(p) > 1}
    # A folder of pictures of trains among other classes is no split.
    has_splits = bool(tops) and (all(tops.values()) or any(len(p) > 2 and tops[p[0]] for p in parts.values()))
    if has_splits:
        placed = [(path, split, p[1:]) for path, p in parts.items() if (split := tops.get(p[0]))]
    else:
        placed = [(path, "", p) for path, p in parts.items()]
    with_classes = {split for _, split, p in placed if len(p) > 1}
    return _tell_test_splits_apart(
        [
            Entry(path, p[0] if len(p) > 1 else "", split)
            for path, split, p in placed
            if len(p) > 1 or split not in with_classes
        ]
    )


def _is_wrapped(paths: list[list[str]]) -> bool:
    """Whether one folder holds all the others, as unpacking an archive often leaves it."""
    tops = {p[0] for p in paths if len(p) > 1}
    return len(tops) == 1 and not (split_name(*tops) or expression(*tops)) and all(len(p) != 2 for p in paths)


def _tell_test_splits_apart(entries: list[Entry]) -> list[Entry]:
    """The JPEG copy of FER2013 has both test splits in one folder, and says which in each file's name."""
    held_out = [entry for entry in entries if entry.split not in ("", "train")]
    prefixes = {entry.id: match[1] for entry in held_out if (match := FER2013_TEST_FILE.search(entry.id))}
    if len(prefixes) < len(held_out) or len(set(prefixes.values())) < 2 or len({e.split for e in held_out}) > 1:
        return entries
    return [replace(e, split=split_name(prefixes[e.id]) or "") if e.id in prefixes else e for e in entries]


def left_out(names: set[str], reason: str) -> list[str]:
    """A note on files that are no samples, if there are any."""
    if not names:
        return []
    examples = ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
    return [f"Files {reason} are left out: {examples}."]


def read_entries(
    root: Path, entries: list[Entry], layout: str, notes: list[str], size: int | None, channels: int | None
) -> Source:
    """Decodes the entries' images, and numbers their classes."""
    paths = [root / entry.id for entry in entries]
    arrays = cached(
        root, paths, (size, channels, MIXED_SIZE), lambda pixels: write_images(pixels, paths, decode, size, channels)
    )
    classes, labels, class_notes = encode([entry.label for entry in entries])
    groups, group_notes = _groups(entries)
    samples = Split(arrays["images"], labels, np.array([e.id for e in entries]), arrays["hashes"], groups)
    splits = rows_by_split([entry.split for entry in entries])
    return Source(str(root), layout, classes, samples, splits, notes + class_notes + group_notes)


def _groups(entries: list[Entry]) -> tuple[np.ndarray | None, list[str]]:
    groups, notes = [entry.group for entry in entries], []
    if not any(groups):
        groups = [match[1] if (match := CK_FRAME.search(entry.id)) else "" for entry in entries]
        if not any(groups):
            return None, []
        notes.append(f"The file names are those of CK+ frames, from {len(set(groups) - {''})} subjects.")
    if alone := groups.count(""):
        notes.append(f"{alone:,} images have no group, so each counts as a group of its own.")
    return np.array([group or entry.id for group, entry in zip(groups, entries, strict=True)]), notes
