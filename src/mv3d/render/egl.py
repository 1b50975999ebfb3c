"""The `egl` backend: one upload, all views drawn into one atlas and reduced there, one read-back."""

import math

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from mv3d.errors import Mv3dError
from mv3d.geometry.cameras import Cameras
from mv3d.render.egl_devices import Context
from mv3d.render.look import AMBIENT, SUPERSAMPLING, depth_range, lights_in_world

_MAX_ATLAS = 8192
"""Samples along a side. Views too large to share such an atlas take several."""

_VERTEX_SHADER = f"""#version 330 core
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
uniform mat4 world_to_clip;
uniform vec3 eye, light;
flat out float gray;
void main() {{
    gl_Position = world_to_clip * vec4(position, 1.0);
    float lit = dot(normal, light) * sign(dot(normal, eye - position));
    gray = mix(max(lit, 0.0), 1.0, {AMBIENT});
}}"""
_FRAGMENT_SHADER = """#version 330 core
flat in float gray;
out vec4 colour;
void main() { colour = vec4(gray); }"""


class EglRenderer:
    """Owns `context`, and everything made in it."""

    def __init__(self, context: Context, cameras: Cameras) -> None:
        self.description = f"egl on {context.name}" + (", in software" if context.software else "")
        self._context, self._size = context, cameras.size
        self._views = list(
            zip(
                *(a.astype(np.float32) for a in (_world_to_clip(cameras), cameras.positions, lights_in_world(cameras))),
                strict=True,
            )
        )

        tile, limit = SUPERSAMPLING * cameras.size, int(GL.glGetIntegerv(GL.GL_MAX_RENDERBUFFER_SIZE))
        if tile > limit:
            raise Mv3dError(f"{context.name} draws at most {limit // SUPERSAMPLING} px. Use --backend cpu.")
        across = min(limit, _MAX_ATLAS) // tile
        self._columns = min(across, math.ceil(len(cameras) / across))
        self._rows = min(across, math.ceil(len(cameras) / self._columns))
        self._samples = _framebuffer(self._columns * tile, self._rows * tile, depth=True)
        self._pixels = _framebuffer(self._columns * cameras.size, self._rows * cameras.size, depth=False)

        program = _program()
        self._uniforms = [GL.glGetUniformLocation(program, name) for name in ("world_to_clip", "eye", "light")]
        GL.glUseProgram(program)
        GL.glBindVertexArray(GL.glGenVertexArrays(1))
        GL.glBindBuffer(GL.GL_ARRAY_BUFFER, GL.glGenBuffers(1))
        for attribute in (0, 1):
            GL.glEnableVertexAttribArray(attribute)
            GL.glVertexAttribPointer(attribute, 3, GL.GL_FLOAT, False, 24, GL.GLvoidp(12 * attribute))
        GL.glEnable(GL.GL_DEPTH_TEST)
        GL.glDisable(GL.GL_DITHER)
        GL.glPixelStorei(GL.GL_PACK_ALIGNMENT, 1)

    def render(self, triangles: NDArray[np.float32]) -> NDArray[np.uint8]:
        self._context.make_current()
        corners = _corners_with_normals(triangles)
        GL.glBufferData(GL.GL_ARRAY_BUFFER, corners.nbytes, corners, GL.GL_STREAM_DRAW)
        per_atlas, atlases = self._rows * self._columns, []
        for first in range(0, len(self._views), per_atlas):
            self._draw(self._views[first : first + per_atlas], 3 * len(triangles))
            atlases.append(self._read_back())
        return (atlases[0] if len(atlases) == 1 else np.concatenate(atlases))[: len(self._views)]

    def _draw(self, views: list[tuple[NDArray, ...]], corners: int) -> None:
        tile = SUPERSAMPLING * self._size
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self._samples)
        GL.glClear(GL.GL_COLOR_BUFFER_BIT | GL.GL_DEPTH_BUFFER_BIT)
        for index, (world_to_clip, eye, light) in enumerate(views):
            row, column = divmod(index, self._columns)
            GL.glViewport(column * tile, row * tile, tile, tile)
            GL.glUniformMatrix4fv(self._uniforms[0], 1, True, world_to_clip)
            GL.glUniform3fv(self._uniforms[1], 1, eye)
            GL.glUniform3fv(self._uniforms[2], 1, light)
            GL.glDrawArrays(GL.GL_TRIANGLES, 0, corners)

    def _read_back(self) -> NDArray[np.uint8]:
        size, width, height = self._size, self._columns * self._size, self._rows * self._size
        GL.glBindFramebuffer(GL.GL_DRAW_FRAMEBUFFER, self._pixels)
        # At exactly half the size, linear filtering is the mean of each 2×2 block.
        GL.glBlitFramebuffer(
            0,
            0,
            SUPERSAMPLING * width,
            SUPERSAMPLING * height,
            0,
            0,
            width,
            height,
            GL.GL_COLOR_BUFFER_BIT,
            GL.GL_LINEAR,
        )
        GL.glBindFramebuffer(GL.GL_READ_FRAMEBUFFER, self._pixels)
        atlas = np.empty((self._rows, size, self._columns, size), np.uint8)
        GL.glReadPixels(0, 0, width, height, GL.GL_RED, GL.GL_UNSIGNED_BYTE, atlas)
        return atlas.transpose(0, 2, 1, 3).reshape(-1, size, size)

    def close(self) -> None:
        self._context.close()


