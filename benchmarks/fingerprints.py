"""How well fingerprints group copies, on a folder of meshes: python benchmarks/fingerprints.py FOLDER"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.fingerprint import copy_groups, fingerprint
from mv3d.geometry.matching import match
from mv3d.geometry.mesh import Mesh, soup_mesh
from mv3d.geometry.readers import FORMATS, format_of, read_mesh
from mv3d.geometry.rotations import random_rotation
from mv3d.geometry.surface import normalise


def copies(mesh: Mesh, seed: int) -> dict[str, Mesh]:
    rotated = mesh.vertices @ random_rotation(seed, upright=False)
    a, b, c = rotated[mesh.faces].transpose(1, 0, 2)
    halves = np.concatenate([np.stack([a, (a + b) / 2, c], 1), np.stack([(a + b) / 2, b, c], 1)])
    return {
        "rotated, in inches, to six decimals": replace(mesh, vertices=(rotated / 25.4).round(6)),
        "mirrored, in float32": replace(mesh, vertices=(-rotated).astype(np.float32).astype(np.float64)),
        "each face cut in two": soup_mesh(halves),
    }


def fingerprint_of(mesh: Mesh) -> NDArray[np.float32]:
    return fingerprint(normalise(mesh).distinct)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copied", type=int, default=1000, help="meshes of which copies are made")
    parser.add_argument("--aligned", type=int, default=100, help="grouped pairs whose surfaces are compared")
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    paths = sorted(path for path in arguments.folder.rglob("*") if format_of(path.name) in FORMATS)

    def read(row: int) -> Mesh:
        return read_mesh(paths[row].read_bytes(), paths[row].name)

    prints = np.array([fingerprint_of(read(row)) for row in range(len(paths))])
    rows = random.permutation(len(paths))[: arguments.copied]
    made = [{way: fingerprint_of(copy) for way, copy in copies(read(row), row).items()} for row in rows]
    for way in made[0]:
        groups = copy_groups(np.vstack([prints, [ways[way] for ways in made]]))
        print(f"{way}: {np.sum(groups[rows] == groups[len(paths) :]):,} of {len(rows):,} join their original")

    _, firsts, groups, sizes = np.unique(copy_groups(prints), True, True, True)
    joined = np.flatnonzero(firsts[groups] != np.arange(len(paths)))
    pairs = [(firsts[groups[row]], row) for row in random.permutation(joined)[: arguments.aligned]]
    similar = sum(match(normalise(read(a)), normalise(read(b))).kind == "similar" for a, b in pairs)
    print(f"{len(joined):,} of {len(paths):,} files join another's group, and the largest has {sizes.max()}")
    print(f"{similar} of {len(pairs)} such pairs are only similar once aligned")

    for count in (10_000, 100_000):
        many = prints[random.integers(len(prints), size=count)] + random.normal(0, 0.01, (count, prints.shape[1]))
        start = time.process_time()
        copy_groups(many.astype(np.float32))
        print(f"grouping {count:,} jittered fingerprints: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
