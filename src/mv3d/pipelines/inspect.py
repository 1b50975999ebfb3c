"""inspect: verify a dataset, and write a page about it."""

import logging
from collections import Counter
from dataclasses import dataclass

from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import list_columns
from mv3d.datasets.identities import identities_of
from mv3d.datasets.mesh_files import MeshFiles
from mv3d.datasets.near_duplicates import find_duplicates
from mv3d.datasets.previews import ShownColumns, gallery_shapes, preview_strip
from mv3d.datasets.verifying import ColumnState, verify_column
from mv3d.preprocess.preprocessor import Refusal
from mv3d.reports.pages import render_page
from mv3d.settings import InspectSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import DATASET_PAGE, claim_file

_LIMITS = {"rows": 300, "pairs": 40}
"""So that the page is as quick to open for any number of shapes."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InspectResult:
    page: str
    sound: bool
    """Whether every column is finished and every checksum correct."""
    columns: list[ColumnState]
    refused: list[Refusal]
    identical: list[tuple[str, str]]
    alike: list[tuple[str, str]]
    """Pairs of sources that differ in split or label. `alike` has copies in any pose and size, then near-duplicates."""


@with_keywords(InspectSettings)
def inspect(settings: InspectSettings) -> InspectResult:
    """Verify every tar, look for duplicates, and write one HTML page."""
    dataset = Folder.at(settings.dataset)
    catalog = open_catalog(dataset)
    folder, name = claim_file(settings.out or f"{dataset.name}.html", DATASET_PAGE)

    states = []
    refused: set[Refusal] = set()
    shown: ShownColumns = {}  # the fullest column of each kind
    for column in list_columns(dataset):
        state, entries, failures = verify_column(column, catalog)
        states.append(state)
        refused.update(failures)
        if len(entries) > len(shown.get(kind := column.kind, (None, {}))[1]):
            shown[kind] = column, entries
    identities = identities_of(dataset, next(iter(shown.values()))[1].values()) if shown else {}
    identical, alike = find_duplicates(catalog, identities, *next(iter(shown.values()))) if shown else ([], [])
    files = MeshFiles([dataset])
    if shown and not catalog.is_fingerprinted and catalog.content == "meshes":
        log.warning("Some shapes have no fingerprints, so their rotated copies are missed. Run mv3d scan again.")

    result = InspectResult(
        str(folder / name),
        not any(state.problem for state in states),
        states,
        sorted(refused, key=lambda refusal: (refusal.source, refusal.cause)),
        *([(first.source, second.source) for first, second in pairs] for pairs in (identical, alike)),
    )  # type: ignore[misc]
    page = render_page(
        "dataset.html",
        name=dataset.name,
        catalog=catalog,
        result=result,
        limits=_LIMITS,
        splits=sorted(catalog.splits, key=["train", "val", "test", "all"].index),
        classes=Counter(shape.label for shape in catalog.shapes).most_common(),
        counts=Counter((shape.label, shape.split) for shape in catalog.shapes),
        gallery=gallery_shapes(
            [shape for shape in catalog.shapes if any(shape.key in held for _, held in shown.values())]
        ),
        identical=identical,
        alike=alike,
        verdict=lambda first, second: files.match(identities[first.key], identities[second.key]),
        image=lambda key: preview_strip(key, shown),
    )
    folder.write(name, page)
    return result
