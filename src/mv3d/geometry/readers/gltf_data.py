"""A glTF file's buffers, accessors and images."""

import base64
import json
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import check_face_count
from mv3d.geometry.readers import check_file_size
from mv3d.geometry.readers.reading import Reading

DRACO = "KHR_draco_mesh_compression"
_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Document:
    def __init__(self, data: bytes, reading: Reading) -> None:
        self._reading, self._binary, self._expanded = reading, memoryview(b""), 0
        self._buffer = cache(self._read_buffer)
        if data.startswith(b"glTF"):
            version, promised, text_length = (int.from_bytes(data[at : at + 4], "little") for at in (4, 8, 12))
            if len(data) < max(promised, 20):
                raise MeshError(
                    f"the header promises {promised:,} bytes, but the file has {len(data):,}. Copy it again."
                )
            if version != 2:
                raise MeshError(f"it is glTF version {version}. Convert it to version 2.")
            data, self._binary = data[20 : 20 + text_length], memoryview(data)[28 + text_length : promised]
        self.tree: dict[str, Any] = json.loads(data)

    def _read_buffer(self, index: int) -> memoryview:
        uri = self.tree["buffers"][index].get("uri")
        data = self._binary if uri is None else _fetch(uri, self._reading.geometry_file)
        if data is None:
            raise MeshError(f"its buffer {uri[:100]!r} is missing, or outside the mesh folder. Put it beside the file.")
        return memoryview(data)

    def _view(self, index: int) -> memoryview:
        view = self.tree["bufferViews"][index]
        data = self._buffer(view["buffer"])[view.get("byteOffset", 0) :][: view["byteLength"]]
        if len(data) != view["byteLength"]:
            raise MeshError("a buffer is shorter than the file promises. Copy it again.")
        return data

    def _rows(self, place: dict[str, Any], component: int, count: int, width: int) -> NDArray:
        dtype = np.dtype(_TYPES[component])
        stride = self.tree["bufferViews"][place["bufferView"]].get("byteStride") or width * dtype.itemsize
        data, offset = self._view(place["bufferView"]), place.get("byteOffset", 0)
        if offset < 0 or stride < 0 or (count and offset + (count - 1) * stride + width * dtype.itemsize > len(data)):
            raise MeshError("an accessor runs past the end of its buffer. Export it again.")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))

    def accessor(self, index: int) -> NDArray:
        """(count, width), with sparse values filled in and normalised integers scaled."""
        about = self.tree["accessors"][index]
        component, count, width = about["componentType"], about["count"], _WIDTHS[about["type"]]
        # Accessors may share their bytes or have none, so a small file can describe any amount of data.
        self._expanded += count * width * np.dtype(_TYPES[component]).itemsize
        check_file_size(self._expanded)
        check_face_count(count // 3)
        stored = "bufferView" in about
        values = self._rows(about, component, count, width) if stored else np.zeros((count, width), _TYPES[component])
        if sparse := about.get("sparse"):
            values = values.copy()
            rows = self._rows(sparse["indices"], sparse["indices"]["componentType"], sparse["count"], 1)[:, 0]
            values[rows] = self._rows(sparse["values"], component, sparse["count"], width)
        return _scaled(values, about)

    def primitive(self, primitive: dict[str, Any]) -> tuple[Callable[[str], Any], NDArray[np.int64]]:
        """A function that gives each attribute, or None, by name; and the indices."""
        accessors, packed = primitive["attributes"], primitive.get("extensions", {}).get(DRACO, {"attributes": {}})
        count = self.tree["accessors"][primitive.get("indices", accessors["POSITION"])]["count"]
        check_face_count(count // 3)
        if "bufferView" in packed:
            import DracoPy

            try:
                draco = DracoPy.decode(bytes(self._view(packed["bufferView"])))
            except DracoPy.FileTypeException as error:
                raise MeshError("its Draco data is damaged. Export it again.") from error
            indices = np.asarray(draco.faces)
        else:
            indices = self.accessor(primitive["indices"]) if "indices" in primitive else np.arange(count)

        def attribute(name: str) -> NDArray | None:
            if name in packed["attributes"]:
                values = draco.get_attribute_by_unique_id(packed["attributes"][name])["data"]
                return _scaled(values, self.tree["accessors"][accessors[name]])
            return self.accessor(accessors[name]) if name in accessors else None

        return attribute, indices.ravel().astype(np.int64)

    def image(self, texture: int) -> bytes | None:
        try:
            about = self.tree["textures"][texture]
            image = self.tree["images"][about.get("extensions", {}).get("EXT_texture_webp", about)["source"]]
            return (
                _fetch(image["uri"], self._reading.look_file)
                if "uri" in image
                else bytes(self._view(image["bufferView"]))
            )
        except (LookupError, ValueError):
            return None


def _scaled(values: NDArray, accessor: dict[str, Any]) -> NDArray:
    if accessor.get("normalized") and values.dtype.kind in "iu":
        return np.maximum(values / np.iinfo(values.dtype).max, -1)
    return values


def _fetch(uri: str, read_file: Callable[[str], bytes | None]) -> bytes | None:
    return base64.b64decode(uri.partition(",")[2]) if uri.startswith("data:") else read_file(unquote(uri))
