"""An index on disk: `index.json`, a copy of the model, and parts that each hold some shapes' embeddings."""

import json
import re
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from mv3d.datasets.catalog import FORMAT_VERSION, dump_json, read_versioned
from mv3d.datasets.folder import Folder
from mv3d.datasets.receipts import SideFiles
from mv3d.errors import Mv3dError
from mv3d.settings import Axis

RECORD, MODEL = "index.json", "model"


@dataclass(frozen=True)
class About:
    weights: str
    """A digest of the weights that made the embeddings."""
    made_with: str
    """The run or the backbone, for people."""
    output: str
    """Which of the network's outputs is stored: embeddings, or for a bare backbone descriptors."""
    any_pose: bool
    up: Axis | None


class Member(NamedTuple):
    folder: str
    source: str
    file_size: int
    file_time: int
    source_sha256: str
    extents: list[float]
    side_files: SideFiles | None = None
    """None in the parts that 0.2.0 wrote."""


class Part(NamedTuple):
    members: list[Member]
    embeddings: NDArray[np.float32]


def read_about(index: Folder) -> About | None:
    record = read_versioned(index, RECORD)
    try:
        return None if record is None else About(**{k: v for k, v in record.items() if k != "format_version"})
    except TypeError as error:
        raise Mv3dError(f"{index / RECORD} was edited or damaged. Copy it again.") from error


def write_about(index: Folder, about: About) -> None:
    index.write(RECORD, dump_json({"format_version": FORMAT_VERSION} | asdict(about)))


def part_names(index: Folder) -> list[str]:
    """Oldest first. Where two parts hold one file, the later counts."""
    return [name for name in index.children() if re.fullmatch(r"part-\d{6}\.safetensors", name)]


def read_part(index: Folder, name: str) -> Part:
    try:
        tensors = safetensors.numpy.load(index.read(name))
        return Part([Member(*row) for row in json.loads(tensors["members"].tobytes())], tensors["embeddings"])
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise Mv3dError(f"{index / name} is damaged. Delete it, and run mv3d index again.") from error


def write_part(index: Folder, part: Part, name: str | None = None) -> None:
    """Without a name, after the last."""
    name = name or f"part-{max((int(old[5:11]) + 1 for old in part_names(index)), default=0):06d}.safetensors"
    if not part.members:
        return index.remove(name)
    members = np.frombuffer(json.dumps(part.members).encode(), np.uint8)
    index.write(name, safetensors.numpy.save({"members": members, "embeddings": np.ascontiguousarray(part.embeddings)}))
