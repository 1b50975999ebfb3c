"""Draws the manual's figures into this folder. Needs Graphviz, and for the report Chromium and Playwright.

python docs/figures/draw.py [mv3d-demo/view-gcn]
"""

import io
import shutil
import subprocess
import sys
import tempfile
from itertools import combinations, product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import mv3d
from mv3d.geometry.generated import KINDS, generate, off_text
from mv3d.geometry.rigs import direction, rig_cameras

HERE = Path(__file__).parent
BLUE, ORANGE, GRAY = "#dcebfa", "#fdeacf", "#eeeeee"

FLOW = f"""
node [fillcolor="{BLUE}"] meshes; labels [label="a sheet of labels"]; catalog; views [label="views-*/ tars"]
points [label="points-*/ tars"]; run; index
node [fillcolor="{GRAY}"] scores [label="scores, report"]; classes; embeddings; similar [label="similar shapes"]
meshes -> catalog [label=" scan "]; labels -> catalog [style=dashed]
catalog -> views [label=" render "]; catalog -> points [label=" sample-points "]
{{views points}} -> run [label=" train "]
run -> scores [label=" eval "]; run -> classes [label=" predict "]; run -> embeddings [label=" embed "]
run -> index [style=dashed]; meshes -> index [label=" index "]; index -> similar [label=" search "]
"""

# A box is (its name, the attribute that it stands for, what that does, the boxes that feed it).
VIEWS = ("views", "encoders.views", "V views to a feature each", [])
POINTS = ("points", "encoders.points", "N points to one feature", [])
MODELS = {
    "view-gcn": [
        VIEWS,
        ("project", "project", "to 512 channels, if the backbone has another width", ["views"]),
        ("conv0", "convolutions.0", "20 nodes: mix neighbours (eq. 1-3)", ["project"]),
        ("pass0", "messages.0", "all hear from all (eq. 4, 5)", ["conv0"]),
        ("keep0", "samplings.0", "keep 10 (eq. 6)", ["pass0"]),
        ("conv1", "convolutions.1", "10 nodes", ["keep0"]),
        ("pass1", "messages.1", "all hear from all", ["conv1"]),
        ("keep1", "samplings.1", "keep 5", ["pass1"]),
        ("conv2", "convolutions.2", "5 nodes", ["keep1"]),
        ("Output.embedding", None, "each level's maximum, joined (eq. 7)", ["conv0", "conv1", "conv2"]),
        ("Output.side_logits", None, "for the view loss (eq. 8)", ["keep0", "keep1"]),
        ("classify", "classify", "to Output.logits", ["Output.embedding"]),
    ],
    "pvrnet": [
        VIEWS,
        POINTS,
        ("project", "project", "to the cloud's width", ["views"]),
        ("relate", "relate", "score each view against the cloud, and weight it (eq. 1, 2)", ["project", "points"]),
        ("single", "fuse_single", "the cloud with each view; their maximum (eq. 3, 4)", ["relate", "points"]),
        ("sets", "fuse_sets", "the cloud with the best 2, 3 and 4; their mean (eq. 5, 6)", ["relate", "points"]),
        ("embed", "embed", "both joined, to Output.embedding (eq. 7)", ["single", "sets"]),
        ("classify", "classify", "to Output.logits", ["embed"]),
    ],
    "mvcnn": [
        VIEWS,
        ("Output.embedding", None, "the maximum over views; in MeanPool, the mean", ["views"]),
        ("classify", "classify", "to Output.logits", ["Output.embedding"]),
    ],
    "dgcnn": [
        ("transform", "encoders.points.transform", "a 3×3 matrix for each cloud", []),
        ("edges", "encoders.points.convolutions", "four EdgeConv layers, joined", ["transform"]),
        ("pool", "encoders.points.pool", "the maximum over points", ["edges"]),
        ("embed", "embed", "to Output.embedding", ["pool"]),
        ("classify", "classify", "to Output.logits", ["embed"]),
    ],
}


def model_graph(name):
    """Class names come from the built network, and an attribute that it lacks is an error."""
    network = mv3d.build_model(name, 10, backbone="test_resnet", pretrained=False, image_size=32)
    lines = [f'subgraph "cluster {name}" {{ label=<<b>{type(network).__name__}</b>> labeljust=l color="#bbbbbb"']
    for box, attribute, text, sources in MODELS[name]:
        title = f"{attribute}: {type(network.get_submodule(attribute)).__name__}" if attribute else box
        colour = GRAY if not attribute else BLUE if attribute.startswith("encoders") else ORANGE
        lines.append(f'"{name} {box}" [fillcolor="{colour}" label=<<b>{title}</b><br/>{text}>]')
        lines += [f'"{name} {source}" -> "{name} {box}"' for source in sources]
    return "\n".join([*lines, "}"])


