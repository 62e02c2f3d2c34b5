"""Orbax checkpoints of a training run: its arrays, and its history by epoch."""

import logging
from pathlib import Path
from typing import Any

import jax

from fer_jax.errors import InputError

logger = logging.getLogger(__name__)


class Checkpoints:
    """Keeps the two newest. Arrays are stored as the host's, so they restore on any number of devices."""

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp  # slow to import, and `train_step` does without it

        self._args = ocp.args
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def save(self, arrays: Any, history: list[dict[str, Any]]) -> None:
        """Stores the end of the last epoch in `history`, unless that is stored already."""
        items = self._args.Composite(
            arrays=self._args.StandardSave(_named(arrays)), history=self._args.JsonSave({"epochs": history})
        )
        self._manager.save(len(history), args=items)

    def restore(self, like: Any) -> tuple[Any, list[dict[str, Any]]]:
        """The newest arrays that can be read, in the structure of `like`, and their history; or `like` and none."""
        epochs, named, failure = sorted(self._manager.all_steps(), reverse=True), _named(like), None
        items = self._args.Composite(arrays=self._args.StandardRestore(named), history=self._args.JsonRestore())
        for damaged, epoch in enumerate(epochs):
            try:
                stored = self._manager.restore(epoch, args=items)
                arrays = jax.tree.unflatten(jax.tree.structure(like), [stored["arrays"][name] for name in named])
            except Exception as error:  # Orbax passes on whatever its storage layers raise
                failure = error
                continue
            for newer in epochs[:damaged]:
                logger.warning("The checkpoint of epoch %d is damaged, so that epoch is trained again", newer)
                self._manager.delete(newer)
            return arrays, stored["history"]["epochs"]
        if failure:
            raise InputError(
                f"no checkpoint in {self._manager.directory} can be read ({failure!r}): delete it to start over"
            )
        return like, []


def _name(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".").replace("/", ".")


def _named(tree: Any) -> dict[str, Any]:
    return {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(jax.device_get(tree))}
