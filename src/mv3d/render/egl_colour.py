"""`--shading color`: the usual light on vertex colours, material colours and base textures, with an alpha mask."""

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from mv3d.geometry.paint import Paint
from mv3d.render.egl import EglRenderer, corners_with_normals
from mv3d.render.lighting import AMBIENT, straight_alpha


class EglColourRenderer(EglRenderer):
    CHANNELS = 4
    ATTRIBUTES = (3, 3, 3, 2)
    VERTEX_SHADER = f"""#version 330 core
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in vec3 corner_colour;
layout(location = 3) in vec2 corner_uv;
uniform mat4 world_to_clip;
uniform vec3 eye, light;
out vec3 lit_colour;
out vec2 uv;
flat out float facing;
void main() {{
    gl_Position = world_to_clip * vec4(position, 1.0);
    facing = sign(dot(normal, eye - position));
    lit_colour = corner_colour * mix(max(dot(normal, light) * facing, 0.0), 1.0, {AMBIENT});
    uv = corner_uv;
}}"""
    # ShapeNet doubles each face, with a material for each side. The side that faces the camera wins.
    FRAGMENT_SHADER = """#version 330 core
uniform sampler2D base_texture;
in vec3 lit_colour;
in vec2 uv;
flat in float facing;
out vec4 colour;
void main() {
    colour = vec4(lit_colour * texture(base_texture, uv).rgb, 1.0);
    gl_FragDepth = gl_FragCoord.z + (facing < 0.0 ? 2e-5 : 0.0);
}"""

    def render(self, triangles: NDArray[np.float32], paint: Paint | None = None) -> NDArray[np.uint8]:
        assert paint is not None
        self._context.make_current()
        groups = paint.by_material()
        corners = painted_corners(triangles, paint)
        textures = [_upload(material.texture) for material, _ in groups]
        ends = np.cumsum([3 * len(faces) for _, faces in groups]).tolist()

        def draw() -> None:
            for texture, start, end in zip(textures, [0, *ends], ends, strict=False):
                GL.glBindTexture(GL.GL_TEXTURE_2D, texture)
                GL.glDrawArrays(GL.GL_TRIANGLES, start, end - start)

        try:
            return straight_alpha(self._draw_views(corners[np.concatenate([faces for _, faces in groups])], draw))
        finally:
            GL.glDeleteTextures(len(textures), textures)


def painted_corners(triangles: NDArray[np.float32], paint: Paint) -> NDArray[np.float32]:
    """(F, 3, 11): each corner's position, normal, colour and place in the texture."""
    return np.dstack([corners_with_normals(triangles), paint.colours.reshape(-1, 3, 3), paint.uv.reshape(-1, 3, 2)])


def _upload(image: NDArray[np.uint8] | None) -> int:
    image = np.full((1, 1, 3), 255, np.uint8) if image is None else image
    texture = int(GL.glGenTextures(1))
    GL.glBindTexture(GL.GL_TEXTURE_2D, texture)
    GL.glPixelStorei(GL.GL_UNPACK_ALIGNMENT, 1)
    GL.glTexImage2D(GL.GL_TEXTURE_2D, 0, GL.GL_RGB8, *image.shape[1::-1], 0, GL.GL_RGB, GL.GL_UNSIGNED_BYTE, image)
    GL.glGenerateMipmap(GL.GL_TEXTURE_2D)
    GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MIN_FILTER, GL.GL_LINEAR_MIPMAP_LINEAR)
    return texture
