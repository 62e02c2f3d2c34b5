"""Which samples each epoch sees, and how much each counts."""

import numpy as np


def class_weights(labels: np.ndarray) -> np.ndarray:
    """A weight for each sample, with a mean of one, that gives every class the same total."""
    counts = np.bincount(labels)
    return (len(labels) / (np.count_nonzero(counts) * counts[labels])).astype(np.float32)


def epoch_order(labels: np.ndarray, count: int, seed: int, epoch: int, balanced: bool) -> np.ndarray:
    """`count` positions in `labels`, shuffled. A sample repeats only once all of its pool have been drawn.

    The order follows from the seed and the epoch alone, so a resumed run continues it.
    """
    rng = np.random.default_rng([seed, epoch])
    pools = [np.flatnonzero(labels == label) for label in np.unique(labels)] if balanced else [np.arange(len(labels))]
    share = -(-count // len(pools))
    return rng.permutation(np.concatenate([np.resize(rng.permutation(pool), share) for pool in pools]))[:count]


def with_rotated_copies(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `labels`, and quarter turns: every sample as it is, then copies that top up the small classes.

    A class grows toward the largest by copies at 90°, then 180°, then 270°, so to at most four times its size.
    """
    positions, turns = [np.arange(len(labels))], [np.zeros(len(labels), np.int32)]
    for label, count in enumerate(counts := np.bincount(labels)):
        copies = np.arange(min(counts.max() - count, 3 * count), dtype=np.int32)
        positions.append(np.resize(np.flatnonzero(labels == label), len(copies)))
        turns.append(1 + copies // max(int(count), 1))
    return np.concatenate(positions), np.concatenate(turns)
