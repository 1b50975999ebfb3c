"""3MF: the items of its build, with their components, in any number of model parts."""

import io
import zipfile
import zlib
from array import array
from dataclasses import replace
from functools import cache
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count, checked_mesh
from mv3d.geometry.paint import PLAIN, Material, Paint, paint_of, top_left_uv
from mv3d.geometry.readers import check_file_size
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.readers.slicers import SETTINGS_FILE, SlicerSettings, is_cura_helper
from mv3d.geometry.scene import Node, flatten

_PATH = "{http://schemas.microsoft.com/3dmanufacturing/production/2015/06}path"
_UNDERSTOOD = ("/production/", "/material/")
_MILLIMETRES = {"micron": 0.001, "millimeter": 1.0, "centimeter": 10.0, "inch": 25.4, "foot": 304.8, "meter": 1000.0}
_NOT_THE_PART = ("support", "solidsupport", "other")


def read(data: bytes, reading: Reading) -> Mesh:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_file_size(sum(member.file_size for member in archive.infolist()))
            return _read(archive, reading)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ValueError(str(error)) from error


def _read(archive: zipfile.ZipFile, reading: Reading) -> Mesh:
    names = {"/" + name.lower(): name for name in archive.namelist()}
    links = ElementTree.fromstring(archive.read(names["/_rels/.rels"]))
    start = "/" + [link.attrib["Target"] for link in links if link.attrib["Type"].endswith("3dmodel")].pop().lstrip("/")
    part = cache(lambda path: _Part(archive.open(names[path.lower()]), reading.painted))
    texture = cache(lambda path: Material(reading.decoded(archive.read(names[path]) if path in names else None, path)))
    slicer = SlicerSettings((archive.read(names[n]) for n in names if SETTINGS_FILE.fullmatch(n)), reading.warn)

    def describe(name: tuple[str, Any] | None) -> Node:
        """A name is a part's path, with an object's id or an element that places an object."""
        if name is None:
            return Node(np.eye(4), (), [(start, item) for item in part(start).root.iterfind("{*}build/{*}item")])
        path, what = name
        if not isinstance(what, str):
            inner = what.get(_PATH, path)
            scale = (part(inner).millimetres or 1) / (part(path).millimetres or 1)
            return Node(
                _to_parent(what.get("transform")) * [scale, scale, scale, 1], (), [(inner, what.attrib["objectid"])]
            )
        if part(path).is_helper(what):
            return Node(np.eye(4))
        components, printed = (
            part(path).resources[what].findall(".//{*}component"),
            np.ones(part(path).faces(what), bool),
        )
        if path == start:
            components = list(slicer.printed_components(what, components))
            printed = slicer.printed_faces(what, len(printed))
        meshes = [part(path).mesh(what, printed, texture)] if printed.any() else []
        return Node(np.eye(4), meshes, [(path, component) for component in components])

    return replace(flatten(None, describe), millimetres=part(start).millimetres)


def _to_parent(text: str | None) -> NDArray[np.float64]:
    matrix = np.eye(4)
    if text:
        matrix[:3] = np.array(text.split(), np.float64).reshape(4, 3).T
    return matrix


class _Part(ElementTree.TreeBuilder):
    """One model file. Vertices and triangles go straight into arrays: as elements they would take far more memory."""

    def __init__(self, file: Any, painted: bool) -> None:
        super().__init__()
        self.tables: dict[str, tuple[array, array, array]] = {}
        self._painted, self._prefixes, self._faces = painted, {"": ""}, 0
        self._object: dict[str, str] = {}
        self._keeps_text = False
        self.root = ElementTree.parse(file, ElementTree.XMLParser(target=self)).getroot()
        self.resources = {element.get("id"): element for element in self.root.iterfind("{*}resources/*")}
        self.millimetres = _MILLIMETRES.get(self.root.get("unit", "millimeter").lower())
        self._has_model = any(self.resources[i].get("type") not in _NOT_THE_PART for i in self.tables)
        for prefix in self.root.get("requiredextensions", "").split():
            if not any(known in self._prefixes[prefix] for known in _UNDERSTOOD):
                raise MeshError(f"it uses {self._prefixes[prefix]}, which mv3d does not apply. Export plain triangles.")

    def start_ns(self, prefix: str, uri: str) -> None:
        self._prefixes[prefix] = uri

    def start(self, tag: Any, attributes: Any) -> Any:
        if tag.endswith("}vertex"):
            return self.tables[self._object["id"]][0].extend(float(attributes[axis]) for axis in "xyz")
        if tag.endswith("}triangle"):
            self._faces += 1
            check_face_count(self._faces)
            _, indices, properties = self.tables[self._object["id"]]
            if self._painted:
                group, first = (
                    attributes.get("pid", self._object.get("pid", -1)),
                    attributes.get("p1", self._object.get("pindex", 0)),
                )
                properties.extend(
                    int(v) for corner in ("p1", "p2", "p3") for v in (group, attributes.get(corner, first))
                )
            return indices.extend(int(attributes[corner]) for corner in ("v1", "v2", "v3"))
        self._keeps_text = tag.endswith(("}metadata", "}setting"))
        if tag.endswith("}object"):
            self._object = attributes
        elif tag.endswith("}mesh"):
            self.tables[self._object["id"]] = array("d"), array("q"), array("q")
        return super().start(tag, attributes)

    def end(self, tag: Any) -> Any:
        return None if tag.endswith(("}vertex", "}triangle")) else super().end(tag)

    def data(self, text: Any) -> None:
        if self._keeps_text:
            super().data(text)

    def is_helper(self, identity: str) -> bool:
        """Supports are the shape only where they are all that there is."""
        element = self.resources[identity]
        return is_cura_helper(element) or (self._has_model and element.get("type") in _NOT_THE_PART)

    def faces(self, identity: str) -> int:
        return len(self.tables[identity][1]) // 3 if identity in self.tables else 0

    def mesh(self, identity: str, printed: NDArray[np.bool_], texture: Any) -> Mesh:
        vertices, indices, properties = map(np.array, self.tables[identity])
        mesh = checked_mesh(vertices.reshape(-1, 3), indices.reshape(-1, 3)[printed])
        if not printed.all():
            used, faces = np.unique(mesh.faces, return_inverse=True)
            mesh = checked_mesh(mesh.vertices[used], faces.reshape(-1, 3))
        if not self._painted:
            return mesh
        groups, entries = properties.reshape(-1, 6)[printed].reshape(-1, 2).T
        return replace(mesh, paint=self._paint(groups, entries, texture))

    def _paint(self, groups: NDArray, entries: NDArray, texture: Any) -> Paint:
        colours, uv = np.tile(PLAIN, (len(groups), 1)), np.zeros((len(groups), 2))
        material_ids, materials = np.zeros(len(groups), np.int64), [Material()]
        for identity in np.unique(groups):
            group, corners = self.resources.get(str(identity), ElementTree.Element("")), groups == identity
            if group.tag.endswith(("}basematerials", "}colorgroup")):
                table = [list(bytes.fromhex(entry.get("color", entry.get("displaycolor", ""))[1:7])) for entry in group]
                colours[corners] = np.array(table)[entries[corners]] / 255
            elif group.tag.endswith("}texture2dgroup"):
                uv[corners] = top_left_uv([[float(entry.attrib[axis]) for axis in "uv"] for entry in group])[
                    entries[corners]
                ]
                materials.append(texture(self.resources[group.get("texid")].attrib["path"].lower()))
                colours[corners] = PLAIN if materials[-1].texture is None else 1
                material_ids[corners] = len(materials) - 1
        return paint_of(len(groups), colours, uv, material_ids, materials)
