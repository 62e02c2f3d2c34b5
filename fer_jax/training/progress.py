"""A progress bar on a terminal, plain lines in a log, and TensorBoard events."""

import logging
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from fer_jax import files, hosts

logger = logging.getLogger(__name__)


class Progress:
    """Counts the images of `epochs` epochs, of which `done` were finished before."""

    def __init__(self, done: int, epochs: int, images_per_epoch: int, folder: Path) -> None:
        from tensorboardX import SummaryWriter

        self._epochs, self._left = epochs, (epochs - done) * images_per_epoch
        self._seen, self._since = 0, time.perf_counter()
        counts = {"initial": done * images_per_epoch, "total": epochs * images_per_epoch}
        quiet = None if hosts.leads() else True
        self._bar = tqdm(**counts, unit=" images", unit_scale=True, smoothing=0.05, leave=False, disable=quiet)
        self._folder, self._staging = folder, tempfile.TemporaryDirectory()
        self.local_folder = Path(self._staging.name) if files.in_bucket(folder) else folder
        self._events = SummaryWriter(str(self.local_folder), purge_step=done + 1)  # drops epochs that a kill undid

    def advance(self, images: int) -> None:
        self._seen += images
        self._left -= images
        self._bar.update(images)

    def finish_epoch(self, record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            if isinstance(value, float):
                self._events.add_scalar(name, value, record["epoch"])
        self._events.flush()
        self._upload()
        line = f"epoch {record['epoch']}/{self._epochs}  loss {record['loss']:.3f}"
        line += f"  validation {record['validation_accuracy']:.1%}"
        line += f"  sparsity {record['sparsity']:.1%}" if "sparsity" in record else ""
        if self._bar.disable and hosts.leads():
            rate = self._seen / (time.perf_counter() - self._since)
            logger.info("%s  %.0f images/s  %s left", line, rate, tqdm.format_interval(self._left / rate))
        else:
            self._bar.set_description_str(line)
        self._seen, self._since = 0, time.perf_counter()

    def _upload(self) -> None:
        for file in filter(Path.is_file, Path(self._staging.name).rglob("*")):
            files.upload(file, self._folder / file.relative_to(self._staging.name).as_posix())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._events.close()
        self._upload()
        self._staging.cleanup()
