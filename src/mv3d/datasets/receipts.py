"""A shard's receipt: what its tar holds, where, and what it was made from."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mv3d.datasets.catalog import Shape, key_of
from mv3d.preprocess.sources import SideFiles
from mv3d.storage.folder import Folder
from mv3d.storage.records import FORMAT_VERSION


class Sample(NamedTuple):
    key: str
    offset: int
    length: int
    crc32: int
    class_id: int | None
    source_sha256: str
    """Of the mesh file, followed by the buffers that hold its geometry."""
    file_size: int
    file_time: int
    side_files: SideFiles
    source: str | None = None
    """This field and the later ones are absent from the receipts that 0.6 wrote."""
    label: str | None = None
    fingerprint: str | None = None
    warnings: Sequence[str] = ()

    def is_named_as(self, shape: Shape, class_id: int | None) -> bool:
        """Whether the path, label and class in its members are the shape's."""
        if self.source is None:
            return self.class_id == class_id and self.key == key_of(shape.source)
        return (self.source, self.label, self.class_id) == (shape.source, shape.label, class_id)


class Failure(NamedTuple):
    key: str
    source: str
    cause: str
    file_size: int
    file_time: int
    retry: bool = False
    """The cause may pass without the file changing, so every command tries again."""


@dataclass(frozen=True)
class Receipt:
    fingerprint: str
    backend: str | None
    tar_size: int
    tar_sha256: str
    samples: list[Sample]
    failures: list[Failure]

    def agrees_with(self, shapes: list[Shape], class_ids: Mapping[str | None, int], fingerprint: str) -> bool:
        entries: list[Sample | Failure] = [*self.samples, *self.failures]
        made = {entry.key: (entry.file_size, entry.file_time) for entry in entries}
        named = {shape.key: (shape, class_ids.get(shape.label)) for shape in shapes}
        return (
            self.fingerprint == fingerprint
            and made == {shape.key: shape.stamp for shape in shapes}
            and all(sample.is_named_as(*named[sample.key]) for sample in self.samples)
        )


def read_receipt(column: Folder, shard: str) -> Receipt | None:
    """None for a receipt that is missing or damaged: its shard then does not count, and is built again."""
    try:
        fields = json.loads(column.read(f"{shard}.json"))
        return Receipt(
            *(fields[name] for name in ("fingerprint", "backend", "tar_size", "tar_sha256")),
            samples=[Sample(**sample) for sample in fields["samples"]],
            failures=[Failure(**failure) for failure in fields["failures"]],
        )  # type: ignore[misc]
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None


def read_receipts(column: Folder) -> Iterator[tuple[str, Receipt]]:
    """By shard, whether or not the catalog still has it."""
    for name in column.children():
        if re.fullmatch(r"[a-z]+-\d{6}\.json", name) and (receipt := read_receipt(column, shard := name[:-5])):
            yield shard, receipt


def write_receipt(column: Folder, shard: str, receipt: Receipt) -> None:
    fields = {"format_version": FORMAT_VERSION} | vars(receipt)
    fields["samples"] = [sample._asdict() for sample in receipt.samples]
    fields["failures"] = [failure._asdict() for failure in receipt.failures]
    column.write(f"{shard}.json", json.dumps(fields).encode())
