"""The shapes that a folder holds: each a mesh file, or a set of pictures."""

from dataclasses import dataclass, field

from mv3d.datasets.folder import Folder, Stamp
from mv3d.datasets.image_names import Views, image_sets
from mv3d.datasets.passed_over import count_passed_over
from mv3d.errors import MeshError, UsageError
from mv3d.geometry.readers import FORMATS, format_of

_IMAGES = {"png", "jpg", "jpeg"}


@dataclass(frozen=True)
class Collection:
    folder: Folder
    files: dict[str, Stamp]
    shapes: dict[str, Stamp]
    """By source. A set of pictures has the path that a mesh would have, without an extension."""
    pictures: dict[str, Views] = field(default_factory=dict)
    passed_over: dict[str, int] = field(default_factory=dict)
    """How much of each kind the folder holds beside its shapes. A kind of which it holds none is absent."""

    @property
    def content(self) -> str:
        return "pictures" if self.pictures else "meshes"

    def read(self, source: str) -> bytes | None:
        """What tells this shape from its copies."""
        name = min(self.pictures.get(source, {}).values(), default=source)
        try:
            return self.folder.read_if_present(name) if name in self.files else None
        except (PermissionError, MeshError):  # it is refused later, with this cause
            return None


def mesh_collection(folder: Folder, other_formats: tuple[str, ...] = ()) -> Collection:
    listing, wanted = folder.listing(), {*FORMATS, *other_formats}
    shapes = {source: listing.files[source] for source in sorted(listing.files) if format_of(source) in wanted}
    passed_over = count_passed_over(listing, shapes, wanted)
    if not shapes:
        raise UsageError(f"{folder} is missing or holds no mesh ({', '.join(FORMATS)}). Check --mesh-dir.")
    return Collection(folder, listing.files, shapes, passed_over=passed_over)


def picture_collection(folder: Folder, views: int) -> Collection:
    listing = folder.listing()
    files, sets = listing.files, image_sets(sorted(listing.files), views)
    passed_over = count_passed_over(listing, {name for names in sets.values() for name in names.values()}, _IMAGES)
    if not sets:
        raise UsageError(
            f"{folder} is missing, or holds no pictures with names like chair_0001_001.png: a shape's name, and then "
            f"the number of one of the {views} views of --config."
        )
    stamps = {source: [files[name] for name in names.values()] for source, names in sets.items()}
    shapes = {
        s: Stamp(sum(size for size, _ in own), max((time for _, time in own), default=0)) for s, own in stamps.items()
    }
    return Collection(folder, files, shapes, sets, passed_over)
