"""A COLLADA file's elements. pycollada refuses a file for a flaw in any of them, so it gets only what is drawn."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.readers.commas import with_decimal_points
from mv3d.geometry.readers.reading import import_extra


def _tags(names: str) -> list[str]:
    return ["{*}" + name for name in names.split()]


_UNDRAWN = _tags(
    "extra library_animations library_cameras library_lights instance_camera instance_light lines linestrips"
)
_READ_HERE = _tags("library_images library_effects library_materials library_controllers bind_material")
_PRIMITIVES = _tags("triangles tristrips trifans polylist polygons")
_NUMERIC = _tags("float_array matrix translate rotate scale lookat bind_shape_matrix")


class Tree:
    def __init__(self, root: Any) -> None:
        self.root = root
        self._by_id = {(kind(element), element.get("id")): element for element in root.iterfind(".//*[@id]")}

    def get(self, tag: str, url: str | None) -> Any:
        """By tag too: exporters give a node and its geometry one id."""
        return self._by_id.get((tag, (url or "").strip().removeprefix("#")))

    def need(self, tag: str, url: str | None) -> Any:
        if (element := self.get(tag, url)) is None:
            raise MeshError(f"it uses the {tag} {str(url)[:100]!r}, which is not in the file. Export it as one file.")
        return element

    def input(self, parent: Any, semantic: str) -> Any:
        """The source of one of `parent`'s inputs."""
        url = parent.find(f"{{*}}input[@semantic='{semantic}']").get("source")
        siblings = [source for source in parent.getparent().iterfind("{*}source") if f"#{source.get('id')}" == url]
        return siblings[0] if siblings else self.need("source", url)

    def controllers(self, url: str) -> list[Any]:
        """The skins and morphs from an instance down to its geometry."""
        chain: list[Any] = []
        while not chain or self.get("geometry", url) is None:
            step = next(self.need("controller", url).iterchildren("{*}skin", "{*}morph"), None)
            if step is None or step in chain:
                raise MeshError("a controller leads to no geometry. Export it as plain triangles.")
            chain.append(step)
            url = step.get("source")
        return chain

    def diffuse(self, material: str | None, warn: Callable[[str], None]) -> str | NDArray[np.float64] | None:
        """A texture's path, or a colour."""
        if material is None:
            return None
        with suppress(AttributeError, TypeError, ValueError, MeshError):  # a broken link, at any step
            effect = self.need("effect", self.need("material", material).find("{*}instance_effect").get("url"))
            value = effect.find(".//{*}diffuse/*")
            if value is None:
                return None
            params = {param.get("sid"): param for param in effect.iter("{*}newparam")}
            if kind(value) == "texture":
                return self._image_path(value.get("texture"), params)
            text = (params[value.get("ref")][-1] if value.get("ref") in params else value).text
            return np.array(text.replace(",", ".").split()[:3], np.float64).reshape(3)
        warn(f"its material {material[:100]!r} is incomplete")
        return None

    def _image_path(self, name: str, params: dict[str, Any]) -> str:
        """A texture names a sampler, which names a surface, which names an image. Exporters skip either step."""
        for step in ("{*}sampler2D/{*}source", "{*}sampler2D/{*}instance_image", "{*}surface/{*}init_from"):
            if name in params and (link := params[name].find(step)) is not None:
                name = link.get("url") or link.text.strip()
        place = self.need("image", name).find("{*}init_from")
        return unquote((place.findtext("{*}ref") or place.text).strip())


def kind(element: Any) -> str:
    return element.tag.rpartition("}")[2]


def numbers(source: Any) -> NDArray[np.float64]:
    return np.fromstring(source.findtext("{*}float_array").strip(), np.float64, sep=" ")


def bindings(instance: Any) -> tuple[tuple[str, str], ...]:
    """Each symbol that an instance's surfaces use, with its material."""
    return tuple((bound.get("symbol"), bound.get("target")) for bound in instance.iter("{*}instance_material"))


def pruned(data: bytes) -> bytes:
    """The file with one scene, in which a controller's instance has become its geometry's."""
    etree = import_extra("lxml.etree", "dae")  # unlike the standard library's, it knows multi-byte encodings
    if b"<!ENTITY" in data:
        raise MeshError("it uses XML entities, which mv3d does not apply. Export it again.")
    parser = etree.XMLParser(huge_tree=True, remove_comments=True, remove_pis=True, resolve_entities=False)
    root = etree.fromstring(data.lstrip(), parser)
    etree.strip_elements(root, *_UNDRAWN)
    used = _used(Tree(root))
    for library in root.iterchildren(*_tags("library_geometries library_nodes library_visual_scenes")):
        library[:] = [entry for entry in library if entry in used]
    if next(root.iter("{*}ph"), None) is not None:
        raise MeshError("it uses polygons with holes, which mv3d does not apply. Export it as plain triangles.")
    for primitive in list(root.iter(*_PRIMITIVES)):
        if primitive.find("{*}p") is None and primitive.get("count", "0") == "0":
            primitive.getparent().remove(primitive)
    for element in list(root.iter(*_READ_HERE)):
        element.tag += "_kept"
    for element in root.iter(*_NUMERIC) if b"," in data else ():
        if "," in (text := element.text or ""):
            element.text = with_decimal_points(text.encode()).decode()
    etree.strip_elements(root, "{*}scene")
    return etree.tostring(root)


def _used(tree: Tree) -> set[Any]:
    """The libraries' entries that the scene reaches."""
    chosen = tree.root.find("{*}scene/{*}instance_visual_scene")
    scene = tree.root.find(".//{*}visual_scene") if chosen is None else tree.need("visual_scene", chosen.get("url"))
    if scene is None:
        raise MeshError("it has no scene. Export it again.")
    used, waiting = {scene}, [scene]
    while waiting:
        for instance in list(waiting.pop().iter(*_tags("instance_node instance_geometry instance_controller"))):
            for entry in _targets(tree, instance):
                if entry not in used:
                    used.add(entry)
                    waiting.append(entry)
    return used


def _targets(tree: Tree, instance: Any) -> list[Any]:
    if kind(instance) != "instance_controller":
        return [tree.need(kind(instance).removeprefix("instance_"), instance.get("url"))]
    chain = tree.controllers(instance.get("url"))
    instance.tag = instance.tag.replace("instance_controller", "instance_geometry")
    instance.attrib.update({"controller": instance.get("url"), "url": chain[-1].get("source")})
    morphed = [name for step in chain if kind(step) == "morph" for name in morph_targets(tree, step)]
    return [tree.need("geometry", name) for name in (instance.get("url"), *morphed)]


def names(source: Any) -> list[str]:
    return (source.findtext("{*}Name_array") or source.findtext("{*}IDREF_array") or "").split()


def morph_targets(tree: Tree, morph: Any) -> list[str]:
    return names(tree.input(morph.find("{*}targets"), "MORPH_TARGET"))
