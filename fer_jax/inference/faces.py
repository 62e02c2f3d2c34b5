"""Finds faces with OpenCV's Haar cascade, whose boxes frame a face as FER2013's crops do."""

import threading
from collections.abc import Iterable
from pathlib import Path

import cv2
import cv2.data
import numpy as np

Box = tuple[int, int, int, int]  # x, y, width, height

WINDOW = 20  # the cascade's side, and so the smallest face, in pixels
SCANNED_SIDE = 1280  # a larger picture is scanned at this size, unless smaller faces are asked for
CLOSE_UP = 40  # the side at which a candidate is examined
VOTES = 5  # overlapping hits that make a candidate a face

_local = threading.local()


def find_faces(image: np.ndarray, min_face: int | None = None) -> list[Box]:
    """A quick, lenient scan of the whole picture, and then a close look at each candidate."""
    grey = to_grey(image)
    return confirm(grey, candidates(grey, min_face))


def to_grey(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image[..., 0]) if image.shape[2] == 1 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def candidates(grey: np.ndarray, min_face: int | None = None) -> list[Box]:
    scale = min(1, WINDOW / min_face if min_face else SCANNED_SIDE / max(grey.shape))
    size = [max(1, round(side * scale)) for side in grey.shape[::-1]]
    small = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    margin = max(4, min(small.shape) // 16)  # lets the window overhang, for a face at the edge
    hits = _cascade().detectMultiScale(np.pad(small, margin, "edge"), scaleFactor=1.2, minNeighbors=1)
    return [_whole(np.subtract(hit, [margin, margin, 0, 0]) / scale) for hit in hits]


def confirm(grey: np.ndarray, near: Iterable[Box]) -> list[Box]:
    """The faces at or close to these boxes, each once, from left to right."""
    found: list[Box] = []
    for box in sorted(near, key=lambda box: -box[2]):
        if any(_holds_centre(face, box) for face in found):
            continue
        x, y, side, _ = box
        left, top = x - side // 2, y - side // 2
        around = cut(grey, (left, top, 2 * side, 2 * side))
        interpolation = cv2.INTER_AREA if side > CLOSE_UP else cv2.INTER_LINEAR
        hits, votes = _cascade().detectMultiScale2(
            cv2.resize(around, (2 * CLOSE_UP,) * 2, interpolation=interpolation),
            scaleFactor=1.06,
            minNeighbors=VOTES - 1,
            minSize=(CLOSE_UP * 2 // 3,) * 2,
            maxSize=(CLOSE_UP * 3 // 2,) * 2,
        )
        if len(hits):
            face = _whole(np.array(hits)[np.argmax(votes)] * side / CLOSE_UP + [left, top, 0, 0])
            if not any(_holds_centre(other, face) for other in found):
                found.append(face)
    return sorted(found)


def squared(box: Box) -> Box:
    x, y, width, height = box
    side = (width + height) / 2
    return _whole([x + (width - side) / 2, y + (height - side) / 2, side, side])


def clipped(box: Box, image: np.ndarray) -> Box:
    """The part of the box that lies in the picture, which is at least its nearest pixel."""
    height, width = image.shape[:2]
    x, y = min(max(box[0], 0), width - 1), min(max(box[1], 0), height - 1)
    return x, y, max(min(box[0] + box[2], width) - x, 1), max(min(box[1] + box[3], height) - y, 1)


def cut(image: np.ndarray, box: Box) -> np.ndarray:
    """The pixels of a box. Where it leaves the picture, the edge is repeated."""
    x, y, width, height = box
    if clipped(box, image) == box:
        return image[y : y + height, x : x + width]
    return image.take(np.arange(y, y + height), 0, mode="clip").take(np.arange(x, x + width), 1, mode="clip")


def _whole(numbers: Iterable[float]) -> Box:
    x, y, width, height = (round(float(number)) for number in numbers)
    return x, y, width, height


def _holds_centre(box: Box, other: Box) -> bool:
    return all(box[i] <= other[i] + other[i + 2] / 2 <= box[i] + box[i + 2] for i in (0, 1))


def _cascade() -> "cv2.CascadeClassifier":
    """One for each thread, since a cascade keeps the picture that it is scanning."""
    if not hasattr(_local, "cascade"):
        _local.cascade = cv2.CascadeClassifier(str(Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")))
    return _local.cascade
