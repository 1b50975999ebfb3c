"""The usual ways of doing mv3d's offline work, each used as well as we know how.

Every renderer keeps its context, uploads a mesh once, draws four samples a pixel, and writes gray PNG at level 1.

    python benchmarks/peers.py PEER RIG SIZE OUT.tar MESH...
"""

import io
import os
import sys
import tarfile
from pathlib import Path

import numpy as np

from mv3d.geometry.cameras import DISTANCE
from mv3d.geometry.rigs import rig_cameras
from mv3d.render.lighting import AMBIENT, LIGHT_IN_CAMERA, lights_in_world

LIGHT = np.array(LIGHT_IN_CAMERA) / np.linalg.norm(LIGHT_IN_CAMERA)


def silhouette_overlap(a, b):
    """Intersection over union of the pixels that are not black."""
    return ((a > 0) & (b > 0)).sum() / ((a > 0) | (b > 0)).sum()


def into_unit_sphere(vertices):
    centred = vertices - (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    return centred / np.sqrt(np.einsum("ij,ij->i", centred, centred).max())


def read_with_trimesh(path):
    import trimesh

    mesh = trimesh.load_mesh(path, process=False)
    return mesh.vertices, mesh.faces


class Pyrender:
    read = staticmethod(read_with_trimesh)

    def __init__(self, cameras):
        os.environ["PYOPENGL_PLATFORM"] = "egl"
        import pyrender

        self.pyrender, self.renderer = pyrender, pyrender.OffscreenRenderer(cameras.size, cameras.size)
        self.poses = np.linalg.inv(cameras.world_to_camera) @ np.diag([1, -1, -1, 1])  # OpenGL looks along -z
        self.scene = pyrender.Scene(bg_color=[0, 0, 0, 0], ambient_light=[AMBIENT] * 3)
        (focal, _, middle), *_ = cameras.intrinsics[0]
        self.camera = self.scene.add(pyrender.IntrinsicsCamera(focal, focal, middle, middle, 1, 5))
        towards = LIGHT * [1, -1, -1]
        across = np.cross([0, 1, 0], towards) / np.linalg.norm(np.cross([0, 1, 0], towards))
        pose = np.eye(4)
        pose[:3, :3] = np.stack([across, np.cross(towards, across), towards], axis=1)
        self.scene.add(pyrender.DirectionalLight(intensity=2), pose=pose, parent_node=self.camera)

    def draw(self, vertices, faces):
        corners = vertices[faces].astype(np.float32)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20
        material = self.pyrender.MetallicRoughnessMaterial(metallicFactor=0, doubleSided=True)
        primitive = self.pyrender.Primitive(corners.reshape(-1, 3), normals.repeat(3, axis=0), material=material)
        node, images = self.scene.add(self.pyrender.Mesh([primitive])), []
        for pose in self.poses:
            self.scene.set_pose(self.camera, pose)
            images.append(self.renderer.render(self.scene, self.pyrender.RenderFlags.SKIP_CULL_FACES)[0][..., 0])
        self.scene.remove_node(node)
        return np.stack(images)

    def close(self):
        self.renderer.delete()


class PyVista:
    def __init__(self, cameras):
        os.environ["VTK_DEFAULT_OPENGL_WINDOW"] = "vtkEGLRenderWindow"
        import pyvista

        self.pyvista, self.positions = pyvista, cameras.positions
        self.plotter = pyvista.Plotter(off_screen=True, window_size=[cameras.size] * 2, lighting="none")
        self.plotter.set_background("black")
        self.plotter.enable_anti_aliasing("msaa", multi_samples=4)
        self.plotter.add_light(pyvista.Light(position=LIGHT * [1, -1, -1], light_type="camera light"))
        self.surface = pyvista.Cube()
        self.plotter.add_mesh(self.surface, color="white", ambient=AMBIENT, diffuse=1 - AMBIENT)
        self.plotter.show(auto_close=False)
        self.plotter.camera.view_angle = 2 * np.degrees(np.arcsin(1 / DISTANCE))
        self.plotter.camera.clipping_range = (1, 5)

    def read(self, path):
        if path.suffix in (".off", ".glb"):
            return read_with_trimesh(path)
        mesh = self.pyvista.read(path)
        return mesh.points, mesh.regular_faces

    def draw(self, vertices, faces):
        self.surface.copy_from(self.pyvista.PolyData.from_regular_faces(vertices, faces), deep=False)
        camera, images = self.plotter.camera, []
        for position in self.positions:
            camera.SetPosition(*position), camera.SetFocalPoint(0, 0, 0), camera.SetViewUp(0, 0, 1)
            self.plotter.render_window.Render()
            images.append(self.plotter.image[..., 0].copy())
        return np.stack(images)


class Open3D:
    """Casts rays only inside the rectangle that the shape's box covers."""

    def __init__(self, cameras):
        import open3d

        self.open3d, self.cameras, self.lights = open3d, cameras, lights_in_world(cameras).astype(np.float32)
        steps = (np.arange(2 * cameras.size) + 0.5) / 2
        pixels = np.stack(np.broadcast_arrays(steps[None], steps[:, None], 1.0), axis=-1)
        self.rays = [
            np.concatenate(np.broadcast_arrays(eye, pixels @ np.linalg.inv(k).T @ pose[:3, :3]), axis=-1).astype(
                np.float32
            )
            for eye, k, pose in zip(cameras.positions, cameras.intrinsics, cameras.world_to_camera, strict=True)
        ]

    def read(self, path):
        if path.suffix != ".ply":  # its other readers are slower than trimesh's
            return read_with_trimesh(path)
        mesh = self.open3d.t.io.read_triangle_mesh(str(path))
        return mesh.vertex.positions.numpy(), mesh.triangle.indices.numpy()

    def draw(self, vertices, faces):
        tensor, size = self.open3d.core.Tensor.from_numpy, self.cameras.size
        scene = self.open3d.t.geometry.RaycastingScene(nthreads=1)
        scene.add_triangles(
            tensor(np.ascontiguousarray(vertices, np.float32)), tensor(np.ascontiguousarray(faces, np.uint32))
        )
        box = np.stack(np.meshgrid(*zip(vertices.min(axis=0), vertices.max(axis=0), strict=True), [1])).reshape(4, -1)
        images = np.zeros((len(self.rays), size, size), np.uint8)
        for image, rays, light, project in zip(
            images, self.rays, self.lights, self.cameras.world_to_pixel, strict=True
        ):
            corners = (project @ box)[:2] / (project @ box)[2]
            (left, top), (right, bottom) = corners.min(axis=1).clip(0).astype(int), corners.max(axis=1).astype(int) + 1
            rays = np.ascontiguousarray(rays[2 * top : 2 * bottom, 2 * left : 2 * right])
            hits = scene.cast_rays(tensor(rays), nthreads=1)
            lit = np.abs(hits["primitive_normals"].numpy() @ light)
            gray = np.isfinite(hits["t_hit"].numpy()) * (AMBIENT + (1 - AMBIENT) * lit)
            image[top:bottom, left:right] = (
                gray[::2, ::2] + gray[1::2, ::2] + gray[::2, 1::2] + gray[1::2, 1::2]
            ) * 63.75
        return images


def view_maker(peer):
    from PIL import Image

    def make(path):
        vertices, faces = peer.read(path)
        for view, image in enumerate(peer.draw(into_unit_sphere(vertices), faces)):
            Image.fromarray(image).save(file := io.BytesIO(), "png", compress_level=1)
            yield f"view{view:02d}.png", file.getvalue()

    return make


def make_points(path):
    import open3d

    vertices, faces = read_with_trimesh(path)
    mesh = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(into_unit_sphere(np.array(vertices))),
        open3d.utility.Vector3iVector(np.array(faces, np.int32)),
    )
    cloud = mesh.sample_points_uniformly(10_000).farthest_point_down_sample(1024)
    np.save(file := io.BytesIO(), np.asarray(cloud.points, np.float32))
    yield "points.npy", file.getvalue()


RENDERERS = {"pyrender": Pyrender, "pyvista": PyVista, "open3d": Open3D}


def main(peer, rig, size, out, *meshes):
    make = view_maker(RENDERERS[peer](rig_cameras(rig, int(size)))) if peer in RENDERERS else make_points
    with tarfile.open(out, "w") as tar:
        for path in map(Path, meshes):
            for suffix, data in make(path):
                member = tarfile.TarInfo(f"{path.stem}.{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main(*sys.argv[1:])
