"""Writers of small glTF, COLLADA, 3MF and STEP files."""

import base64
import io
import json
import struct
import zipfile

import numpy as np
from PIL import Image

TRIANGLE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], np.float32)
COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}


def png(pixels):
    Image.fromarray(np.array(pixels, np.uint8)).save(file := io.BytesIO(), "png")
    return file.getvalue()


class Gltf:
    """One node with one primitive, to be changed through `tree`, `node` and `primitive`."""

    def __init__(self, vertices=TRIANGLE, **accessor):
        self.binary, self.node, self.primitive = b"", {"mesh": 0}, {}
        self.tree = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [self.node]}
        self.tree |= {"meshes": [{"primitives": [self.primitive]}], "accessors": [], "bufferViews": []}
        self.primitive["attributes"] = {"POSITION": self.accessor(vertices, **accessor)}

    def view(self, data):
        self.tree["bufferViews"].append({"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(data)})
        self.binary += data + bytes(-len(data) % 4)
        return len(self.tree["bufferViews"]) - 1

    def accessor(self, values, **more):
        values = np.asarray(values, getattr(values, "dtype", np.float32))
        kind = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[values[0].size]
        about = {"bufferView": self.view(values.tobytes()), "componentType": COMPONENTS[values.dtype.name]}
        self.tree["accessors"].append(about | {"count": len(values), "type": kind} | more)
        return len(self.tree["accessors"]) - 1

    def text(self, uri=None):
        uri = uri or "data:application/octet-stream;base64," + base64.b64encode(self.binary).decode()
        return json.dumps(self.tree | {"buffers": [{"uri": uri, "byteLength": len(self.binary)}]}).encode()

    def glb(self):
        text = json.dumps(self.tree | {"buffers": [{"byteLength": len(self.binary)}]}).encode()
        text += b" " * (-len(text) % 4)
        body = (
            struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.binary), b"BIN") + self.binary
        )
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def three_mf(resources, build='<item objectid="1"/>', more=None, attributes=""):
    def model(resources, build):
        return (
            '<model xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02" '
            f'xmlns:p="http://schemas.microsoft.com/3dmanufacturing/production/2015/06" {attributes}>'
            f"<resources>{resources}</resources><build>{build}</build></model>"
        )

    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        link = '<Relationship Target="/3D/main.model" Type="http://schemas.microsoft.com/3dmanufacturing/2013/01/3dmodel"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{link}</Relationships>")
        archive.writestr("3D/main.model", model(resources, build))
        for name, content in (more or {}).items():
            archive.writestr(name, model(content, "") if name.endswith(".model") else content)
    return file.getvalue()


def three_mf_object(vertices=TRIANGLE, triangles=('v1="0" v2="1" v3="2"',), attributes=""):
    points = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in vertices)
    faces = "".join(f"<triangle {triangle}/>" for triangle in triangles)
    return (
        f'<object id="1" {attributes}><mesh><vertices>{points}</vertices><triangles>{faces}</triangles></mesh></object>'
    )


def collada(vertices, up="Z_UP", scene="", libraries="", uv=None):
    """One polygon, which `scene` places as #part. With `uv`, it takes the material #paint from `libraries`."""

    def source(name, values, axes):
        numbers = " ".join(str(number) for row in values for number in row)
        params = "".join(f'<param name="{axis}" type="float"/>' for axis in axes)
        return (
            f'<source id="{name}"><float_array id="{name}s" count="{np.size(values)}">{numbers}</float_array>'
            f'<technique_common><accessor source="#{name}s" count="{len(values)}" stride="{len(axes)}">{params}'
            "</accessor></technique_common></source>"
        )

    texture_input = '<input semantic="TEXCOORD" source="#uv" offset="0" set="0"/>' if uv else ""
    binding = '<bind_material><technique_common><instance_material symbol="m" target="#paint"/></technique_common></bind_material>'
    return (
        '<?xml version="1.0"?><COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">'
        f'<asset><up_axis>{up}</up_axis></asset>{libraries}<library_geometries><geometry id="g"><mesh>'
        f"{source('place', vertices, 'XYZ')}{source('uv', uv, 'ST') if uv else ''}"
        '<vertices id="v"><input semantic="POSITION" source="#place"/></vertices>'
        f'<polylist count="1" material="m"><input semantic="VERTEX" source="#v" offset="0"/>{texture_input}'
        f"<vcount>{len(vertices)}</vcount><p>{' '.join(map(str, range(len(vertices))))}</p></polylist>"
        '</mesh></geometry></library_geometries><library_nodes><node id="part">'
        f'<instance_geometry url="#g">{binding if uv else ""}</instance_geometry></node></library_nodes>'
        '<library_visual_scenes><visual_scene id="s">'
        + (scene or '<node><instance_node url="#part"/></node>')
        + '</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#s"/></scene></COLLADA>'
    ).encode()


def step_ball(radius, centre=(0.0, 0.0, 0.0), unit=".MILLI."):
    x, y, z = centre
    entities = [
        "APPLICATION_CONTEXT('')",
        "PRODUCT_CONTEXT('',#1,'mechanical')",
        "PRODUCT('ball','ball','',(#2))",
        "PRODUCT_DEFINITION_FORMATION('','',#3)",
        "PRODUCT_DEFINITION_CONTEXT('part definition',#1,'design')",
        "PRODUCT_DEFINITION('design','',#4,#5)",
        "PRODUCT_DEFINITION_SHAPE('','',#6)",
        f"(LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT({unit},.METRE.))",
        "(NAMED_UNIT(*) PLANE_ANGLE_UNIT() SI_UNIT($,.RADIAN.))",
        "(GEOMETRIC_REPRESENTATION_CONTEXT(3) GLOBAL_UNIT_ASSIGNED_CONTEXT((#8,#9)) REPRESENTATION_CONTEXT('',''))",
        f"CARTESIAN_POINT('',({x:f},{y:f},{z:f}))",
        "DIRECTION('',(0.,0.,1.))",
        "DIRECTION('',(1.,0.,0.))",
        "AXIS2_PLACEMENT_3D('',#11,#12,#13)",
        f"SPHERICAL_SURFACE('',#14,{radius:f})",
        f"CARTESIAN_POINT('',({x:f},{y:f},{z - radius:f}))",
        "VERTEX_POINT('',#16)",
        "VERTEX_LOOP('',#17)",
        "FACE_BOUND('',#18,.T.)",
        "ADVANCED_FACE('',(#19),#15,.T.)",
        "CLOSED_SHELL('',(#20))",
        "MANIFOLD_SOLID_BREP('',#21)",
        "ADVANCED_BREP_SHAPE_REPRESENTATION('',(#22),#10)",
        "SHAPE_DEFINITION_REPRESENTATION(#7,#23)",
    ]
    header = "FILE_DESCRIPTION((''),'2;1');\nFILE_NAME('','',(''),(''),'','','');\nFILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    data = "".join(f"#{number}={entity};\n" for number, entity in enumerate(entities, 1))
    return f"ISO-10303-21;\nHEADER;\n{header}\nENDSEC;\nDATA;\n{data}ENDSEC;\nEND-ISO-10303-21;\n".encode()
