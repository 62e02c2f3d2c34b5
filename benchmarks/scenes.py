"""Pictures with FER2013's faces enlarged and pasted into them, for the benchmarks of `predict`."""

import numpy as np
from PIL import Image


def backdrop(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Noise at several scales, so that a detector has about as much to reject as in a photo."""
    layers = [
        Image.fromarray(rng.integers(0, 256, (cells, cells * 4 // 3, 3), np.uint8)).resize(
            size, Image.Resampling.BICUBIC
        )
        for cells in (4, 16, 64, 256)
    ]
    return Image.blend(Image.blend(layers[0], layers[1], 0.4), Image.blend(layers[2], layers[3], 0.4), 0.3)


def pasted(picture: Image.Image, face: np.ndarray, x: int, y: int, side: int) -> Image.Image:
    picture = picture.copy()
    picture.paste(Image.fromarray(face[..., 0]).resize((side, side), Image.Resampling.BICUBIC), (x, y))
    return picture
