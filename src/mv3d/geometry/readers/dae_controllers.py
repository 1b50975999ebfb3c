"""COLLADA's skins and morphs, in the pose that the file's nodes and weights hold."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.readers.dae_tree import Tree, kind, morph_targets, names, numbers


class Controllers:
    def __init__(self, tree: Tree, top_nodes: list[Any]) -> None:
        self._tree, self._top_nodes = tree, top_nodes

    def posed(self, instance: Any, vertices: NDArray[np.float64]) -> NDArray[np.float64]:
        """In the frame of the instance's node. `instance` is None where there is no controller."""
        for step in reversed([] if instance is None else self._tree.controllers(instance.get("controller"))):
            vertices = (
                self._skinned(step, vertices, instance) if kind(step) == "skin" else self._morphed(step, vertices)
            )
        return vertices

    @cached_property
    def _to_top(self) -> dict[Any, NDArray[np.float64]]:
        """For each node's element."""
        found, waiting = {}, [(node, np.eye(4)) for node in self._top_nodes]
        while waiting:
            node, parent_to_top = waiting.pop()
            if kind(node.xmlnode) == "node":
                found[node.xmlnode] = parent_to_top @ node.matrix
                waiting += [(child, found[node.xmlnode]) for child in node.children]
        return found

    def _morphed(self, morph: Any, base: NDArray[np.float64]) -> NDArray[np.float64]:
        tree, moved = self._tree, base.copy()
        weights = numbers(tree.input(morph.find("{*}targets"), "MORPH_WEIGHT"))
        for name, weight in zip(morph_targets(tree, morph), weights, strict=True):
            if weight:
                target = numbers(tree.input(tree.need("geometry", name).find("{*}mesh/{*}vertices"), "POSITION"))
                moved += weight * (target.reshape(-1, 3) - (0 if morph.get("method") == "RELATIVE" else base))
        return moved

    def _joints(self, instance: Any, wanted: list[str]) -> list[Any]:
        """Two skeletons may use the same names, so the instance's own comes first."""
        roots = [self._tree.get("node", skeleton.text) for skeleton in instance.iterfind("{*}skeleton")]
        joints = [node for root in roots if root is not None for node in root.iter("{*}node")]
        known = {
            node.get(key): node
            for nodes in (self._to_top, joints)
            for key in ("name", "id", "sid")
            for node in nodes
            if node in self._to_top
        }
        return [known.get(name) for name in wanted]

    def _skinned(self, skin: Any, vertices: NDArray[np.float64], instance: Any) -> NDArray[np.float64]:
        tree, table, influences = self._tree, skin.find("{*}joints"), skin.find("{*}vertex_weights")
        shape = np.array(skin.findtext("{*}bind_shape_matrix", "").split() or np.eye(4), np.float64).reshape(4, 4)
        bound = vertices @ shape[:3, :3].T + shape[:3, 3]
        joints = self._joints(instance, names(tree.input(table, "JOINT")))
        if all(joint is None for joint in joints):  # exported without its skeleton
            return bound
        to_node = np.linalg.inv(self._to_top[instance.getparent()])  # a skin follows its joints, not its node
        unbind = numbers(tree.input(table, "INV_BIND_MATRIX")).reshape(-1, 4, 4)

        offsets = {entry.get("semantic"): int(entry.get("offset")) for entry in influences.iterfind("{*}input")}
        counts, pairs = (np.array(influences.findtext(tag, "").split(), np.int64) for tag in ("{*}vcount", "{*}v"))
        pairs = pairs.reshape(-1, max(offsets.values()) + 1)
        if counts.sum() != len(pairs) or len(counts) > len(bound) or (counts > len(pairs)).any():
            raise MeshError("its skin's weights do not fit its vertices. Export it again.")
        owners, chosen = np.arange(len(counts)).repeat(counts), pairs[:, offsets["JOINT"]]
        weights = numbers(tree.input(influences, "WEIGHT"))[pairs[:, offsets["WEIGHT"]]]
        if any(joints[number] is None for number in np.unique(chosen[(weights != 0) & (chosen >= 0)])):
            raise MeshError("its skin uses a joint that is not in the scene. Export it with its whole skeleton.")

        # The last matrix serves joint -1, which stands for the bind shape itself.
        moves = [to_node @ self._to_top.get(j, np.eye(4)) @ matrix for j, matrix in zip(joints, unbind, strict=True)]
        matrices = np.array([*moves, np.eye(4)])[chosen]
        moved = np.einsum("nij,nj->ni", matrices[:, :3, :3], bound[owners]) + matrices[:, :3, 3]
        sums = np.stack([np.bincount(owners, weights * column, len(bound)) for column in moved.T], axis=1)
        totals = np.bincount(owners, weights, len(bound))[:, None]
        return np.divide(sums, totals, out=bound, where=totals != 0)
