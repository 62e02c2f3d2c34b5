"""The blocks that `fusion.blocks` names, and a cache that fits each only once."""

import logging
import shutil
from pathlib import Path

import filelock
import numpy as np
from ml_collections import ConfigDict
from scipy import sparse

from fer_jax import files
from fer_jax.config import flatten, load_config, preset
from fer_jax.config.fields import FIELDS, INHERITED
from fer_jax.data import Partition, Source
from fer_jax.experiment.blocks import Block, EarlierBlock, NetworkBlock, Training, WordsBlock
from fer_jax.experiment.workdir import fingerprint
from fer_jax.features.extractor import Embedding, Extractor
from fer_jax.inference.model import EXTRACTORS
from fer_jax.models.stored import BUNDLED, StoredNetwork

logger = logging.getLogger(__name__)

WORDS = "words"


def named_blocks(config: ConfigDict, source: Source, partitions: list[Partition]) -> dict[str, Block]:
    """Each of `fusion.runs` takes the place of a block that would train the same network, or else is added."""
    given = {run: StoredNetwork.of_run(run) for run in config.fusion.runs}
    blocks: dict[str, Block] = {}
    for place, entry in enumerate(config.fusion.blocks):
        repeats = config.fusion.blocks[:place].count(entry)
        name = f"{entry} #{repeats + 1}" if repeats else entry
        if entry == WORDS:
            blocks[name] = WordsBlock(config, source)
        elif entry == BUNDLED or (Path(entry).expanduser() / "model").is_dir() or ("/" in entry and ".py" not in entry):
            blocks[name] = EarlierBlock(entry, StoredNetwork.of_run(entry), source, partitions)
        else:
            own = _block_config(config, entry, seed=config.seed + repeats)
            run = next((run for run, network in given.items() if network.name == own.model.name), None)
            if run and own.train.epochs:
                blocks[run] = EarlierBlock(run, given.pop(run), source, partitions)
            else:
                blocks[name] = NetworkBlock(own, source, partitions)
    return blocks | {run: EarlierBlock(run, network, source, partitions) for run, network in given.items()}


def _block_config(config: ConfigDict, entry: str, seed: int) -> ConfigDict:
    """A block's own config, with every setting of networks and training that the fusion's config changes."""
    own = flatten(load_config(entry))
    changed = {
        name: value
        for name, value in flatten(config).items()
        if name.startswith(("model.", "augment.", "train.", "dsd.")) and value not in (None, FIELDS[name][0])
    }
    changed |= {name: value for name in INHERITED if (value := flatten(config)[name]) is not None}
    if not own["train.epochs"]:
        changed.pop("train.epochs", None)  # a frozen network stays so
    return preset(own | changed | {"seed": seed, "data.size": config.data.size, "data.channels": config.data.channels})


def fit_cached(
    name: str, block: Block, source: Source, partition: Partition
) -> tuple[Extractor, Training, dict[str, Embedding]]:
    """The fitted block and its features of each split. An interrupted fit resumes, and a cached one costs nothing."""
    rows = vars(partition)
    key = files.digest(files.FORMAT, block.identity(), fingerprint(source), source.samples.images.shape, *rows.values())
    folder = files.cache_dir("blocks") / key
    folder.mkdir(parents=True, exist_ok=True)
    training = Training()
    with filelock.FileLock(folder / ".lock"):
        if (folder / "features.json").exists():
            logger.info("Block %s is cached", name)
        else:
            logger.info("Fitting block %s in %s", name, folder)
            extractor, training = block.fit(partition, folder)
            extractor.save(folder / "block")
            arrays: dict[str, np.ndarray] = {}
            for split, part in rows.items():
                arrays |= _pack(split, extractor(source.samples.take(part).images).features)
            files.write_bundle(folder / "features", {"kind": extractor.kind}, arrays)
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        description, arrays = files.read_bundle(folder / "features")
    extractor = EXTRACTORS[description["kind"]].load(folder / "block")
    return extractor, training, {split: Embedding(_unpack(split, arrays)) for split in rows}


def _pack(split: str, features: np.ndarray | sparse.csr_array) -> dict[str, np.ndarray]:
    """Sparse features are visual words, so their places say all."""
    if isinstance(features, np.ndarray):
        return {split: features}
    return {f"{split}.{part}": np.asarray(getattr(features, part)) for part in ("indices", "indptr", "shape")}


def _unpack(split: str, arrays: dict[str, np.ndarray]) -> np.ndarray | sparse.csr_array:
    if split in arrays:
        return arrays[split]
    indices, starts, shape = (arrays[f"{split}.{part}"] for part in ("indices", "indptr", "shape"))
    return sparse.csr_array((np.ones(len(indices), np.uint8), indices, starts), shape=tuple(shape))
