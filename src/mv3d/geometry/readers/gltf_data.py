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
from mv3d.geometry.readers.reading import Reading, import_extra

DRACO = "KHR_draco_mesh_compression"
MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Document:
    def __init__(self, data: bytes, reading: Reading) -> None:
        self._reading, self._binary, self._expanded = reading, memoryview(b""), 0
        self._decompressed_bytes = 0
        self._buffer, self._view = cache(self._read_buffer), cache(self._read_view)
        if data.startswith(b"glTF"):
            version, promised, text_length = (int.from_bytes(data[at : at + 4], "little") for at in (4, 8, 12))
            if len(data) < max(promised, 20):
                raise MeshError(
                    f"the header promises {promised:,} bytes, but the file has {len(data):,}. Copy it again."
                )
            if version != 2:
                raise _other_version(f"{version}.0")
            data, self._binary = data[20 : 20 + text_length], memoryview(data)[28 + text_length : promised]
        self.tree: dict[str, Any] = json.loads(data)
        keyed_by_name = isinstance(self.tree.get("meshes"), dict)  # as before 2.0, when the version could be left out
        stated = str(self.tree.get("asset", {}).get("version", "1.0" if keyed_by_name else "2.0"))
        if stated.partition(".")[0] != "2":
            raise _other_version(stated if "." in stated else f"{stated}.0")

    def _read_buffer(self, index: int) -> memoryview:
        uri = self.tree["buffers"][index].get("uri")
        data = self._binary if uri is None else _fetch(uri, self._reading.geometry_file)
        if data is None:
            raise MeshError(f"its buffer {uri[:100]!r} is missing, or outside the mesh folder. Put it beside the file.")
        return memoryview(data)

    def _read_view(self, index: int) -> memoryview:
        """Where meshopt is not required, the file also holds the plain bytes."""
        view = self.tree["bufferViews"][index]
        for name in MESHOPT:
            if name in view.get("extensions", {}) and name in self.tree.get("extensionsRequired", []):
                return self._decompressed(view["extensions"][name])
        return self._stored(view)

    def _decompressed(self, packed: dict[str, Any]) -> memoryview:
        meshopt, count, stride = import_extra("meshopt", "meshopt"), packed["count"], packed["byteStride"]
        self._decompressed_bytes += abs(count * stride)
        check_file_size(self._decompressed_bytes)
        try:
            rows = meshopt.decode_gltf_buffer(self._stored(packed), count, stride, packed["mode"], packed.get("filter"))
        except (ValueError, RuntimeError) as error:
            raise MeshError("its meshopt data is damaged. Export it again.") from error
        return memoryview(rows.tobytes())

    def _stored(self, view: dict[str, Any]) -> memoryview:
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

    def texture(self, index: int) -> NDArray[np.uint8] | None:
        try:
            about = self.tree["textures"][index]
            extensions = about.get("extensions", {})
            sources = [extensions.get("EXT_texture_webp", about), *extensions.values()]
            image = self.tree["images"][next((source["source"] for source in sources if "source" in source), None)]
            if not image.get("uri", "data:").startswith("data:"):
                return self._reading.texture(unquote(image["uri"]))
            data = _fetch(image["uri"], lambda name: None) if "uri" in image else bytes(self._view(image["bufferView"]))
        except LookupError, TypeError, ValueError:
            data = None
        return self._reading.decoded(data, f"#{index}")


def _other_version(version: str) -> MeshError:
    return MeshError(f"it is glTF {version[:20]}, and only glTF 2 is read. Convert it to 2.0, with gltf-pipeline say.")


def _scaled(values: NDArray, accessor: dict[str, Any]) -> NDArray:
    if accessor.get("normalized") and values.dtype.kind in "iu":
        return np.maximum(values / np.iinfo(values.dtype).max, -1)
    return values


def _fetch(uri: str, read_file: Callable[[str], bytes | None]) -> bytes | None:
    return base64.b64decode(uri.partition(",")[2]) if uri.startswith("data:") else read_file(unquote(uri))
