"""Turns inputs into the crops that a model is to see."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fer_jax.data.images import fit, in_parallel
from fer_jax.errors import InputError
from fer_jax.inference import faces, media
from fer_jax.inference.faces import Box
from fer_jax.inference.media import Input, Picture

Detector = Callable[[np.ndarray], Iterable[Sequence[float]]]  # an RGB picture to (x, y, width, height) boxes

CROP_SIDE = 64  # a picture up to this size, or to the model's, is taken for a crop
SCAN_EVERY = 6  # frames


class Located(NamedTuple):
    picture: Picture  # without its pixels, unless they are to be drawn on
    boxes: list[Box]
    crops: list[np.ndarray]


class Failure(NamedTuple):
    source: str
    error: InputError


@dataclasses.dataclass(frozen=True)
class Locator:
    size: int
    channels: int
    cropped: bool | None  # None leaves it to the picture's size
    detector: Detector | None
    min_face: int | None
    keep_pixels: bool
    _one_at_a_time: Any = dataclasses.field(default_factory=threading.Lock)  # for a caller's detector

    def __call__(self, inputs: list[Input]) -> Iterator[Located | Failure]:
        """Everything in the inputs, in their order. One that cannot be read does not stop the rest."""
        for kind, items in itertools.groupby(inputs, lambda item: item.kind):
            if kind == "still":
                yield from in_parallel(self._still, items, chunk=1)
                continue
            for item in items:
                try:
                    if kind == "video":
                        yield from self._video(media.frames(item))
                    else:
                        yield from map(self._whole, media.rows(item))
                except InputError as error:
                    yield Failure(item.name, error)

    def _still(self, item: Input) -> Located | Failure:
        try:
            picture = media.still(item)
        except InputError as error:
            return Failure(item.name, error)
        return self._alone(picture)

    def _alone(self, picture: Picture) -> Located:
        if self._is_crop(picture):
            return self._whole(picture)
        if self.detector is None:
            return self._cut(picture, faces.find_faces(picture.image, self.min_face))
        with self._one_at_a_time:
            boxes = [_checked(box, picture) for box in self.detector(fit(picture.image, None, 3))]
        return self._cut(picture, boxes, faces.squared)

    def _video(self, frames: Iterator[Picture]) -> Iterator[Located]:
        """Scans the first frame and every few after it. Between them, it looks near the faces on either side."""
        last: list[Box] = []
        for window in _windows(frames):
            if self.detector or self._is_crop(window[0]):
                yield from map(self._alone, window)
                continue
            ahead = faces.find_faces(window[-1].image, self.min_face)
            for picture in window:
                last = faces.confirm(faces.to_grey(picture.image), last + ahead)
                yield self._cut(picture, last)

    def _is_crop(self, picture: Picture) -> bool:
        small = max(picture.image.shape[:2]) <= max(CROP_SIDE, self.size) and not self.detector
        return small if self.cropped is None else self.cropped

    def _whole(self, picture: Picture) -> Located:
        return self._cut(picture, [(0, 0, picture.image.shape[1], picture.image.shape[0])])

    def _cut(self, picture: Picture, boxes: Iterable[Box], frame: Callable[[Box], Box] = lambda box: box) -> Located:
        image, boxes = picture.image, list(boxes)
        crops = [np.array(fit(faces.cut(image, frame(box)), self.size, self.channels)) for box in boxes]
        kept = picture if self.keep_pixels else picture._replace(image=np.zeros((0, 0, 1), np.uint8))
        return Located(kept, [faces.clipped(box, image) for box in boxes], crops)


def _windows(frames: Iterator[Picture]) -> Iterator[list[Picture]]:
    """The first frame, and then a few at a time. Those before a damaged part still count."""
    window: list[Picture] = []
    try:
        for number, picture in enumerate(frames):
            window.append(picture)
            if number % SCAN_EVERY == 0:
                yield window
                window = []
    except InputError:
        if window:
            yield window
        raise
    if window:
        yield window


def _checked(box: Sequence[float], picture: Picture) -> Box:
    (height, width, _), numbers = picture.image.shape, np.asarray(box, float)
    if numbers.shape == (4,) and np.isfinite(numbers).all():
        x, y, across, down = numbers.round().astype(int).tolist()
        if 1 < across <= 2 * width and 1 < down <= 2 * height and -across < x < width and -down < y < height:
            return x, y, across, down
    raise InputError(
        f"{picture.source}: {box!r} is not a box (x, y, width, height), in pixels, in a {width}×{height} picture"
    )
