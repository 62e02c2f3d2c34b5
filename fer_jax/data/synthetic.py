"""Drawn faces, so that the whole pipeline runs without any download."""

import numpy as np

from fer_jax.data.classes import FER2013_CLASSES
from fer_jax.data.images import gather
from fer_jax.data.samples import Source, Split, rows_by_split

SIDE = 48
PER_CLASS = {"train": 300, "validation": 50, "test": 50}
NOTE = "The faces are synthetic drawings: their scores say nothing about photographs."

# Each expression's mean pose, in the order of FER2013_CLASSES.
POSES = np.array(
    [  # brow lift, brow slant, eye opening, smile, mouth opening, mouth width, nose wrinkle
        [-0.7, -1.0, -0.2, -0.3, 0.1, -0.5, 0.0],
        [-0.5, -0.4, -0.9, -0.6, 0.4, 0.1, 1.0],
        [0.5, 0.8, 0.8, -0.4, 0.6, 0.8, 0.0],
        [0.1, 0.0, -0.2, 1.0, 0.5, 0.9, 0.0],
        [0.0, 1.0, -0.5, -1.0, 0.0, 0.0, 0.0],
        [1.0, 0.0, 1.0, 0.0, 1.3, -0.8, 0.0],
        [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    ]
)
POSE_SPREAD = 0.33  # enough for neighbouring expressions to overlap a little


def read_synthetic(size: int | None, channels: int | None) -> Source:
    rng = np.random.default_rng(2013)
    classes = len(FER2013_CLASSES)
    labels = np.concatenate([rng.permutation(n * classes) % classes for n in PER_CLASS.values()])
    faces = np.concatenate([draw_faces(part, rng) for part in np.array_split(labels, 100)])
    images, hashes = gather(faces, np.asarray, size, channels)
    samples = Split(images, labels.astype(np.int32), np.arange(len(labels)).astype(str), hashes)
    splits = rows_by_split([name for name, n in PER_CLASS.items() for _ in range(n * classes)])
    return Source("synthetic", "synthetic", list(FER2013_CLASSES), samples, splits, [NOTE])


def draw_faces(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """uint8 (N, 48, 48, 1). Coordinates run from -1 to 1 across the picture, and y points down."""

    def between(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (len(labels), 1, 1)).astype(np.float32)

    pose = POSES[labels] * between(0.75, 1.2)[:, 0] + rng.normal(0, POSE_SPREAD, (len(labels), 7))
    lift, slant, eye, smile, gape, width, wrinkle = pose.T.astype(np.float32)[..., None, None]

    rows, columns = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].astype(np.float32)
    angle, zoom = between(-0.22, 0.22), between(0.88, 1.12)
    across, down = (columns - between(-0.1, 0.1)) / zoom, (rows - between(-0.1, 0.1)) / zoom
    x, y = across * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - across * np.sin(angle)
    side = np.abs(x)  # draws the left and the right half at once
    canvas = between(0.1, 0.9) + between(-0.2, 0.2) * columns + between(-0.2, 0.2) * rows

    def paint(shade: np.ndarray, depth: np.ndarray) -> None:
        """Covers where `depth`, the distance inside a shape, is positive, with an edge one pixel wide."""
        canvas[...] += (shade - canvas) * np.clip(depth * (SIDE / 2) + 0.5, 0, 1)

    skin, hair, head = between(0.45, 0.85), between(0.03, 0.3), between(0.68, 0.82)
    ink = skin * between(0.1, 0.35)
    paint(hair, _ellipse(x, y + 0.2, head + between(0, 0.14), 0.85))
    face = np.minimum(_ellipse(x, y - 0.03, head, 0.95), y + between(0.62, 0.85) - 0.3 * x * x)
    paint(skin * (1 - 0.25 * x * x), face)

    from_eye, eye_level = side - between(0.28, 0.35), y + between(0.13, 0.2)
    white = _ellipse(from_eye, eye_level, 0.16, np.maximum(0.075 + 0.045 * eye, 0.02))
    paint(ink, white + 0.02)
    paint(skin + 0.2, white - 0.01)
    paint(ink, np.minimum(white, _ellipse(from_eye, eye_level, 0.06, 0.06)))
    brow = eye_level + 0.23 + 0.07 * lift - 0.45 * slant * from_eye - 0.8 * from_eye**2
    paint(hair, np.minimum(between(0.025, 0.05) - np.abs(brow), 0.19 - np.abs(from_eye)))

    paint(skin * 0.6, _ellipse(x, y - 0.2, between(0.08, 0.13), 0.035))
    fold = np.minimum(0.02 - np.abs(y + 0.1 - 1.3 * side), 0.1 - np.abs(side - 0.22))
    paint(skin * (1 - 0.6 * np.clip(wrinkle, 0, 1)), fold)

    half_width, opening = 0.28 + 0.08 * width, 0.03 + 0.11 * np.maximum(gape, 0)
    lips = y - between(0.48, 0.56) + 0.13 * smile * (np.minimum((x / half_width) ** 2, 2) - 0.4)
    paint(ink, _ellipse(x, lips, half_width, opening))

    lit = canvas * (between(0.8, 1.1) + between(-0.25, 0.25) * columns)
    noisy = lit + between(0.01, 0.06) * rng.standard_normal(lit.shape, np.float32)
    return np.rint(np.clip(noisy, 0, 1) * 255).astype(np.uint8)[..., None]


def _ellipse(x: np.ndarray, y: np.ndarray, wide: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
    """Roughly the distance inside an ellipse with these half axes; negative outside it."""
    shorter = np.minimum(wide, high, dtype=np.float32)
    return (1 - np.sqrt((x / wide) ** 2 + (y / high) ** 2)) * shorter
