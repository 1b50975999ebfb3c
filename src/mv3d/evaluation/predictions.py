"""A model's outputs for a set of labelled shapes, and the .npz file that holds them."""

import io
import json
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.catalog import Catalog, canonical_path
from mv3d.datasets.entries import Entry
from mv3d.errors import UsageError
from mv3d.reports.wording import some
from mv3d.storage.folder import Folder
from mv3d.storage.records import FORMAT_VERSION, digest

FILE = "predictions.npz"
_EXPLANATION = "explanation."


@dataclass(frozen=True)
class Predictions:
    keys: list[str]
    sources: list[str]
    classes: list[str]
    labels: NDArray[np.int64]
    logits: NDArray[np.floating]
    embeddings: NDArray[np.floating] | None
    about: dict[str, Any]
    """model, split, listed, rotate and, from mv3d's own runs, digests of the shapes and of all that made the file."""
    explanation: dict[str, NDArray] = field(default_factory=dict)
    seen: NDArray[np.bool_] | None = None
    """Whether the model was trained on a copy of each shape."""

    @property
    def predicted(self) -> NDArray[np.intp]:
        return self.logits.argmax(axis=1)


def predictions_of(
    outputs: dict[str, NDArray], entries: list[Entry], catalog: Catalog, classes: Sequence[str], **about: Any
) -> Predictions:
    sources, arrays = {shape.key: shape.source for shape in catalog.shapes}, dict(outputs)
    del arrays["descriptors"]
    files = sorted((entry.key, min(sample.source_sha256 for sample in entry.samples.values())) for entry in entries)
    return Predictions(
        [entry.key for entry in entries],
        [sources[entry.key] for entry in entries],
        list(classes),
        arrays.pop("labels"),
        arrays.pop("logits"),
        arrays.pop("embeddings"),
        about={"listed": len(entries), "rotate": catalog.rotate, "shapes": digest(files)} | about,
        explanation=arrays,
    )


def save_predictions(folder: Folder, predictions: Predictions) -> None:
    about = json.dumps({"format_version": FORMAT_VERSION} | predictions.about)
    arrays: dict[str, Any] = vars(predictions) | {"about": about}
    arrays |= {_EXPLANATION + name: values for name, values in arrays.pop("explanation").items()}
    with folder.draft(FILE) as file:
        np.savez(file, **{name: values for name, values in arrays.items() if values is not None})
        folder.commit(file, FILE)


def read_predictions(file: str, catalog: Catalog | None = None, split: str = "test") -> Predictions:
    """With a catalog, the labels are its own, and a shape may also be named by its path or its stem."""
    arrays = _arrays(file)
    keys, classes = (arrays[name].astype(str).ravel().tolist() for name in ("keys", "classes"))
    for name in (name for name in ("logits", "embeddings") if name in arrays):
        values, width = arrays[name], len(classes) if name == "logits" else None
        if values.ndim != 2 or values.shape != (len(keys), width or values.shape[1]) or not values.size:
            raise UsageError(f"{file}: {name} is {values.shape}. Give a row for each key, and a logit for each class.")
        if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
            raise UsageError(f"{file}: {name} holds values that are not finite numbers.")
    about = {"model": PurePosixPath(file).stem, "split": split, "listed": len(keys), "rotate": None}
    about |= json.loads(str(arrays.get("about", "{}")))
    if catalog:
        keys, sources, names, listed = _look_up(keys, catalog, split, file)
        about |= {"split": split, "listed": listed, "rotate": catalog.rotate}
    else:
        sources, names = arrays.get("sources", arrays["keys"]).astype(str).tolist(), _names(arrays, classes, file)
    for kind, values in (("key", keys), ("class", classes)):
        if twice := [value for value, count in Counter(values).items() if count > 1]:
            raise UsageError(f"{file} has the {kind} {twice[0]} twice. Keep one.")
    if unknown := sorted(set(names) - set(classes)):
        raise UsageError(f"{file} has no logits for the classes {some(unknown)}.")
    ids = {name: number for number, name in enumerate(classes)}
    explanation = {name.removeprefix(_EXPLANATION): x for name, x in arrays.items() if name.startswith(_EXPLANATION)}
    labels = np.array([ids[name] for name in names])
    seen = arrays["seen"].astype(bool) if "seen" in arrays and arrays["seen"].shape == labels.shape else None
    return Predictions(
        keys, sources, classes, labels, arrays["logits"], arrays.get("embeddings"), about, explanation, seen
    )


def _arrays(file: str) -> dict[str, NDArray]:
    folder, name = Folder.holding(file)
    try:
        arrays = dict(np.load(io.BytesIO(folder.read(name)), allow_pickle=False))
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{file} is damaged, or holds Python objects. Save arrays of numbers and of str with numpy.savez."
        ) from error
    if missing := [name for name in ("keys", "classes", "logits") if name not in arrays]:
        raise UsageError(f"{file} lacks {' and '.join(missing)}. It needs keys, classes and logits.")
    return arrays


def _names(arrays: dict[str, NDArray], classes: list[str], file: str) -> list[str]:
    labels = arrays.get("labels")
    if labels is None or labels.size != arrays["keys"].size:
        raise UsageError(f"{file} has no label for each key. Add labels, or give --data.")
    if labels.dtype.kind in "SU":
        return labels.astype(str).ravel().tolist()
    if not np.isin(labels, np.arange(len(classes))).all():
        raise UsageError(f"{file}: labels must be class names, or numbers from 0 to {len(classes) - 1}.")
    return [classes[label] for label in labels.astype(int).ravel()]


def _look_up(given: list[str], catalog: Catalog, split: str, file: str) -> tuple[list[str], list[str], list[str], int]:
    listed = [shape for shape in catalog.shapes if shape.split == split and shape.label]
    paths = [PurePosixPath(canonical_path(shape.source)) for shape in listed]
    names = [{shape.key, str(path), path.name, path.stem} for shape, path in zip(listed, paths, strict=True)]
    counts = Counter(name for aliases in names for name in aliases)
    called = {name: shape for shape, known in zip(listed, names, strict=True) for name in known if counts[name] == 1}
    given = [canonical_path(name) for name in given]
    if unknown := [name for name in given if name not in called]:
        raise UsageError(f"{file} has keys that name no single labelled shape of {split}: {some(unknown)}.")
    shapes = [called[name] for name in given]
    return [s.key for s in shapes], [s.source for s in shapes], [str(s.label) for s in shapes], len(listed)
