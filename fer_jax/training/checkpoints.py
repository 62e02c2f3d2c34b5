"""Orbax checkpoints of a training run: its arrays, and its history by epoch."""

import logging
import shutil
from pathlib import Path
from typing import Any

import jax

from fer_jax.errors import InputError
from fer_jax.runtime import files, hosts
from fer_jax.runtime.checksums import array_checksum

logger = logging.getLogger(__name__)

SPARE_BYTES = 2**20  # for a checkpoint's history and indexes

History = list[dict[str, Any]]


class Checkpoints:
    """Keeps the two newest. Arrays are stored as the host's, so they restore on any number of devices.

    Of several hosts, only the leader reads and writes.
    """

    def __init__(self, folder: Path) -> None:
        if not hosts.leads():
            return
        import orbax.checkpoint as ocp  # slow to import, and `train_step` does without it

        folder.mkdir(parents=True, exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            multiprocessing_options=alone,
        )
        handlers = {
            "arrays": ocp.StandardCheckpointHandler(multiprocessing_options=alone),
            "history": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        }
        self._args = ocp.args
        absolute = folder if files.in_bucket(folder) else folder.resolve()  # which would make a bucket's path local
        self._manager = ocp.CheckpointManager(absolute, options=options, item_handlers=handlers)

    def save(self, arrays: Any, history: History) -> None:
        """Stores the end of the last epoch in `history`, unless that is stored already."""
        if not hosts.leads():
            return
        named = _named(arrays)
        items = self._args.Composite(
            arrays=self._args.StandardSave(named),
            history=self._args.JsonSave({"epochs": history, "checksum": _checksum(named)}),
        )
        folder, needed = self._manager.directory, sum(array.nbytes for array in named.values()) + SPARE_BYTES
        try:
            # Orbax would find out too, but its threads then fill the screen with tracebacks.
            if not files.in_bucket(folder) and shutil.disk_usage(folder).free < needed:
                raise OSError(f"the disk has less than the {needed / 1e6:.0f} MB that it needs")
            self._manager.save(len(history), args=items)
        except Exception as error:  # Orbax passes on whatever its storage layers raise
            raise OSError(
                f"the checkpoint of epoch {len(history)} cannot be written to {folder} "
                f"({str(error).partition(' [')[0]}). Earlier ones are kept, and the same command resumes from them"
            ) from error

    def restore(self, like: Any) -> tuple[Any, History]:
        """The newest arrays that can be read, in the structure of `like`, and their history; or `like` and none."""
        named = _named(like)
        (history, problem), stored = self._newest(named) if hosts.leads() else (([], None), {})
        if hosts.count() > 1:
            (history, problem), stored = hosts.share((history, problem), stored)
        if problem:
            raise InputError(problem)
        return jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in named]), history

    def _newest(self, like: hosts.Arrays) -> tuple[tuple[History, str | None], hosts.Arrays]:
        epochs, problem = sorted(self._manager.all_steps(), reverse=True), None
        items = self._args.Composite(arrays=self._args.StandardRestore(like), history=self._args.JsonRestore())
        for damaged, epoch in enumerate(epochs):
            try:
                stored = self._manager.restore(epoch, args=items)
                arrays, history = {name: stored["arrays"][name] for name in like}, stored["history"]
                if history.get("checksum") not in (None, _checksum(arrays)):
                    raise ValueError("the arrays are not those that were stored")
            except Exception as error:  # Orbax passes on whatever its storage layers raise
                problem = f"no checkpoint in {self._manager.directory} can be read ({error!r}): delete it to start over"
                continue
            for newer in epochs[:damaged]:
                logger.warning("The checkpoint of epoch %d is damaged, so that epoch is trained again", newer)
                self._manager.delete(newer)
            return (history["epochs"], None), arrays
        return ([], problem), like  # so that all hosts start from the leader's weights


def has_epoch(folder: Path, epoch: int) -> bool:
    """Whether a checkpoint of that epoch is there, which needs no Orbax. It may yet turn out to be damaged."""
    return (folder / str(epoch)).exists()


def _name(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".").replace("/", ".")


def _named(tree: Any) -> hosts.Arrays:
    return {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(jax.device_get(tree))}


def _checksum(arrays: hosts.Arrays) -> str:
    return array_checksum(arrays[name] for name in sorted(arrays))
