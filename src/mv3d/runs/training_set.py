"""What a run was trained on, kept beside it, and which other shapes are copies of those."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry
from mv3d.datasets.identities import identities_of
from mv3d.datasets.mesh_files import MeshFiles
from mv3d.geometry.fingerprint import are_exact, candidates
from mv3d.preprocess.config import is_imported
from mv3d.preprocess.identity import Identity, fingerprint_rows
from mv3d.storage.folder import Folder
from mv3d.storage.records import FORMAT_VERSION, read_versioned

FILE = "training-set.json"


@dataclass(frozen=True)
class ShapeSet:
    """It holds no names and no geometry, so a run that is shared gives no part away."""

    meshes: dict[str, str | None]
    """Fingerprints, by the checksums of their files."""
    images: list[str]
    """The checksums of shapes that are known only as images."""
    datasets: list[str]
    """Where their files may be found."""

    @staticmethod
    def of(columns: Mapping[str, Column], entries: list[Entry]) -> ShapeSet:
        dataset, identities = next(iter(columns.values())).dataset, shape_identities(columns, entries)
        are_images = all(is_imported(column.config) for column in columns.values())
        meshes = {shape.sha256: shape.fingerprint for shape in identities if shape.fingerprint or not are_images}
        return ShapeSet(meshes, sorted({shape.sha256 for shape in identities} - meshes.keys()), [str(dataset)])

    def __or__(self, other: ShapeSet) -> ShapeSet:
        meshes = other.meshes | {sha256: text or other.meshes.get(sha256) for sha256, text in self.meshes.items()}
        return ShapeSet(meshes, sorted({*self.images, *other.images}), sorted({*self.datasets, *other.datasets}))

    def holds_copies(self, shapes: list[Identity], dataset: Folder) -> list[bool]:
        """For each shape of a dataset, whether a copy of it is here, rescaled or mirrored too.

        Fingerprints that nearly agree are settled by the two surfaces. Where a file is gone, they count as copies.
        """
        files = MeshFiles([dataset, *map(Folder, self.datasets)])
        checksums = {*self.meshes, *self.images}
        held = [shape.sha256 in checksums for shape in shapes]
        known = [shape for item in self.meshes.items() if (shape := files.completed(Identity(*item))).fingerprint]
        rows = [row for row, shape in enumerate(shapes) if shape.fingerprint and not held[row]]
        queries, prints = fingerprint_rows(shapes[row] for row in rows), fingerprint_rows(known)
        for row, query, near in zip(rows, queries, candidates(queries, prints), strict=True):
            matches = (files.match(known[other], shapes[row]) for other in near)
            held[row] = any(are_exact(query, prints[other]) for other in near) or any(
                found is None or found.kind != "similar" for found in matches
            )
        return held

    def lacks_fingerprints(self, dataset: Folder) -> bool:
        files = MeshFiles([dataset, *map(Folder, self.datasets)])
        return not all(files.completed(Identity(*item)).fingerprint for item in self.meshes.items())


def seen_shapes(trained: ShapeSet | None, columns: Mapping[str, Column], entries: list[Entry]) -> list[bool] | None:
    """For each entry, whether a copy of it was trained on. None where that cannot be known."""
    dataset = next(iter(columns.values())).dataset
    if trained is None or trained.lacks_fingerprints(dataset):
        return None
    if ShapeSet.of(columns, entries).lacks_fingerprints(dataset):
        return None
    return trained.holds_copies(shape_identities(columns, entries), dataset)


def shape_identities(columns: Mapping[str, Column], entries: Iterable[Entry]) -> list[Identity]:
    return list(identities_of(next(iter(columns.values())).dataset, entries).values())


def save_training_set(run: Folder, shapes: ShapeSet) -> None:
    run.write(FILE, json.dumps({"format_version": FORMAT_VERSION} | vars(shapes)).encode())


def read_training_set(run: Folder) -> ShapeSet | None:
    """None for a run of 0.6, and for one that started from such a run."""
    record = read_versioned(run, FILE)
    return ShapeSet(record["meshes"], record["images"], record["datasets"]) if record else None