def write_graph(name, body):
    font = 'fontname="Helvetica,Arial,sans-serif" fontsize=12'
    boxes = f'node [{font} shape=box style="rounded,filled" color="#999999" margin="0.2,0.08"]'
    arrows = f'edge [{font} color="#666666" arrowsize=0.7]'
    source = f"digraph {{ graph [{font} pad=0.15 ranksep=0.28] {boxes} {arrows} {body} }}"
    subprocess.run(["dot", "-Tsvg", "-o", HERE / f"{name}.svg"], input=source, text=True, check=True)


def rig_figure(rig, shape, side=900, tile=196):
    """The cameras as seen from outside, nearer ones darker, beside what each one sees."""
    positions, towards = rig_cameras(rig, tile).positions, direction(-38, 17)
    right = direction(52, 0)
    screen = np.stack([right, -np.cross(towards, right)], axis=1) * side / 7.2
    image = Image.new("RGB", (side + 5 * (tile + 4), side), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(28)
    pen.text((20, 16), rig, "black", ImageFont.load_default(38))
    spots = positions @ screen + side / 2
    gaps = {pair: np.linalg.norm(np.subtract(*positions[list(pair)])) for pair in combinations(range(len(spots)), 2)}
    for (a, b), gap in gaps.items():
        if gap < 1.01 * min(gaps.values()):
            pen.line([*spots[a], *spots[b]], "#c8c8c8", 3)
    for name, axis in zip("xyz", np.eye(3), strict=True):
        pen.line([side / 2, side / 2, *(axis @ screen + side / 2)], "#c0392b", 4)
        pen.text(tuple(1.2 * axis @ screen + side / 2), name, "#c0392b", font, anchor="mm")
    for view in np.argsort(positions @ towards):
        (x, y), is_near = spots[view], positions[view] @ towards > 0
        pen.ellipse([x - 25, y - 25, x + 25, y + 25], "#1f5fa8" if is_near else "#a9c8ea")
        pen.text((x, y), str(view), "white" if is_near else "black", font, anchor="mm")
    for view, pixels in enumerate(mv3d.render_mesh(shape, rig, tile)):
        x, y = side + view % 5 * (tile + 4), 50 + view // 5 * (tile + 4)
        image.paste(Image.fromarray(pixels), (x, y))
        pen.text((x + 8, y + 4), str(view), "#7db7f5", font)
    return image.crop((0, 0, image.width, max(int(spots[:, 1].max()) + 40, y + tile + 10)))


def write_png(name, image):
    small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(HERE / f"{name}.png", optimize=True)


def write_report(run, scratch):
    """On new generated shapes, of which four lie in another class's folder."""
    from playwright.sync_api import sync_playwright

    misfiled = {"mug": "bottle", "table": "chair", "lamp": "bolt", "gear": "shelf"}
    for kind, number in product(KINDS, range(1000, 1010)):
        folder = scratch / "meshes/test" / (misfiled.get(kind, kind) if number == 1000 else kind)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{kind}_{number}.off").write_text(off_text(generate(kind, number)))
    mv3d.render_views(config="dodecahedron", backend="cpu", mesh_dir=scratch / "meshes", out=scratch / "data")
    report = mv3d.evaluate(run=run, data=scratch / "data", out=scratch / "scores").report
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1100, "height": 1080}, offline=True)
        tab.goto(Path(report).as_uri())
        write_png("report", Image.open(io.BytesIO(tab.screenshot())))


if __name__ == "__main__":
    write_graph("data-flow", FLOW)
    write_graph("view-gcn", model_graph("view-gcn"))
    write_graph("pvrnet", model_graph("pvrnet"))
    write_graph("baselines", model_graph("mvcnn") + model_graph("dgcnn"))
    chair = generate("chair", 3)
    for rig in ("circle", "dodecahedron"):
        write_png(f"rig-{rig}", rig_figure(rig, (chair.vertices, chair.faces)))
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            write_report(sys.argv[1], Path(scratch))
