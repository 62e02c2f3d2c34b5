"""TensorBoard events."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fer_jax.runtime import files


class Events:
    """Of a run that goes on after `done` epochs. For a bucket they gather in `local_folder`, and are copied over."""

    def __init__(self, folder: Path, done: int) -> None:
        # Not SummaryWriter: its thread dies on a full disk, and the training then waits for it forever.
        with _without_pytorch():
            from tensorboardX.event_file_writer import EventsWriter

        self._folder, self._staging = folder, tempfile.TemporaryDirectory()
        self._uploaded: dict[Path, int] = {}
        self.local_folder = Path(self._staging.name) if files.in_bucket(folder) else folder
        self.local_folder.mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(self.local_folder / "events"))
        self._write(step=done + 1, session_log={"status": "START"})  # drops the epochs that a kill undid

    def add(self, record: Mapping[str, Any]) -> None:
        scalars = [{"tag": name, "simple_value": value} for name, value in record.items() if isinstance(value, float)]
        self._write(step=record["epoch"], summary={"value": scalars})

    def close(self) -> None:
        self._writer.close()
        self._staging.cleanup()

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write_event(Event(wall_time=time.time(), **fields))
        self._writer.flush()
        for file in filter(Path.is_file, Path(self._staging.name).rglob("*")):
            if self._uploaded.get(file) != file.stat().st_size:
                with contextlib.suppress(Exception):  # a bucket's client has errors of its own; the next epoch retries
                    files.upload(file, self._folder / file.relative_to(self._staging.name).as_posix())
                    self._uploaded[file] = file.stat().st_size


@contextlib.contextmanager
def _without_pytorch() -> Iterator[None]:
    """Where it is installed, tensorboardX would import it for a type annotation, which takes two seconds."""
    hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules["torch"]
