"""Writes pictures and videos with boxes and labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fer_jax.data.images import fit
from fer_jax.inference.media import Picture
from fer_jax.inference.outputs import OutputFolder
from fer_jax.inference.video_writer import VideoWriter

SMALLEST_SIDE = 192  # a smaller picture is enlarged, to have room for a label
BLUE, GREY = (0, 114, 178), (90, 90, 90)  # the second is for what is unfamiliar to the model


class Annotator:
    def __init__(self, folder: Path) -> None:
        self._folder = OutputFolder(folder)
        self._video: VideoWriter | None = None

    def add(self, picture: Picture, faces: Sequence[Mapping[str, Any]]) -> None:
        drawn = _drawn(picture.image, faces)
        if picture.time is None:
            drawn.save(self._folder.new_file(picture.source, ".jpg"), quality=92)
            return
        if picture.frame == 0 or self._video is None:
            self.close()
            self._video = VideoWriter(self._folder.new_file(picture.source, ".mp4"), drawn.size, sound=picture.file)
        self._video.write(picture.time, np.asarray(drawn))

    def close(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()


def _caption(face: Mapping[str, Any], size: int) -> tuple[str, Any]:
    """Its text and font. A class whose name no installed font can draw goes by its number."""
    name, font = face["label"], ImageFont.load_default(size)
    if not name.isascii():
        from fer_jax.runtime.fonts import fonts_for  # Matplotlib is slow to import

        if (fonts := fonts_for(name)).missing:
            name = f"class {list(face['probabilities']).index(name) + 1}"
        else:
            font = ImageFont.truetype(fonts.paths[-1], size)
    track = "" if face["track"] is None else f"#{face['track']} "
    doubt = ", unfamiliar" if face["unfamiliar"] else ""
    return f"{track}{name} {face['probabilities'][face['label']]:.0%}{doubt}", font


def _drawn(image: np.ndarray, faces: Sequence[Mapping[str, Any]]) -> Image.Image:
    picture, zoom = Image.fromarray(fit(image, None, 3)), max(1, SMALLEST_SIDE // max(image.shape[:2]))
    picture = picture.resize((picture.width * zoom, picture.height * zoom))
    pen, line = ImageDraw.Draw(picture), max(2, max(picture.size) // 400)
    for face in faces:
        x, y, width, height = (zoom * number for number in face["box"])
        if "heat" in face:
            heat = Image.fromarray(np.uint8(150 * np.array(face["heat"])))
            picture.paste((255, 40, 0), (x, y), heat.resize((width, height), Image.Resampling.BICUBIC))
        colour = GREY if face["unfamiliar"] else BLUE
        pen.rectangle((x, y, x + width - 1, y + height - 1), outline=colour, width=line)
        text, font = _caption(face, 7 * line)
        across, down = font.getlength(text) + 2 * line, 9 * line
        left, top = max(min(x, picture.width - across), 0), max(y - down, 0)
        pen.rectangle((left, top, left + across, top + down), fill=colour)
        pen.text((left + line, top), text, fill="white", font=font)
    return picture
