"""FER2013 as a TensorFlow Datasets builder. Importing this module imports TFDS."""

import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from fer_jax.data.classes import FER2013_CLASSES
from fer_jax.data.fer2013 import SIDE
from fer_jax.data.loading import read
from fer_jax.data.samples import Split
from fer_jax.data.tfds import import_tfds

tfds: Any = import_tfds()

Examples = Iterator[tuple[int, dict[str, Any]]]


class Fer2013(tfds.core.GeneratorBasedBuilder):
    """The 48×48 grey faces of the FER2013 challenge, in the order of its CSV file."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put fer2013.csv, from the FER2013 challenge on Kaggle, in `manual_dir`."

    def __init__(self, *, csv: str | os.PathLike[str] | None = None, **kwargs: Any) -> None:
        self._csv = csv
        kwargs.setdefault("file_format", "array_record")  # TFDS's default needs TensorFlow
        super().__init__(**kwargs)

    def _info(self) -> Any:
        features = {
            "image": tfds.features.Image(shape=(SIDE, SIDE, 1), encoding_format="png"),
            "label": tfds.features.ClassLabel(names=list(FER2013_CLASSES)),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Examples]:
        source = read(self._csv or dl_manager.manual_dir / "fer2013.csv", size=SIDE, channels=1)
        splits = source.splits or {"train": np.arange(len(source.samples))}
        return {name: self._generate_examples(source.samples.take(rows)) for name, rows in splits.items()}

    def _generate_examples(self, samples: Split) -> Examples:
        for row, (image, label) in enumerate(zip(samples.images, samples.labels, strict=True)):
            png = io.BytesIO()  # TFDS would encode an array with TensorFlow
            Image.fromarray(image[..., 0]).save(png, "PNG")
            yield row, {"image": png.getvalue(), "label": int(label)}
