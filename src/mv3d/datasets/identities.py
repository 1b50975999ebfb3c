"""The identities of a dataset's shapes.

Each sample's receipt holds them. Those that a scan needed before any sample was made are in `fingerprints.json`.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property

from mv3d.datasets.catalog import FINGERPRINTS, Catalog, Shape
from mv3d.datasets.columns import list_columns
from mv3d.datasets.entries import Entry
from mv3d.datasets.receipts import Sample, read_receipts
from mv3d.geometry.fingerprint import copy_groups
from mv3d.preprocess.config import is_imported
from mv3d.preprocess.identity import Identity, fingerprint_rows
from mv3d.storage.folder import Folder
from mv3d.storage.listing import Stamp
from mv3d.storage.records import FORMAT_VERSION, read_versioned

Identify = Callable[[Catalog, Mapping[str, Identity | None]], dict[str, Identity]]
"""Reads files, given by source, each with the identity that it is expected to have. Unreadable ones are left out."""


def copy_ties(identities: Mapping[str, Identity]) -> dict[str, list[Hashable]]:
    """By key, marks that a shape shares with its copies, rescaled and mirrored ones too."""
    ties: dict[str, list[Hashable]] = {key: [identity.sha256] for key, identity in identities.items()}
    keys = sorted(key for key, identity in identities.items() if identity.fingerprint)
    for key, group in zip(keys, copy_groups(fingerprint_rows(map(identities.__getitem__, keys))), strict=True):
        ties[key].append(int(group))
    return ties


def _read_scanned(dataset: Folder) -> dict[tuple[str, Stamp], Identity]:
    rows = (read_versioned(dataset, FINGERPRINTS) or {"shapes": {}})["shapes"]
    return {(key, Stamp(size, time)): Identity(*identity) for key, (size, time, *identity) in rows.items()}


def identities_of(dataset: Folder, entries: Iterable[Entry]) -> dict[str, Identity]:
    """By key."""
    samples = {entry.key: max(entry.samples.values(), key=lambda sample: bool(sample.fingerprint)) for entry in entries}
    scanned = {} if all(sample.fingerprint for sample in samples.values()) else _read_scanned(dataset)
    by_key = {key: identity for (key, _), identity in scanned.items()}
    return {key: _identity(s) if s.fingerprint else by_key.get(key, _identity(s)) for key, s in samples.items()}


def _identity(sample: Sample) -> Identity:
    return Identity(sample.source_sha256, sample.fingerprint)


class Identities:
    """All that a dataset knows of its shapes' files, by key and stamp, and a way to learn more."""

    def __init__(
        self,
        dataset: Folder,
        catalog: Catalog,
        files: Mapping[str, Stamp] | None = None,
        identify: Identify | None = None,
    ) -> None:
        self._dataset, self._catalog, self._files, self._identify = dataset, catalog, files or {}, identify
        self._read: dict[str, Identity | None] = {}

    @cached_property
    def _scanned(self) -> dict[tuple[str, Stamp], Identity]:
        return _read_scanned(self._dataset)

    @cached_property
    def _sampled(self) -> dict[tuple[str, Stamp], Identity]:
        columns = list_columns(self._dataset)
        folders = (c.folder for c in columns if is_imported(c.config) == (self._catalog.content == "pictures"))
        samples = (sample for folder in folders for _, receipt in read_receipts(folder) for sample in receipt.samples)
        ordered = sorted(samples, key=lambda sample: bool(sample.fingerprint))
        return {(sample.key, Stamp(sample.file_size, sample.file_time)): _identity(sample) for sample in ordered}

    def _without_samples(self, shape: Shape) -> Identity | None:
        fresh = self._read.get(shape.source) if self._files.get(shape.source) == shape.stamp else None
        return fresh or self._scanned.get((shape.key, shape.stamp))

    def of(self, shape: Shape) -> Identity | None:
        return self._without_samples(shape) or self._sampled.get((shape.key, shape.stamp))

    def lacks_fingerprint(self, shape: Shape) -> bool:
        """Whether it is a mesh whose samples were made before there were fingerprints."""
        identity = None if self._without_samples(shape) else self.of(shape)
        return identity is not None and identity.fingerprint is None and self._catalog.content == "meshes"

    def read(self, expected: Mapping[str, Identity | None]) -> dict[str, Identity]:
        """By source. No file is read twice, and none is parsed that has the checksum which is expected of it."""
        unread = {
            s: identity if identity and identity.fingerprint else None
            for s, identity in expected.items()
            if s not in self._read
        }
        if unread and self._identify:
            self._read |= dict.fromkeys(unread) | self._identify(self._catalog, unread)
        return {source: identity for source in expected if (identity := self._read.get(source))}

    def save(self, shapes: Iterable[Shape]) -> None:
        """Keep what was read of these shapes, and forget all others."""
        kept = {(shape.key, shape.stamp): identity for shape in shapes if (identity := self._without_samples(shape))}
        if kept != self._scanned:
            rows = {key: [*stamp, *identity] for (key, stamp), identity in kept.items()}
            self._dataset.write(FINGERPRINTS, json.dumps({"format_version": FORMAT_VERSION, "shapes": rows}).encode())
