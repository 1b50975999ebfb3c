"""How long predict, search and eval keep a user waiting. Prints a Markdown table.

python benchmarks/answers.py RUN ModelNet10

The peer is trimesh, pyrender and `plain.py`'s float32 view-GCN, so RUN should be view-GCN on ResNet-18 and 20 views.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import peers
import plain
import torch

import mv3d
from mv3d.geometry.rigs import rig_cameras
from mv3d.reports.wording import markdown
from mv3d.retrieval.nearest import Gallery

FOLDER_SHAPES = 200


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def command(*arguments):
    subprocess.run([sys.executable, "-m", "mv3d", *map(str, arguments)], check=True, capture_output=True)


def peer_seconds(paths, size):
    """For a shape, with the renderer and the model ready."""
    cameras = rig_cameras("dodecahedron", 224)
    renderer, model = peers.Pyrender(cameras), plain.ViewGCN(10, torch.tensor(cameras.positions).float()).eval()

    def answer(path):
        vertices, faces = peers.read_with_trimesh(path)
        views = torch.from_numpy(renderer.draw(peers.into_unit_sphere(vertices), faces))[:, None] / 255
        with torch.no_grad():
            images = torch.nn.functional.interpolate(views, size, mode="bilinear", antialias=True)
            model(images.repeat(1, 3, 1, 1), None, torch.zeros(1, dtype=torch.long))

    answer(paths[0])
    return statistics.fmean(seconds(answer, path) for path in paths)


def rows(run, paths, scratch):
    model = mv3d.load(run, "cpu")
    model.predict(paths[-1])
    yield "a loaded model, one file (median)", statistics.median(seconds(model.predict, path) for path in paths[:40])
    yield "mv3d predict, one file, cold", min(seconds(command, "predict", run, paths[0]) for _ in range(3))
    script = f"import mv3d; mv3d.load({str(run)!r}).predict({str(paths[0])!r})"
    yield "the same in Python", min(seconds(subprocess.check_call, [sys.executable, "-c", script]) for _ in range(2))
    for path in paths:
        shutil.copy(path, scratch)
    yield (
        f"mv3d predict, a shape of {len(paths)}, with start-up",
        seconds(command, "predict", run, scratch) / len(paths),
    )
    size = model.inputs(paths[0])["views"].shape[-1]
    yield "the peer, a shape, without start-up", peer_seconds(paths, size)

    numbers = np.random.default_rng(0)
    embeddings = numbers.standard_normal((100_000, len(model.embed(paths[0]))), np.float32)
    gallery, everything = Gallery(np.array_split(embeddings, 25)), np.ones(len(embeddings), bool)
    for title, poses in (("a query", 1), ("a query in four poses", 4)):
        times = [seconds(gallery.nearest, embeddings[i : i + poses], 10, everything) for i in range(9)]
        yield f"{title} among 100,000 × {embeddings.shape[1]:,}", statistics.median(times)
    labels = numbers.integers(55, size=10_000)
    arrays = {"logits": numbers.normal(size=(10_000, 55)) + 4 * np.eye(55)[labels], "embeddings": embeddings[:10_000]}
    np.savez(scratch / "scores.npz", keys=np.arange(10_000), classes=np.arange(55), labels=labels, **arrays)
    yield "mv3d eval, 10,000 saved predictions", seconds(command, "eval", scratch / "scores.npz")


if __name__ == "__main__":
    meshes = random.Random(0).sample(sorted(Path(sys.argv[2]).glob("*/test/*")), FOLDER_SHAPES)
    with tempfile.TemporaryDirectory() as folder:
        measured = [[work, f"{1000 * taken:,.0f}"] for work, taken in rows(sys.argv[1], meshes, Path(folder))]
    print(markdown([["work", "ms"], *measured]))
