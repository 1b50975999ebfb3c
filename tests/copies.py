"""One part saved in other formats, units, poses and tessellations; and datasets made without worker processes."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mv3d.datasets.building import execution
from mv3d.datasets.catalog import open_catalog
from mv3d.geometry.generated import generate
from mv3d.geometry.mesh import soup_mesh
from mv3d.preprocess.pool import Pool
from mv3d.preprocess.preprocessor import Preprocessor
from mv3d.storage.folder import Folder

MIRROR = np.diag([-1.0, 1, 1])


def rotation(seed):
    return Rotation.random(random_state=seed).as_matrix()


def moved(mesh, linear, shift=0.0):
    return replace(mesh, vertices=mesh.vertices @ linear.T + shift)


def subdivided(mesh):
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    ab, bc, ca = (a + b) / 2, (b + c) / 2, (c + a) / 2
    return soup_mesh(np.concatenate([np.stack(t, 1) for t in ((a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca))]))


def save(path, mesh):
    """As STL, OBJ or PLY."""
    path.parent.mkdir(parents=True, exist_ok=True)
    vertices, faces = mesh.vertices.tolist(), mesh.faces.tolist()
    if path.suffix == ".stl":
        facets = (bytes(12) + corners.tobytes() + bytes(2) for corners in mesh.vertices[mesh.faces].astype("<f4"))
        path.write_bytes(struct.pack("<80sI", b"", len(faces)) + b"".join(facets))
    elif path.suffix == ".obj":
        rows = [f"v {x:.6f} {y:.6f} {z:.6f}" for x, y, z in vertices]
        path.write_text("\n".join(rows + [f"f {a + 1} {b + 1} {c + 1}" for a, b, c in faces]))
    else:
        header = ["ply", "format ascii 1.0", f"element vertex {len(vertices)}", *(f"property float {a}" for a in "xyz")]
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"]
        rows = [f"{x:.6f} {y:.6f} {z:.6f}" for x, y, z in vertices] + [f"3 {a} {b} {c}" for a, b, c in faces]
        path.write_text("\n".join([*header, *rows, ""]))
    return path


def part(number, way=0):
    """Each number is another part. Its ways: as it is; rotated, in inches; subdivided and mirrored."""
    mesh = generate("chair", number)
    return [mesh, moved(mesh, rotation(number) / 25.4, 0.3), moved(subdivided(mesh), MIRROR)][way]


def catalog_of(dataset):
    """Its shapes, by source."""
    return {shape.source: shape for shape in open_catalog(Folder.at(dataset)).shapes}


class _InProcess(Pool):
    def _start(self):
        self._preprocessor = Preprocessor(self.job)
        return self._preprocessor.check_machine()

    def map(self, work, tasks, count, each=0):
        return (work(self._preprocessor, task) for task in tasks)

    def close(self):
        pass


def without_workers():
    """Starting a worker takes a second, which is far more than these datasets do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "Pool", _InProcess)
        yield
