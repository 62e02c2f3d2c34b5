"""What can be predicted on: pictures, folders of them, FER2013's CSV files, video files and cameras."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from fer_jax.data import read
from fer_jax.data.folders import list_files
from fer_jax.data.images import SUFFIXES, as_image, conform
from fer_jax.errors import InputError

# Playlists, which FFmpeg would follow to other files and hosts, are not among them.
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"})
_UNREAD_PHOTOS = frozenset({".heic", ".heif", ".avif"})  # in a folder, these are reported and not passed over
_COUNTED = frozenset({".mp4", ".m4v", ".mov", ".avi"})  # the others only estimate their number of frames


class Input(NamedTuple):
    name: str
    kind: str  # still, table or video
    content: Any  # a path, an array or a camera's number; or an InputError, if it is known to be unreadable


class Picture(NamedTuple):
    source: str
    image: np.ndarray  # uint8 (height, width, channels), upright
    frame: int | None = None
    time: float | None = None  # seconds into the video
    rate: float | None = None  # the video's frames a second


def list_inputs(inputs: Any, skipped: Path | None = None) -> list[Input]:
    """Takes one input or a list. A folder stands for the pictures and videos in it, but none in `skipped`."""
    if hasattr(inputs, "shape"):
        several = len(inputs.shape) == 4 or (len(inputs.shape) == 3 and min(inputs.shape[0], inputs.shape[2]) > 4)
        inputs = conform(inputs, None, None) if several else [inputs]
    elif isinstance(inputs, str | os.PathLike) or not hasattr(inputs, "__iter__"):
        inputs = [inputs]
    listed = []
    for number, item in enumerate(inputs):
        if not isinstance(item, str | os.PathLike):
            listed.append(Input(str(number), "still", as_image(item)))
        elif not Path(item).exists() and (camera := re.fullmatch(r"camera(?::(\d+))?", os.fspath(item))):
            listed.append(Input(camera[0], "video", int(camera[1] or 0)))
        else:
            listed += _folder(Path(item), skipped) if Path(item).is_dir() else [_file(Path(item))]
    return listed


def _file(path: Path) -> Input:
    table = path.name.lower().endswith((".csv", ".csv.gz"))
    return Input(str(path), "video" if path.suffix.lower() in VIDEO_SUFFIXES else "table" if table else "still", path)


def _folder(folder: Path, skipped: Path | None) -> list[Input]:
    wanted = SUFFIXES | VIDEO_SUFFIXES | _UNREAD_PHOTOS
    paths = [folder / name for name in list_files(folder) if Path(name).suffix.lower() in wanted]
    if skipped and folder.resolve() in skipped.resolve().parents:
        paths = [path for path in paths if skipped.resolve() not in path.resolve().parents]
    if not paths:
        return [Input(str(folder), "still", InputError(f"{folder} holds no pictures or videos"))]
    return [_file(path) for path in paths]


def picture_count(item: Input) -> int:
    """About how many still pictures an input holds, without reading it."""
    if item.kind == "table" and item.content.is_file():
        return item.content.stat().st_size // 8000  # the bytes of a FER2013 row
    return int(item.kind == "still")


def still(item: Input) -> Picture:
    if isinstance(item.content, InputError):
        raise item.content
    return Picture(item.name, as_image(item.content))


def rows(item: Input) -> Iterator[Picture]:
    samples = read(item.content).samples
    return (Picture(f"{item.name}#{row}", image) for row, image in zip(samples.ids, samples.images, strict=True))


def frames(item: Input) -> Iterator[Picture]:
    is_file = isinstance(item.content, Path)
    if is_file and not item.content.is_file():
        raise InputError(f"{item.name}: no such file")
    capture = (
        cv2.VideoCapture(str(item.content.resolve()), cv2.CAP_FFMPEG) if is_file else cv2.VideoCapture(item.content)
    )
    count, stated, rate = 0, capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    began = time.monotonic()
    try:
        while (image := capture.read()[1]) is not None:
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if is_file else time.monotonic() - began
            yield Picture(item.name, cv2.cvtColor(image, cv2.COLOR_BGR2RGB), count, round(seconds, 3), rate)
            count += 1
    finally:
        capture.release()
    if not count:
        raise InputError(f"{item.name} cannot be read as a video" if is_file else f"{item.name} cannot be opened")
    if is_file and item.content.suffix.lower() in _COUNTED and count < 0.9 * stated:
        raise InputError(f"{item.name} is damaged or cut off: {count:,} of its {stated:,.0f} frames could be read")
