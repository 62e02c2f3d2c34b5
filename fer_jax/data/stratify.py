"""Dividing rows so that each part has the classes' proportions, and related rows stay together."""

import numpy as np


def related(pictures: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number for each row, shared by rows that a group or a picture links, directly or not."""
    columns = [pictures] if groups is None else [pictures, groups]
    return first_connected(len(pictures), np.concatenate([pairs_of_equals(column) for column in columns]))


def pairs_of_equals(values: np.ndarray) -> np.ndarray:
    """(N, 2): each row, beside the first row with its value."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([first[inverse], np.arange(len(values))], axis=1)


def first_connected(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` rows, the first row that the (M, 2) `pairs` connect it to, directly or not."""
    first = np.arange(count)
    while len(pairs := pairs[first[pairs[:, 0]] != first[pairs[:, 1]]]):
        np.minimum.at(first, first[pairs].max(axis=1), first[pairs].min(axis=1))
        while (first != first[first]).any():
            first = first[first]
    return first


def apportion(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers that sum to `total` in proportion to `weights`, by largest remainder."""
    exact = total * weights / weights.sum()
    counts = np.floor(exact).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def pick(labels: np.ndarray, quotas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask of `quotas[c]` random rows of each class c."""
    mask = np.zeros(len(labels), bool)
    for label, quota in enumerate(quotas):
        mask[rng.permutation(np.flatnonzero(labels == label))[:quota]] = True
    return mask


def subsample(labels: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of at most `limit` rows in the classes' proportions, with every class if there is room."""
    if len(labels) <= limit:
        return np.ones(len(labels), bool)
    counts = np.bincount(labels)
    quotas = apportion(limit, counts)
    for missing in np.flatnonzero((counts > 0) & (quotas == 0)):
        if quotas.max() > 1:
            quotas[quotas.argmax()] -= 1
            quotas[missing] = 1
    return pick(labels, quotas, rng)


def divide(labels: np.ndarray, units: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's part, where part p gets about `shares[p]` of each class, and no unit is divided."""
    _, first, unit, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    totals = np.maximum(np.bincount(labels), 1)
    wanted = np.outer(shares / shares.sum(), totals)  # (parts, classes)
    held = np.zeros_like(wanted)
    parts = np.empty(len(labels), int)
    members = np.split(np.argsort(unit, kind="stable"), np.cumsum(sizes)[:-1]) if sizes.max() > 1 else []

    # Large units first, while small ones remain to even things out. Each goes to a part that lacks its
    # classes, or else to where it adds the least to the squared relative error.
    shuffled = rng.permutation(np.argsort(first))
    for u in sorted(shuffled[sizes[shuffled] > 1], key=lambda u: -sizes[u]):
        counts = np.bincount(labels[members[u]], minlength=len(totals))
        lacking = ((held == 0) & (counts > 0)).sum(axis=1)
        error = (counts * (2 * held + counts) / (wanted * totals)).sum(axis=1)
        part = np.lexsort((held.sum(axis=1), error, -lacking))[0]
        parts[members[u]] = part
        held[part] += counts

    for label in range(len(totals)):
        singles = rng.permutation(np.flatnonzero((sizes[unit] == 1) & (labels == label)))
        counts = np.zeros(len(shares), int)
        counts[np.flatnonzero(held[:, label] == 0)[: len(singles)]] = 1
        if rest := len(singles) - int(counts.sum()):
            order = np.argsort(held.sum(axis=1) / shares, kind="stable")  # emptier parts win the remainders
            counts[order] += apportion(rest, np.maximum(wanted[:, label] - held[:, label] - counts, 0)[order])
        parts[singles] = np.repeat(np.arange(len(shares)), counts)
        held[:, label] += counts
    return parts
