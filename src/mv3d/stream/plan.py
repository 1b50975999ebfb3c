"""Which reader streams which shapes in an epoch."""

from itertools import groupby, pairwise

import numpy as np

from mv3d.datasets.index import Entry


def plan_epoch(entries: list[Entry], batch_size: int, readers: int, seed: tuple[int, ...] | None) -> list[list[Entry]]:
    """Cut the shapes into a run of whole batches for each reader. Within a shard, a run is in the tar's order.

    With a seed, shards are shuffled, and as few shapes as make the last batch whole are left out, at random.
    Without one, the order is kept and so is every shape.
    """
    if seed is not None:
        random = np.random.default_rng(seed)
        surplus = {entries[i].key for i in random.choice(len(entries), len(entries) % batch_size, replace=False)}
        shards = [list(members) for _, members in groupby(entries, key=lambda entry: entry.shard)]
        entries = [entry for i in random.permutation(len(shards)) for entry in shards[i] if entry.key not in surplus]
    batches = -(-len(entries) // batch_size)
    cuts = [-(-batches * reader // readers) * batch_size for reader in range(readers + 1)]
    return [entries[start:end] for start, end in pairwise(cuts)]
