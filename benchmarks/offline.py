"""mv3d's offline stage beside its peers. Prints the tables of docs/benchmarks.md. Needs Linux and an idle machine.

python benchmarks/offline.py ModelNet10 [TABLE...]
"""

import argparse
import functools
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import trimesh
from commands import PEAK_MEMORY
from timing import MV3D, Work, best_of_three, run

from mv3d.geometry.generated import box, generate, off_text
from mv3d.geometry.mesh import Mesh

MIN_OVERLAP = 0.9
CUBE = box((0, 0, 0), (1, 2, 3))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


class Bench:
    def __init__(self, modelnet, scratch):
        self.scratch = scratch
        self.test_split = sorted(modelnet.resolve().glob("*/test/*.off"))
        random.Random(2).shuffle(self.test_split)
        self.start_up = functools.cache(self._start_up)

    def folder(self, name, meshes, suffix=".off"):
        """Links to files, or files made from files or meshes."""
        folder = Path(tempfile.mkdtemp(prefix=name, dir=self.scratch))
        for number, mesh in enumerate(meshes):
            path = folder / f"{number:06d}{suffix}"
            if isinstance(mesh, Path) and mesh.suffix == suffix:
                path.symlink_to(mesh)
            elif suffix == ".off":
                path.write_text(off_text(mesh))
            else:
                mesh = trimesh.load_mesh(mesh, process=False) if isinstance(mesh, Path) else mesh
                trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(path)
        return folder

    def _start_up(self, contender, suffix, rig, size, cores):
        work = Work(self.folder("start", [CUBE] * cores, suffix), rig, size, cores)
        return work.seconds(contender, self.scratch / "start-up")

    def times(self, work, contender):
        """Milliseconds for each further shape, and seconds for the whole command."""
        start_up = self.start_up(contender, work.files[0].suffix, work.rig, work.size, work.cores)
        whole = work.seconds(contender, self.scratch / contender)
        return 1000 * (whole - start_up) / max(1, len(work.files) - work.cores), whole

    def overlap(self, work, contender):
        overlap = work.overlap(self.scratch / "mv3d cpu", self.scratch / contender)
        if overlap < MIN_OVERLAP:
            sys.exit(f"{contender} drew other silhouettes: the overlap is {overlap:.3f}.")
        return f"{overlap:.3f}"

    def renderers(self, work, contenders):
        header("renderer", "ms a shape", "× `cpu`", "whole command, s", "× `cpu`", "least overlap")
        ours = self.times(work, "mv3d cpu")
        for contender in ("mv3d cpu", *contenders):
            each, whole = ours if contender == "mv3d cpu" else self.times(work, contender)
            ratios = f"{each / ours[0]:.1f}", f"{whole / ours[1]:.1f}"
            row(contender, f"{each:.1f}", ratios[0], f"{whole:.1f}", ratios[1], self.overlap(work, contender))

    def views(self):
        self.renderers(Work(self.folder("views", self.test_split[:100])), ["mv3d egl", "open3d", "pyvista", "pyrender"])

    def points(self):
        header("sampler", "ms a shape", "whole command, s")
        work = Work(self.folder("points", self.test_split[:300]))
        for contender in ("mv3d points", "trimesh + open3d"):
            row(contender, *(f"{time:.1f}" for time in self.times(work, contender)))

    def untuned(self):
        """pyrender is left out: it is the slowest peer by far."""
        header("work", "`cpu`, ms a shape", "fastest peer", "its ms", "lead", "lead with start-up", "least overlap")
        some, torus = self.test_split[-15:], trimesh.creation.torus(1, 0.4, 1000, 1000)
        plain = Work(self.folder("plain", some))
        cases = {
            suffix[1:].upper(): Work(self.folder("format", some, suffix)) for suffix in (".obj", ".stl", ".ply", ".glb")
        }
        cases |= {
            "112 px": replace(plain, size=112),
            "512 px": replace(plain, size=512),
            "circle": replace(plain, rig="circle"),
        }
        cases["12 faces"] = Work(self.folder("cubes", [CUBE] * 40))
        for suffix in (".obj", ".stl", ".ply", ".glb"):
            cases[f"2 million faces, {suffix[1:].upper()}"] = Work(
                self.folder("huge", [Mesh(torus.vertices, torus.faces)], suffix)
            )
        for name, work in cases.items():
            ours, *peers = (self.times(work, contender) for contender in ("mv3d cpu", "open3d", "pyvista"))
            leads = (f"{min(peer[i] for peer in peers) / ours[i]:.1f}" for i in (0, 1))
            overlap = min(self.overlap(work, contender) for contender in ("open3d", "pyvista"))
            (each, _), fastest = min(zip(peers, ("open3d", "pyvista"), strict=True))
            row(name, f"{ours[0]:,.0f}", fastest, f"{each:,.0f}", *leads, overlap)

    def workers(self):
        header("meshes", "1 worker, ms a shape", "2 workers", "gain", "gain with start-up")
        for count in (300, len(self.test_split)):
            work = Work(self.folder("workers", self.test_split[:count]))
            one, two = (self.times(replace(work, cores=cores), "mv3d cpu") for cores in (1, 2))
            row(count, f"{one[0]:.2f}", f"{two[0]:.2f}", f"{one[0] / two[0]:.2f}", f"{one[1] / two[1]:.2f}")

    def waiting(self):
        header("what", "seconds", "largest process, MB")
        cores, small = len(os.sched_getaffinity(0)), self.folder("small", [generate("chair", 0)])

        def show(name, make_command, repeat=best_of_three):
            peak = self.scratch / "peak"
            seconds = repeat(lambda: run([[sys.executable, "-c", PEAK_MEMORY, peak, *make_command()]], cores))
            row(name, f"{seconds:.2f}", peak.read_text())

        def fresh():
            return tempfile.mkdtemp(dir=self.scratch)

        def render(meshes, out, size=224):
            return [MV3D, "render", "--config", "dodecahedron", "--size", size, "--mesh-dir", meshes, "--out", out]

        show("`mv3d render --help`", lambda: [MV3D, "render", "--help"])
        show("one small mesh, command", lambda: render(small, fresh()))
        settings = "mv3d.RenderSettings(config='dodecahedron', mesh_dir=sys.argv[1], out=sys.argv[2])"
        call = f"import mv3d, sys; mv3d.render_views({settings})"
        show("one small mesh, Python", lambda: [sys.executable, "-c", call, small, fresh()])
        test_split = self.folder("split", self.test_split)
        show(f"rendering the {len(self.test_split)} test meshes", lambda: render(test_split, fresh()))
        for count in (10_000, 100_000):
            meshes, out = self.collection(count), fresh()
            show(f"first scan of {count:,} files", lambda: [MV3D, "scan", "--mesh-dir", meshes, "--out", fresh()])  # noqa: B023
            if count == 10_000:
                show(f"rendering {count:,} small meshes", functools.partial(render, meshes, out), lambda once: once())
                show("finding that finished", functools.partial(render, meshes, out))

    def collection(self, count):
        """Ten classes and no splits, so that the scan must read every file to keep copies together."""
        folder, text = Path(tempfile.mkdtemp(dir=self.scratch)), off_text(CUBE)
        for number in range(count):
            (folder / str(number % 10)).mkdir(exist_ok=True)
            (folder / f"{number % 10}/{number}.off").write_text(f"# {number}\n{text}")
        subprocess.run(["sync"], check=True)
        return folder


TABLES = ["views", "points", "untuned", "workers", "waiting"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modelnet", type=Path)
    parser.add_argument("tables", nargs="*", default=TABLES, help=", ".join(TABLES))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.modelnet, Path(scratch))
        for table in arguments.tables:
            getattr(bench, table)()
