"""Which of a catalog's shapes each file is, after files were renamed or the whole folder was moved."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from mv3d.datasets.catalog import Catalog, Origin, Shape, canonical_path
from mv3d.datasets.collections import Collection
from mv3d.datasets.identities import Identities
from mv3d.errors import UsageError
from mv3d.storage.folder import Folder
from mv3d.storage.listing import Stamp

_SHAPES_TO_LOOK_FOR = 8


class Followed(NamedTuple):
    same: dict[str, Shape]
    """By source: the shapes whose files have the content that they had, under any name."""
    edited: dict[str, Shape]
    """By source: those whose files have kept only their names."""


def follow_files(catalog: Catalog, files: Mapping[str, Stamp], identities: Identities) -> Followed:
    """Content counts before names, so that files which were renumbered do not take each other's places."""
    by_path = {canonical_path(shape.source): shape for shape in catalog.shapes}
    namesakes = {source: shape for source in files if (shape := by_path.get(canonical_path(source)))}
    same = {source: shape for source, shape in namesakes.items() if shape.stamp == files[source]}
    taken = {shape.key for shape in same.values()}
    displaced: dict[int, list[Shape]] = defaultdict(list)
    for shape in catalog.shapes:
        if shape.key not in taken:
            displaced[shape.stamp.size].append(shape)
    arrivals = [source for source, stamp in files.items() if source not in same and stamp.size in displaced]

    def take(source: str, shape: Shape | None) -> None:
        if shape and source not in same and shape.key not in taken:
            same[source] = shape
            taken.add(shape.key)

    sizes = {files[source].size for source in arrivals}
    known = {shape.key: identity for size in sizes for shape in displaced[size] if (identity := identities.of(shape))}
    by_stamp = {shape.stamp: shape for size in sizes for shape in displaced[size]}
    by_content: dict[str, list[Shape]] = defaultdict(list)
    for shape in sorted((s for size in sizes for s in displaced[size] if s.key in known), key=lambda s: s.source)[::-1]:
        by_content[known[shape.key].sha256].append(shape)
    likeliest = {source: by_stamp.get(files[source]) or namesakes.get(source) for source in arrivals}
    found = identities.read(
        {s: known.get(shape.key) if shape else None for s, shape in likeliest.items()} if known else {}
    )
    for hints in (namesakes, likeliest):  # of identical files, each keeps the shape of its name, or else of its time
        for source, identity in found.items():
            if (shape := hints.get(source)) and shape.key in known and known[shape.key].sha256 == identity.sha256:
                take(source, shape)
    for source, identity in sorted(found.items()):
        while source not in same and by_content[identity.sha256]:
            take(source, by_content[identity.sha256].pop())
    for source, shape in likeliest.items():  # of a file that was never read, size and time are all that is known
        if shape and shape.key not in known and shape.stamp.size == files[source].size:
            take(source, shape)
    return Followed(same, {s: shape for s, shape in namesakes.items() if s not in same and shape.key not in taken})


def origin_of(folder: Folder, dataset: Folder) -> Origin:
    with suppress(ValueError):  # two drives of Windows have no path between them
        if folder.is_local and dataset.is_local:
            return Origin(str(folder), os.path.relpath(str(folder), str(dataset)).replace(os.sep, "/"))
    return Origin(str(folder), None)


def origin_folders(catalog: Catalog, dataset: Folder) -> list[Folder]:
    """Where the shapes' files may be: they may have moved together with the dataset."""
    if catalog.origin is None:
        return []
    beside = (
        [Folder.at(str(dataset / catalog.origin.from_dataset))]
        if catalog.origin.from_dataset and dataset.is_local
        else []
    )
    return list(dict.fromkeys([*beside, Folder(catalog.origin.location)]))


def check_same_collection(catalog: Catalog, dataset: Folder, folder: Folder, followed: Followed) -> None:
    """The dataset's own folder may change freely. Another must hold its files: most, or all if the first still does."""
    total, same = len(catalog.shapes), len(followed.same)
    if not total:
        return
    if catalog.origin and catalog.origin.location == str(folder):
        is_same = same > 0 or 2 * len(followed.edited) > total
    elif folder not in origin_folders(catalog, dataset) and _is_still_at_its_origin(catalog):
        is_same = sum(shape.source == source for source, shape in followed.same.items()) == total
    else:
        is_same = 2 * same > total
    if not is_same:
        made_from = f", which came from {catalog.origin.location}" if catalog.origin else ""
        raise UsageError(
            f"{folder} holds {f'only {same:,}' if same else 'none'} of the dataset's {total:,} shapes{made_from}. "
            f"{dataset} is left as it is. Check the folder's name, or choose another --out."
        )


def check_same_files(catalog: Catalog, dataset: Folder, collection: Collection) -> None:
    """For a command that leaves the catalog as it is. Nodes may mount the folder anywhere."""
    sizes = {source: stamp.size for source, stamp in collection.shapes.items()}
    if 2 * sum(sizes.get(shape.source) == shape.stamp.size for shape in catalog.shapes) <= len(catalog.shapes):
        raise UsageError(f"{collection.folder} is not the folder that {dataset} lists. Check it, or run mv3d scan.")


def _is_still_at_its_origin(catalog: Catalog) -> bool:
    if catalog.origin is None or not (origin := Folder(catalog.origin.location)).is_local:
        return False
    spread = catalog.shapes[:: 1 + len(catalog.shapes) // _SHAPES_TO_LOOK_FOR]
    with suppress(OSError):
        return any(origin.stamp(s.source) for s in spread) if catalog.content == "meshes" else bool(origin.children())
    return False
