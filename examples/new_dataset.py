"""From a folder of meshes to a classifier and a search, through the Python API.

python examples/new_dataset.py OUT
"""

import sys
from pathlib import Path

import trimesh

import mv3d

out = Path(sys.argv[1])
parts, data, run = out / "parts", out / "data", out / "run"

# A folder for each class. Yours would hold STL, OBJ or STEP files already.
makers = {
    "washer": lambda size: trimesh.creation.annulus(size / 2, size, height=1),
    "pin": lambda size: trimesh.creation.cylinder(1, height=3 * size),
    "block": lambda size: trimesh.creation.box([size, 8, 5]),
}
for label, make in makers.items():
    (parts / label).mkdir(parents=True, exist_ok=True)
    for size in range(4, 16):
        make(size).export(parts / label / f"{label}_{size}.stl")

mv3d.render_views(mesh_dir=parts, out=data, config="circle", size=32)
# Without `backbone` and `pretrained`, the preset's weights are downloaded, which is what real parts need.
small = {"backbone": "test_resnet", "pretrained": False}
mv3d.train(model="mvcnn", data=data, out=run, preset="quick", epochs=20, batch_size=6, **small)
print(f"accuracy: {mv3d.evaluate(run=run).accuracy:.0%}")

new_part = makers["washer"](9.2)
print("class:", mv3d.load(run).predict(new_part).label)

mv3d.index(run=run, mesh_dir=parts, out=out / "index")
for match in mv3d.open_index(out / "index").search(new_part, size_within=1.05).results:
    print("similar:", match.source)
