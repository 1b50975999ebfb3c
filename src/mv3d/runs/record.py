"""A finished run: its record, and what else can be read without torch."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, cast

import safetensors.numpy
from safetensors import SafetensorError

from mv3d.errors import Mv3dError, UsageError
from mv3d.preprocess.config import ColumnConfig
from mv3d.runs.calibration import Familiarity
from mv3d.runs.size_prior import SizePrior
from mv3d.settings import Unit
from mv3d.settings.architecture import Architecture
from mv3d.storage.folder import Folder
from mv3d.storage.records import FORMAT_VERSION, dump_json, read_versioned

RECORD, WEIGHTS, METRICS = "run.json", "weights.safetensors", "metrics.csv"
_FITTED_FILES = {Familiarity: "familiar.safetensors", SizePrior: "sizes.safetensors"}
_STORED_NAMES = {"column_configs": "recipes", "encoder_losses": "extractor_losses"}


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """What builds a network, and makes its inputs of a shape."""

    model: str
    architecture: Architecture
    column_configs: dict[str, ColumnConfig]
    """By kind of input."""
    backend: str | None = None
    """What drew its views."""


@dataclass(frozen=True, kw_only=True)
class Run(ModelSpec):
    classes: list[str]
    settings: dict[str, Any]
    stages: list[dict[str, Any]]
    dataset: str
    columns: dict[str, str]
    validation_keys: list[str]
    """The shapes that were held out of training."""
    fold_keys: list[str] = field(default_factory=list)
    """In cross-validation, the shapes that are this run's test set."""
    hardware: str | None = None
    trained_on: str | None = None
    """A digest of the training shapes."""
    encoder_losses: dict[str, float] = field(default_factory=dict)
    """By kind: the training loss with which this run, or the one that it started from, left each encoder."""
    training_recipe: dict[str, Any] = field(default_factory=dict)
    """The preset or --recipe, as the flags changed it. `stages` has its stages as they were fitted to the data."""
    sources: dict[str, str] = field(default_factory=dict)
    """Digests of the files that `settings` names by their paths."""
    temperature: float | None = None
    """Logits divided by this give probabilities that were calibrated on held-out shapes."""
    usual_doubts: list[float] = field(default_factory=list)
    """For a run that searches poses: two quantiles of its doubts about upright, held-out shapes."""
    units: Unit | None = None
    """The dataset's, for files that declare none."""


def is_finished(folder: Folder) -> bool:
    return folder.stamp(RECORD) is not None


def read_run(folder: Folder) -> Run:
    return read_record(folder, Run)


def read_record[Spec: ModelSpec](folder: Folder, kind: type[Spec]) -> Spec:
    record = read_versioned(folder, RECORD)
    if record is None:
        raise UsageError(f"{folder} holds no finished run. Make or finish one with mv3d train.")
    try:
        stored = {entry.name: _STORED_NAMES.get(entry.name, entry.name) for entry in fields(kind)}
        spec = kind(**{name: record[key] for name, key in stored.items() if key in record})
        return replace(spec, architecture=Architecture(**record["architecture"]))
    except TypeError as error:
        raise Mv3dError(f"{folder / RECORD} was edited or damaged. Copy it again.") from error


def write_record(folder: Folder, spec: ModelSpec) -> None:
    record = {_STORED_NAMES.get(name, name): value for name, value in asdict(spec).items()}
    folder.write(RECORD, dump_json({"format_version": FORMAT_VERSION} | record))


def save_fitted(folder: Folder, fitted: Familiarity | SizePrior) -> None:
    folder.write(_FITTED_FILES[type(fitted)], safetensors.numpy.save(cast(dict, fitted._asdict())))


def read_fitted[Fitted: (Familiarity, SizePrior)](
    folder: Folder, kind: type[Fitted], is_needed: bool = False
) -> Fitted | None:
    if (data := folder.read_if_present(_FITTED_FILES[kind])) is None and not is_needed:
        return None
    try:
        return kind(**{name: values.astype("f4") for name, values in safetensors.numpy.load(data or b"").items()})
    except (SafetensorError, TypeError) as error:
        raise Mv3dError(f"{folder / _FITTED_FILES[kind]} is missing or damaged. Copy it again.") from error
