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
from mv3d.geometry.readers.reading import Reading, decode_texture
from mv3d.geometry.scene import Node, flatten

_PATH = "{http://schemas.microsoft.com/3dmanufacturing/production/2015/06}path"
_UNDERSTOOD = ("/production/", "/material/")


def read(data: bytes, reading: Reading) -> Mesh:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_file_size(sum(member.file_size for member in archive.infolist()))
            return _read(archive, reading.painted)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ValueError(str(error)) from error


def _read(archive: zipfile.ZipFile, painted: bool) -> Mesh:
    names = {"/" + name.lower(): name for name in archive.namelist()}
    links = ElementTree.fromstring(archive.read(names["/_rels/.rels"]))
    start = "/" + [link.attrib["Target"] for link in links if link.attrib["Type"].endswith("3dmodel")].pop().lstrip("/")
    part = cache(lambda path: _Part(archive.open(names[path.lower()]), painted))
    texture = cache(lambda path: Material(decode_texture(archive.read(names[path]) if path in names else None)))

    def describe(name: tuple[str, Any] | None) -> Node:
        """A name is a part's path, with an object's id or an element that places an object."""
        if name is None:
            return Node(np.eye(4), (), [(start, item) for item in part(start).root.iterfind("{*}build/{*}item")])
        path, what = name
        if not isinstance(what, str):
            return Node(_to_parent(what.get("transform")), (), [(what.get(_PATH, path), what.attrib["objectid"])])
        meshes = [part(path).mesh(what, texture)] if what in part(path).tables else []
        return Node(np.eye(4), meshes, [(path, c) for c in part(path).resources[what].iterfind(".//{*}component")])

    return flatten(None, describe)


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
        self.root = ElementTree.parse(file, ElementTree.XMLParser(target=self)).getroot()
        self.resources = {element.get("id"): element for element in self.root.iterfind("{*}resources/*")}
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
        if tag.endswith("}object"):
            self._object = attributes
        elif tag.endswith("}mesh"):
            self.tables[self._object["id"]] = array("d"), array("q"), array("q")
        return super().start(tag, attributes)

    def end(self, tag: Any) -> Any:
        return None if tag.endswith(("}vertex", "}triangle")) else super().end(tag)

    def data(self, text: Any) -> None:
        pass

    def mesh(self, identity: str, texture: Any) -> Mesh:
        vertices, indices, properties = map(np.array, self.tables[identity])
        mesh = checked_mesh(vertices.reshape(-1, 3), indices.reshape(-1, 3))
        return replace(mesh, paint=self._paint(properties[::2], properties[1::2], texture)) if self._painted else mesh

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
                colours[corners], material_ids[corners] = 1, len(materials)
                materials.append(texture(self.resources[group.get("texid")].attrib["path"].lower()))
        return paint_of(len(groups), colours, uv, material_ids, materials)
