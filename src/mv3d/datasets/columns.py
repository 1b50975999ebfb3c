"""A column: the samples that one recipe makes of a dataset's shapes."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.catalog import DATASET_FILES, FORMAT_VERSION, digest, dump_json, read_versioned
from mv3d.datasets.folder import Folder
from mv3d.datasets.ownership import COLUMN, claim_folder
from mv3d.datasets.receipts import Receipt, read_receipt
from mv3d.errors import UsageError
from mv3d.geometry.cameras import camera_positions

Recipe = dict[str, Any]
"""Everything but the mesh that decides a sample's content, as JSON. `kind` is views or points."""


def view_member(view: int) -> str:
    return f"view{view:02d}.png"


POINTS_MEMBER = "points.npy"


def is_imported(recipe: Recipe) -> bool:
    return recipe.get("shading") == "imported"


def view_count(recipe: Recipe) -> int:
    return len(recipe["cameras"]["intrinsics"])


def view_positions(recipe: Recipe) -> NDArray[np.float64]:
    """(V, 3): where the cameras stand."""
    return camera_positions(np.array(recipe["cameras"]["world_to_camera"]))


def recipe_difference(have: Recipe, want: Recipe) -> str | None:
    """The first setting in which two recipes differ, in words."""
    for name in {**want, **have}:
        if have.get(name) != want.get(name):
            return "other cameras" if name == "cameras" else f"{name} {have.get(name)}, not {want.get(name)}"
    return None


@dataclass(frozen=True)
class Column:
    folder: Folder
    recipe: Recipe

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def dataset(self) -> Folder:
        return Folder.holding(self.folder.location)[0]

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.recipe)

    @property
    def command(self) -> str:
        """The command that builds or mends this column."""
        recipe = self.recipe
        if recipe["kind"] == "points":
            making = f"sample-points --points {recipe['points']} --method {recipe['method']} --mesh-dir MESHES"
        else:
            rig = f"--config {shlex.quote(recipe['rig'])} --size {recipe['size']}"
            shading = f"--shading {recipe['shading']} --mesh-dir MESHES"
            making = f"import-images PICTURES {rig}" if is_imported(recipe) else f"render {rig} {shading}"
        return f"mv3d {making} --column {self.name} --out DATASET"

    def receipts(self, shards: Iterable[str]) -> Iterator[tuple[str, Receipt | None]]:
        """Each shard's receipt, where it has this recipe and its tar is there in full."""
        files = self.folder.files()
        for shard in shards:
            tar = files.get(f"{shard}.tar")
            receipt = read_receipt(self.folder, shard) if tar else None
            whole = tar and receipt and receipt.tar_size == tar.size and receipt.fingerprint == self.fingerprint
            yield shard, receipt if whole else None


def _read_column(folder: Folder) -> Column | None:
    about = read_versioned(folder, "column.json")
    if about is None:
        return None
    return Column(folder, {name: value for name, value in about.items() if name != "format_version"})


def begin_column(dataset: Folder, name: str, recipe: Recipe) -> Column:
    """Make the column, or open it if it has this very recipe."""
    if not re.fullmatch(r"\w[\w.-]*", name) or name in DATASET_FILES:
        raise UsageError(f"{name!r} cannot name a column. Use letters, digits, dots and dashes.")
    claim_folder(dataset / name, COLUMN, "--column")
    column = _read_column(dataset / name)
    if column is None:
        (dataset / name).write("column.json", dump_json({"format_version": FORMAT_VERSION} | recipe))
        return Column(dataset / name, recipe)
    if difference := recipe_difference(column.recipe, recipe):
        raise UsageError(
            f"{column.folder} was made with {difference}. Name a new column with --column, or delete this one."
        )
    return column


def list_columns(dataset: Folder, kind: str) -> list[Column]:
    names = [name for name in dataset.children() if name not in DATASET_FILES and name[0] != "."]
    return [column for name in names if (column := _read_column(dataset / name)) and column.recipe["kind"] == kind]


def find_column(dataset: Folder, kind: str, name: str | None) -> Column:
    """The column of that name, or the only one of its kind."""
    columns = list_columns(dataset, kind)
    if not columns:
        command = "render" if kind == "views" else "sample-points"
        raise UsageError(f"{dataset} has no {kind}. Make them with mv3d {command}.")
    matches = [column for column in columns if name in (None, column.name)]
    if len(matches) != 1:
        problem = f"several columns of {kind}" if matches else f"no column of {kind} called {name}"
        raise UsageError(f"{dataset} has {problem}. Give --{kind} one of: {', '.join(c.name for c in columns)}.")
    return matches[0]
