"""Timing whole processes, pinned to the same cores, on folders of meshes."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
from peers import silhouette_overlap

MV3D = str(Path(sys.executable).with_name("mv3d"))
PEERS = str(Path(__file__).with_name("peers.py"))
ONE_THREAD = {"LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
REPEAT_WITHIN_SECONDS = 6
COMPARED_MESHES = 8


def run(commands, cores):
    """Seconds until all the commands, started together, have ended."""
    pinned = sorted(os.sched_getaffinity(0))[:cores]
    start = time.perf_counter()
    processes = [
        subprocess.Popen(
            list(map(str, command)),
            env=os.environ | ONE_THREAD,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: os.sched_setaffinity(0, pinned),
        )
        for command in commands
    ]
    for process in processes:
        if (errors := process.communicate()[1]) is not None and process.returncode:
            sys.exit(errors.decode())
    return time.perf_counter() - start


def best_of_three(measure):
    """Long measurements are steady enough to be taken once."""
    times = [measure()]
    while len(times) < 3 and times[0] < REPEAT_WITHIN_SECONDS:
        times.append(measure())
    return min(times)


@dataclass(frozen=True)
class Work:
    meshes: Path
    rig: str = "dodecahedron"
    size: int = 224
    cores: int = 1

    @property
    def files(self):
        return sorted(self.meshes.iterdir())

    def commands(self, contender, out):
        common = ["--mesh-dir", self.meshes, "--out", out, "--up", "z", "--workers", self.cores]
        if contender == "mv3d points":
            return [[MV3D, "sample-points", *common]]
        if contender.startswith("mv3d"):
            return [[MV3D, "render", "--config", self.rig, "--size", self.size, "--backend", contender[5:], *common]]
        # A peer gets a process for each core, and an even share of the bytes for each.
        files = sorted(self.files, key=lambda path: -path.stat().st_size)
        peer = [sys.executable, PEERS, contender, self.rig, self.size]
        return [[*peer, out / f"{i}.tar", *files[i :: self.cores]] for i in range(self.cores)]

    def seconds(self, contender, out):
        def once():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
            return run(self.commands(contender, out), self.cores)

        return best_of_three(once)

    def overlap(self, first, second):
        """The least overlap of silhouettes between two outputs, over the first few meshes."""
        stems = [path.stem for path in self.files[:COMPARED_MESHES]]
        return min(map(silhouette_overlap, stored_views(first, stems), stored_views(second, stems), strict=True))


def stored_views(out, stems):
    files = {}
    for path in out.rglob("*.tar"):
        with tarfile.open(path) as tar:
            files |= {member.name: tar.extractfile(member).read() for member in tar}
    keys = {Path(json.loads(data)["source"]).stem: name[:-5] for name, data in files.items() if name.endswith(".json")}
    for stem in stems:
        names = sorted(name for name in files if name.startswith(f"{keys.get(stem, stem)}.view"))
        yield np.stack([imagecodecs.png_decode(files[name]) for name in names])
