"""The shapes that a run trains and validates on. The test split is never opened."""

from collections import Counter
from collections.abc import Mapping

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.columns import Column
from mv3d.datasets.index import Entry, index_split
from mv3d.datasets.splits import group_keys, hold_out, name_ties
from mv3d.errors import UsageError

VALIDATION_SHARE = 0.1
MIN_GROUPS_TO_HOLD_OUT = 5
"""A smaller class needs all of its shapes for training."""


def training_shapes(catalog: Catalog, columns: Mapping[str, Column], validate: bool) -> tuple[list[Entry], list[Entry]]:
    """Without a `val` split, one is held out of train. It does not depend on the seed, so runs can be compared."""
    train = index_split(catalog, columns, "train")
    if len({entry.label for entry in train}) < 2:
        raise UsageError(
            "Training needs shapes of at least two classes in the train split. Put the meshes in a folder for each "
            "class and make the dataset again, or give --labels."
        )
    if not validate:
        return train, []
    if "val" in catalog.splits:
        return train, index_split(catalog, columns, "val")
    named = name_ties(catalog.shapes)
    ties = {e.key: [*named[e.key], *(sample.source_sha256 for sample in e.samples.values())] for e in train}
    labels = {entry.key: catalog.classes[entry.label] for entry in train}
    groups = group_keys(ties)
    sizes = Counter(labels[group[0]] for group in groups)
    scarce = {key: False for key, label in labels.items() if sizes[label] < MIN_GROUPS_TO_HOLD_OUT}
    held = hold_out(groups, labels, VALIDATION_SHARE, scarce)
    return [entry for entry in train if entry.key not in held], [entry for entry in train if entry.key in held]
