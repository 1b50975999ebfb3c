"""A finished run: its record, and what else can be read without torch."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from mv3d.datasets.catalog import read_versioned
from mv3d.datasets.columns import Recipe
from mv3d.datasets.folder import Folder
from mv3d.errors import Mv3dError, UsageError
from mv3d.metrics.calibration import Familiarity
from mv3d.settings.architecture import Architecture

RECORD, WEIGHTS, METRICS = "run.json", "weights.safetensors", "metrics.csv"
FAMILIAR = "familiar.safetensors"


@dataclass(frozen=True)
class Run:
    model: str
    classes: list[str]
    architecture: Architecture
    settings: dict[str, Any]
    stages: list[dict[str, Any]]
    dataset: str
    columns: dict[str, str]
    recipes: dict[str, Recipe]
    validation_keys: list[str]
    """The shapes that were held out of training."""
    fold_keys: list[str] = field(default_factory=list)
    """In cross-validation, the shapes that are this run's test set."""
    backend: str | None = None
    """What drew its views."""
    hardware: str | None = None
    trained_on: str | None = None
    """A digest of the training shapes."""
    extractor_losses: dict[str, float] = field(default_factory=dict)
    """By kind: the training loss with which this run, or the one that it started from, left each encoder."""
    training_recipe: dict[str, Any] = field(default_factory=dict)
    """The preset or --recipe, as the flags changed it. `stages` has its stages as they were fitted to the data."""
    sources: dict[str, str] = field(default_factory=dict)
    """Digests of the files that `settings` names by their paths."""
    temperature: float | None = None
    """Logits divided by this give probabilities that were calibrated on the validation shapes."""


def is_finished(folder: Folder) -> bool:
    return folder.stamp(RECORD) is not None


def read_run(folder: Folder) -> Run:
    record = read_versioned(folder, RECORD)
    if record is None:
        raise UsageError(f"{folder} holds no finished run. Make or finish one with mv3d train.")
    try:
        run = Run(**{own.name: record[own.name] for own in fields(Run) if own.name in record})
        return replace(run, architecture=Architecture(**record["architecture"]))
    except TypeError as error:
        raise Mv3dError(f"{folder / RECORD} was edited or damaged. Copy it again.") from error


def save_familiarity(folder: Folder, familiarity: Familiarity) -> None:
    folder.write(FAMILIAR, safetensors.numpy.save(familiarity._asdict()))


def read_familiarity(folder: Folder) -> Familiarity | None:
    if (data := folder.read_if_present(FAMILIAR)) is None:
        return None
    try:
        return Familiarity(**{name: values.astype("f4") for name, values in safetensors.numpy.load(data).items()})
    except (SafetensorError, TypeError) as error:
        raise Mv3dError(f"{folder / FAMILIAR} is damaged. Copy it again.") from error
