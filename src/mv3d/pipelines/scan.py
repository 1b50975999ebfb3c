"""scan: make or update a dataset's catalog."""

from contextlib import closing
from dataclasses import dataclass

from mv3d.datasets.building.column import dataset_folder
from mv3d.datasets.building.execution import Executor
from mv3d.datasets.collections import mesh_collection
from mv3d.datasets.scanning import update_catalog
from mv3d.settings import ScanSettings, WorkerSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder


@dataclass(frozen=True)
class ScanResult:
    dataset: str
    layout: str
    classes: tuple[str, ...]
    splits: dict[str, int]
    shards: int
    passed_over: dict[str, int]
    """By kind, what the folder holds beside its shapes."""


@with_keywords(ScanSettings)
def scan(settings: ScanSettings) -> ScanResult:
    """Make or update a dataset's catalog."""
    collection = mesh_collection(Folder.at(settings.mesh_dir))
    dataset = dataset_folder(settings, collection)
    with closing(Executor(collection, WorkerSettings())) as executor:
        catalog = update_catalog(collection, dataset, settings, executor.identify, executor.poll)
    return ScanResult(
        str(dataset), catalog.layout, catalog.classes, catalog.splits, len(catalog.shards), collection.passed_over
    )
