"""SHREC'17's result folders: writing them, and scoring them."""

import logging
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.file_names import FileNames
from mv3d.datasets.label_files import Row, parse_labels
from mv3d.datasets.labels import match_labels
from mv3d.datasets.layouts import place, stem_of
from mv3d.errors import UsageError
from mv3d.evaluation.metrics.shrec17 import DEPTH, Averages, Synsets, lists_by_class, score_lists
from mv3d.evaluation.predictions import Predictions
from mv3d.runs.calibration import softmax
from mv3d.settings import RANDOM_POSES
from mv3d.storage.folder import Folder
from mv3d.storage.records import read_versioned

log = logging.getLogger(__name__)


def write_ranked_lists(results: Folder, predictions: Predictions, dataset: Folder | None) -> None:
    catalog = open_catalog(dataset) if dataset else None
    ids = {source: stem_of(source).rpartition("/")[2].removeprefix("model_") for source in predictions.sources}
    if dataset and catalog and (stored := read_versioned(dataset, "labels.json")):
        rows = [row for row in starmap(Row, stored["rows"]) if row.alias]
        placements = place(catalog.layout, [shape.source for shape in catalog.shapes], labelled=True)
        files = FileNames({source: placement.id for source, placement in placements.items()})
        ids |= {source: row.name for source, row in match_labels(rows, files, "labels.json").items()} if rows else {}
    names = [_id(ids[source]) for source in predictions.sources]
    if len(set(names)) < len(names) or not all(name.strip(".") and not set(name) & set(" \t\r\n/\\") for name in names):
        raise UsageError("The shapes have no distinct ids. Make the dataset with SHREC'17's list as --labels.")
    is_posed = predictions.about["rotate"] in RANDOM_POSES or (catalog and "perturbed" in catalog.layout)
    folder = results / f"{predictions.about['split']}_{'perturbed' if is_posed else 'normal'}"
    if folder.children():
        raise UsageError(f"{folder} holds lists already. Choose another folder for --shrec17, or delete it.")
    doubts = 1 - softmax(predictions.logits).max(axis=1)
    lines = [
        f"{name} {doubt:.6g}\n".encode(errors="surrogateescape") for name, doubt in zip(names, doubts, strict=True)
    ]
    for name, shapes in zip(names, lists_by_class(predictions.logits), strict=True):
        folder.write(name, b"".join(lines[shape] for shape in shapes))


def _id(text: str) -> str:
    """A spreadsheet drops the zeros that a number starts with."""
    return text.zfill(6) if text.isdigit() else text


@dataclass(frozen=True)
class Shrec17Scores:
    results: str
    queries: int
    listed: int
    """The shapes of the split."""
    micro: Averages
    macro: Averages


def score_ranked_lists(results: Folder, labels: str) -> Shrec17Scores:
    folder = _lists_folder(results)
    rows = _listed_shapes(labels, folder.name.partition("_")[0])
    numbers = {_id(row.name): number for number, row in enumerate(rows)}
    classes = [[row.label.lstrip("0") for row in rows], [row.sub_label.lstrip("0") for row in rows]]
    synsets = Synsets(*np.unique(classes, return_inverse=True)[1].reshape(2, -1))
    queries = [name for name in folder.children() if name in numbers]
    if not queries:
        raise UsageError(f"No file in {folder} is named by an id of that split in {labels}.")
    if len(queries) < len(rows):
        log.warning("Only %d of the split's %d shapes have a list, and only they are scored.", len(queries), len(rows))

    def ranked(name: str) -> np.ndarray:
        try:
            lines = folder.read(name).decode("utf-8-sig").replace(",", " ").splitlines()
        except UnicodeDecodeError as error:
            raise UsageError(f"{folder / name} is not text in UTF-8. Save it as that.") from error
        ids = dict.fromkeys(_id(words[0]) for words in [words for words in map(str.split, lines) if words][:DEPTH])
        return np.array([numbers[name] for name in ids if name in numbers], np.intp)

    micro, macro, _ = score_lists(synsets, ((numbers[name], ranked(name)) for name in queries))
    return Shrec17Scores(str(folder), len(queries), len(rows), micro, macro)


def _lists_folder(results: Folder) -> Folder:
    endings = ("_normal", "_perturbed")
    if results.name.endswith(endings):
        return results
    names = [name for name in results.children() if name.endswith(endings)]
    if len(names) != 1 and "test_normal" not in names:
        raise UsageError(f"{results} holds no test_normal folder. Name the folder of lists itself, such as val_normal.")
    return results / (names[0] if len(names) == 1 else "test_normal")


def _listed_shapes(file: str, split: str) -> list[Row]:
    folder, name = Folder.holding(file)
    rows = [row for row in parse_labels(folder.read(name), name) if row.split == split]
    if not rows or not all(row.sub_label for row in rows):
        raise UsageError(f"{file} needs rows of the split {split}, each with id, synsetId and subSynsetId.")
    return rows
