"""`--shading pbr`: metallic-roughness materials, drawn by pyrender."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import UsageError
from mv3d.geometry.cameras import Cameras, look_at_origin
from mv3d.geometry.paint import Paint, top_left_uv
from mv3d.render.egl_colour import painted_corners
from mv3d.render.egl_devices import Context
from mv3d.render.lighting import LIGHT_IN_CAMERA, depth_range, straight_alpha

INSTALL = "pip install --no-deps pyrender && pip install freetype-py imageio networkx pyglet six trimesh"
_LIGHTS = ((LIGHT_IN_CAMERA, 3.2), ((0.8, 0.2, -0.5), 0.2))
_GAMMA = 2.2
_OPENGL_AXES = np.diag([1.0, -1, -1, 1])


class PbrRenderer:
    def __init__(self, context: Context, cameras: Cameras) -> None:
        """`context` only says which device to use: pyrender makes its own."""
        self.description = f"pyrender on {context}"
        context.close()
        try:
            import pyrender
        except ImportError as error:
            raise UsageError(f"--shading pbr needs pyrender ({error}). Run: {INSTALL}") from error
        os.environ["EGL_DEVICE_ID"] = str(context.device.index)
        self._pyrender, self._renderer = pyrender, pyrender.OffscreenRenderer(cameras.size, cameras.size)
        self._camera_to_world = np.linalg.inv(cameras.world_to_camera)
        self._scene = pyrender.Scene(bg_color=[0.0] * 4, ambient_light=[0.03] * 3)
        (focal, _, middle), *_ = cameras.intrinsics[0]
        self._camera = self._scene.add(pyrender.IntrinsicsCamera(focal, focal, middle, middle, *depth_range(cameras)))
        for towards, intensity in _LIGHTS:
            pose = (
                _OPENGL_AXES @ np.linalg.inv(look_at_origin(np.array([towards]), 1).world_to_camera[0]) @ _OPENGL_AXES
            )
            self._scene.add(pyrender.DirectionalLight(intensity=intensity), pose=pose, parent_node=self._camera)

    def render(self, triangles: NDArray[np.float32], paint: Paint | None = None) -> NDArray[np.uint8]:
        assert paint is not None
        corners, groups = painted_corners(triangles, paint), paint.by_material()
        # pyrender lights one side of a face, so each gets a back. Drawn last, it loses to the file's own faces.
        backs = corners[:, ::-1] * np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, 1, 1], np.float32)
        parts = [self._primitive(side[faces], material) for side in (corners, backs) for material, faces in groups]
        node, images = self._scene.add(self._pyrender.Mesh(parts)), []
        try:
            for pose in self._camera_to_world:
                self._scene.set_pose(self._camera, pose @ _OPENGL_AXES)
                images.append(self._renderer.render(self._scene, self._pyrender.RenderFlags.RGBA)[0])
        finally:
            self._scene.remove_node(node)
        return straight_alpha(np.stack(images))

    def _primitive(self, corners: NDArray[np.float32], material: Any) -> Any:
        positions, normals, colours, uv = np.split(corners.reshape(-1, 11), [3, 6, 9], axis=1)
        pbr = self._pyrender.MetallicRoughnessMaterial(
            baseColorTexture=None
            if material.texture is None
            else np.dstack([material.texture, np.full_like(material.texture[..., 0], 255)]),
            metallicFactor=float(np.clip(material.metallic, 0, 1)),
            roughnessFactor=float(np.clip(material.roughness, 0, 1)),
        )
        # pyrender counts v from the bottom, and the flip is its own inverse.
        return self._pyrender.Primitive(
            positions, normals, texcoord_0=top_left_uv(uv), color_0=colours**_GAMMA, material=pbr
        )

    def close(self) -> None:
        self._renderer.delete()
