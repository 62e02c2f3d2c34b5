"""A progress bar on a terminal, plain lines in a log, and TensorBoard events."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

logger = logging.getLogger(__name__)


class Progress:
    """Counts images, from `done` up to `total`."""

    def __init__(self, done: int, total: int, epochs: int, folder: Path) -> None:
        from tensorboardX import SummaryWriter

        self._epochs, self._left, self._seen, self._started = epochs, total - done, 0, time.perf_counter()
        self._bar = tqdm(
            initial=done,
            total=total,
            unit=" images",
            unit_scale=True,
            smoothing=0.05,
            leave=False,
            disable=None,
        )
        self._events = SummaryWriter(str(folder))

    def advance(self, images: int) -> None:
        self._seen += images
        self._bar.update(images)

    def finish_epoch(self, record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            if name != "epoch" and isinstance(value, float):
                self._events.add_scalar(name, value, record["epoch"])
        self._events.flush()
        state = f"epoch {record['epoch']}/{self._epochs}  loss {record['loss']:.3f}  validation {record['validation_accuracy']:.1%}"
        state += f"  sparsity {record['sparsity']:.1%}" if "sparsity" in record else ""
        if self._bar.disable:
            rate = self._seen / (time.perf_counter() - self._started)
            logger.info(
                "%s  %.0f images/s  %s left",
                state,
                rate,
                tqdm.format_interval((self._left - self._seen) / rate),
            )
        else:
            self._bar.set_description_str(state)

    def close(self) -> None:
        self._bar.close()
        self._events.close()
