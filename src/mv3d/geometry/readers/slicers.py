"""The volumes of a 3MF project that only steer a slicer: modifiers, support blockers and their like."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

SETTINGS_FILE = re.compile(r"/metadata/(model_settings|\w+_model)\.config")
_PRINTED = ("normal_part", "ModelPart", "0")
_NEGATIVE = ("negative_part", "NegativeVolume")
_CURA_HELPERS = ("anti_overhang_mesh", "cutting_mesh", "infill_mesh", "support_mesh")


class SlicerSettings:
    """What the settings files say of the root model's objects."""

    def __init__(self, files: Iterable[bytes], warn: Callable[[str], None]) -> None:
        self._objects: dict[str | None, list[Element]] = defaultdict(list)
        self._warn = warn
        for data in files:
            try:
                for element in ElementTree.fromstring(data).iterfind("object"):
                    self._objects[element.get("id")] += element
            except ElementTree.ParseError:
                warn("its slicer settings are damaged, so modifiers may be drawn as geometry")

    def printed_components(self, identity: str, components: Iterable[Element]) -> Iterator[Element]:
        """Bambu Studio and OrcaSlicer list a part for each component. Parts that share a mesh share an id."""
        kinds: dict[str | None, deque[str]] = defaultdict(deque)
        for part in self._objects[identity]:
            if part.tag == "part":
                kinds[part.get("id")].append(part.get("subtype", _PRINTED[0]))
        for component in components:
            waiting = kinds[component.get("objectid")]
            if not waiting or self._is_printed(waiting.popleft()):
                yield component

    def printed_faces(self, identity: str, count: int) -> NDArray[np.bool_]:
        """PrusaSlicer and SuperSlicer keep an object's volumes in one mesh, as ranges of its triangles."""
        printed = np.ones(count, np.bool_)
        for volume in self._objects[identity]:
            if "firstid" in volume.attrib:
                about = {entry.get("key"): entry.get("value", "") for entry in volume.iterfind("metadata")}
                if not self._is_printed(
                    about.get("volume_type") or volume.get("subtype") or about.get("modifier", "0")
                ):
                    printed[int(volume.attrib["firstid"]) : int(volume.attrib["lastid"]) + 1] = False
        return printed

    def _is_printed(self, kind: str) -> bool:
        if kind in _NEGATIVE:
            self._warn("its negative volumes are left out, not cut from the part")
        return kind in _PRINTED


def is_cura_helper(model_object: Element) -> bool:
    """Cura marks the object itself: in its metadata or, in older projects, in its settings."""
    return any(
        entry.get("name", entry.get("key", "")).removeprefix("cura:") in _CURA_HELPERS
        and (entry.text or "").strip().lower() == "true"
        for entry in model_object.iterfind("./*/*")
    )