def _world_to_clip(cameras: Cameras) -> NDArray[np.float64]:
    """(V, 4, 4). Image y becomes clip y unflipped, so that OpenGL's bottom-up read-back starts with the top row."""
    near, far = depth_range(cameras)
    scale = 2 / cameras.size
    pixel_to_clip = np.array([[scale, 0, -1], [0, scale, -1], [0, 0, (far + near) / (far - near)], [0, 0, 1]])
    world_to_clip = pixel_to_clip @ cameras.world_to_pixel
    world_to_clip[:, 2, 3] -= 2 * far * near / (far - near)
    return world_to_clip


def _corners_with_normals(triangles: NDArray[np.float32]) -> NDArray[np.float32]:
    """(F, 3, 6): each corner's position and its face's unit normal."""
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals /= np.sqrt(np.einsum("fa,fa->f", normals, normals))[:, None] + np.float32(1e-20)
    corners = np.empty((len(triangles), 3, 6), np.float32)
    corners[..., :3], corners[..., 3:] = triangles, normals[:, None]
    return corners


def _framebuffer(width: int, height: int, depth: bool) -> int:
    framebuffer = GL.glGenFramebuffers(1)
    GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, framebuffer)
    attachments = [(GL.GL_COLOR_ATTACHMENT0, GL.GL_R8)] + depth * [(GL.GL_DEPTH_ATTACHMENT, GL.GL_DEPTH_COMPONENT24)]
    for attachment, storage in attachments:
        buffer = GL.glGenRenderbuffers(1)
        GL.glBindRenderbuffer(GL.GL_RENDERBUFFER, buffer)
        GL.glRenderbufferStorage(GL.GL_RENDERBUFFER, storage, width, height)
        GL.glFramebufferRenderbuffer(GL.GL_FRAMEBUFFER, attachment, GL.GL_RENDERBUFFER, buffer)
    if GL.glCheckFramebufferStatus(GL.GL_FRAMEBUFFER) != GL.GL_FRAMEBUFFER_COMPLETE:
        raise Mv3dError(f"The driver refused a framebuffer of {width}×{height}. Use a smaller --size or --backend cpu.")
    return framebuffer


def _program() -> int:
    from OpenGL.GL.shaders import compileProgram, compileShader

    vertex, fragment = (
        compileShader(_VERTEX_SHADER, GL.GL_VERTEX_SHADER),
        compileShader(_FRAGMENT_SHADER, GL.GL_FRAGMENT_SHADER),
    )
    return compileProgram(vertex, fragment, validate=False)
