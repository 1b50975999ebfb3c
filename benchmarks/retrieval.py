"""How well search works on a labelled collection's test split, and how often a re-cut copy finds its original.

python benchmarks/retrieval.py ModelNet10 [--run RUN] [--backbone NAME] [--every N] [map any-pose]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

import mv3d
from mv3d.geometry.readers import read_mesh
from mv3d.geometry.rotations import random_rotation


def tumbled(path, seed):
    """Each triangle cut into three at a random point inside it; shuffled, turned, moved, and rounded as STL does."""
    mesh, random = read_mesh(path.read_bytes(), path.name), np.random.default_rng(seed)
    triangles = mesh.vertices[mesh.faces]
    inner = np.einsum("fc,fca->fa", random.dirichlet([2, 2, 2], len(triangles)), triangles)[:, None]
    cut = np.concatenate([np.concatenate([np.delete(triangles, corner, 1), inner], 1) for corner in range(3)])
    return (random.permutation(cut) @ random_rotation(seed, False).T + np.ptp(mesh.vertices)).astype(np.float32)


def make_index(arguments, meshes, out, any_pose):
    chosen = {"run": arguments.run, "backbone": arguments.backbone, "workers": arguments.workers}
    mv3d.index(mv3d.IndexSettings(mesh_dir=meshes, out=out, any_pose=any_pose, **chosen))
    return out


def standard_map(arguments, meshes, scratch):
    scores = mv3d.evaluate(run=make_index(arguments, meshes, scratch / "plain", False))
    return f"standard mAP {scores.map:.1%} over {scores.queries} shapes"


def any_pose(arguments, meshes, scratch):
    index, ranks = mv3d.open_index(make_index(arguments, meshes, scratch / "posed", True)), []
    for seed, path in list(enumerate(sorted(meshes.glob("*/*"))))[:: arguments.every]:
        sources = [match.source for match in index.search(tumbled(path, seed), 5).results]
        ranks.append([*sources, own := path.relative_to(meshes).as_posix()].index(own))
    first, top_five = (np.mean(np.array(ranks) < count) for count in (1, 5))
    return f"of {len(ranks)} copies among {len(index)} shapes, {first:.1%} first and {top_five:.1%} in the top five"


def main():
    measures = {"map": standard_map, "any-pose": any_pose}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path)
    parser.add_argument("measures", nargs="*")
    parser.add_argument("--run")
    parser.add_argument("--backbone")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--every", type=int, default=1, help="query only every Nth shape")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in arguments.collection.glob("*/test"):
            shutil.copytree(folder, Path(scratch, "meshes", folder.parent.name))
        for name in arguments.measures or measures:
            print(f"{name}: {measures[name](arguments, Path(scratch, 'meshes'), Path(scratch))}", flush=True)


if __name__ == "__main__":
    main()
