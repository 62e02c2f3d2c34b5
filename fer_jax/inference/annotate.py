"""Writes pictures and videos with boxes and labels. It only ever makes new files."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fer_jax.data.images import fit
from fer_jax.errors import InputError
from fer_jax.inference.media import Picture

SMALLEST_SIDE = 192  # a smaller picture is enlarged, to have room for a label
COLOUR = (0, 114, 178)


class Annotator:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} cannot take the annotated files: {error.strerror}") from None
        self._folder, self._video = folder, cv2.VideoWriter()
        self._numbers: dict[str, Any] = {}

    def draw(self, picture: Picture, faces: Sequence[Mapping[str, Any]]) -> None:
        drawn = _drawn(picture.image, faces)
        if picture.frame is None:
            drawn.save(self._new_file(picture.source, ".jpg"), quality=92)
            return
        if picture.frame == 0:
            path = self._new_file(picture.source, ".mp4")
            rate = picture.rate if picture.rate and picture.rate > 0 else 30
            if not self._video.open(str(path.resolve()), cv2.VideoWriter.fourcc(*"mp4v"), rate, drawn.size):
                raise InputError(f"{path} cannot be written as a video")
        self._video.write(cv2.cvtColor(np.asarray(drawn), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._video.release()

    def _new_file(self, source: str, suffix: str) -> Path:
        """Named after the source, with a number if that is taken. Creating it is what claims the name."""
        stem = re.sub(r"\.\w+(?=(#\d+)?$)", "", Path(source).name).replace(":", "-")
        numbers = self._numbers.setdefault(stem + suffix, itertools.count(1))
        while True:
            number = next(numbers)
            path = self._folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}"
            with contextlib.suppress(FileExistsError):
                path.touch(exist_ok=False)
                return path


def _drawn(image: np.ndarray, faces: Sequence[Mapping[str, Any]]) -> Image.Image:
    picture, zoom = Image.fromarray(fit(image, None, 3)), max(1, SMALLEST_SIDE // max(image.shape[:2]))
    picture = picture.resize((picture.width * zoom, picture.height * zoom))
    pen, line = ImageDraw.Draw(picture), max(2, max(picture.size) // 400)
    for face in faces:
        x, y, width, height = (zoom * number for number in face["box"])
        if "heat" in face:
            heat = Image.fromarray(np.uint8(150 * np.array(face["heat"])))
            picture.paste((255, 40, 0), (x, y), heat.resize((width, height), Image.Resampling.BICUBIC))
        pen.rectangle((x, y, x + width - 1, y + height - 1), outline=COLOUR, width=line)
        text, font = f"{face['label']} {face['probabilities'][face['label']]:.0%}", ImageFont.load_default(7 * line)
        across, down = font.getlength(text) + 2 * line, 9 * line
        left, top = max(min(x, picture.width - across), 0), max(y - down, 0)
        pen.rectangle((left, top, left + across, top + down), fill=COLOUR)
        pen.text((left + line, top), text, fill="white", font=font)
    return picture
