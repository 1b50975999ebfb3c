"""Writing a shard. Its bytes depend on its samples alone: no member has a time or an owner."""

import hashlib
import json
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from mv3d.datasets.catalog import Shape, canonical_path
from mv3d.datasets.columns import Column
from mv3d.datasets.receipts import Failure, Receipt, Sample, write_receipt
from mv3d.preprocess.sources import SideFiles

TAR_END = bytes(2 * tarfile.BLOCKSIZE)
_SIZE_FIELD = slice(124, 135)


class Packed(NamedTuple):
    """One shape's tar members, ready to be appended."""

    shape: Shape
    class_id: int | None
    source_sha256: str
    side_files: SideFiles
    members: bytes
    fingerprint: str | None = None
    warnings: Sequence[str] = ()


def pack(key: str, members: Mapping[str, bytes]) -> bytes:
    blocks = []
    for suffix, data in members.items():
        header = tarfile.TarInfo(f"{key}.{suffix}")
        header.size = len(data)
        blocks += [header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE)]
    return b"".join(blocks)


def pack_shape(shape: Shape, class_id: int | None, members: Mapping[str, bytes], about: dict[str, Any]) -> bytes:
    """With its class and its JSON, in place of any that `members` has."""
    named = {suffix: data for suffix, data in members.items() if suffix not in ("cls", "json")}
    if class_id is not None:
        named["cls"] = str(class_id).encode()
    names = {"source": canonical_path(shape.source), "label": shape.label}
    return pack(shape.key, named | {"json": json.dumps(names | about | names).encode()})


def write_shard(column: Column, shard: str, backend: str | None, entries: Iterable[Packed | Failure]) -> Receipt:
    """Until the last step, readers see the old shard or none, never a mixture."""
    samples, failures, checksum = [], [], hashlib.sha256()
    with column.folder.draft(f"{shard}.tar") as tar:
        for entry in entries:
            if isinstance(entry, Failure):
                failures.append(entry)
                continue
            shape, class_id, source_sha256, side_files, members, fingerprint, warnings = entry
            samples.append(
                Sample(
                    shape.key,
                    tar.tell(),
                    len(members),
                    crc32(members),
                    class_id,
                    source_sha256,
                    *shape.stamp,
                    side_files,
                    shape.source,
                    shape.label,
                    fingerprint,
                    warnings,
                )
            )
            tar.write(members)
            checksum.update(members)
        tar.write(TAR_END)
        checksum.update(TAR_END)
        receipt = Receipt(column.config_digest, backend, tar.tell(), checksum.hexdigest(), samples, failures)
        column.folder.remove(f"{shard}.json")
        column.folder.commit(tar, f"{shard}.tar")
    write_receipt(column.folder, shard, receipt)
    return receipt


def read_members(column: Column, shard: str, sample: Sample) -> bytes:
    return column.folder.read(f"{shard}.tar", sample.offset, sample.length)


def unpack(packed: bytes | memoryview) -> dict[str, bytes]:
    """The reverse of `pack`, for bytes whose checksum has been checked. tarfile would take as long as the PNGs do."""
    packed, members, start = bytes(packed), {}, 0
    while start < len(packed):
        header, start = packed[start : start + tarfile.BLOCKSIZE], start + tarfile.BLOCKSIZE
        name, size = header[: header.index(0)].decode(), int(header[_SIZE_FIELD], 8)
        members[name.partition(".")[2]] = packed[start : start + size]
        start += size + -size % tarfile.BLOCKSIZE
    return members


def is_intact(column: Column, shard: str, receipt: Receipt) -> bool:
    checksum, block = hashlib.sha256(), 1 << 24
    for start in range(0, receipt.tar_size, block):
        checksum.update(column.folder.read(f"{shard}.tar", start, block))
    return checksum.hexdigest() == receipt.tar_sha256
