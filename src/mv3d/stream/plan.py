"""Which rank and reader streams which shapes in an epoch. Shapes are numbered in the order of the tars."""

import numpy as np
from numpy.typing import NDArray

Seed = tuple[int, ...] | None
"""A seed gives a shuffled training epoch of whole batches; None gives every shape once, in order."""


def step_count(shapes: int, batch_size: int, ranks: int) -> int:
    """In a training epoch, on every rank."""
    return shapes // (batch_size * ranks)


def rank_share(shapes: int, rank: int, ranks: int) -> range:
    return range(shapes * rank // ranks, shapes * (rank + 1) // ranks)


def plan_epoch(
    shapes: int, batch_size: int, readers: int, seed: Seed, rank: int = 0, ranks: int = 1, chunk: int = 1
) -> list[NDArray[np.int64]]:
    """A run of whole batches for each of the rank's readers; the first readers have the longer runs.

    With a seed, chunks of neighbours are shuffled, and as few shapes as make the last step whole are left out, at
    random. Shuffling whole shards would not do: a class that is added later has shards to itself.
    """
    order = np.arange(shapes)
    if seed is not None:
        random = np.random.default_rng(seed)
        order = np.delete(order, random.choice(shapes, shapes % (batch_size * ranks), replace=False))
        places = random.permutation(shapes // chunk + 2)[(order + random.integers(chunk)) // chunk]
        order = order[np.argsort(places, kind="stable")]
    share = rank_share(len(order), rank, ranks)
    batches = -(-len(share) // batch_size)
    lengths = [batch_size * len(range(reader, batches, readers)) for reader in range(readers - 1)]
    return np.split(order[share.start : share.stop], np.cumsum(lengths, dtype=np.int64))
