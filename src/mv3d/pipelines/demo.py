"""demo: the whole pipeline on generated shapes, with no GPU, no EGL and no download."""

from dataclasses import dataclass
from pathlib import Path

from mv3d.evaluation.scores import Scores
from mv3d.evaluation.scoring import run_on_split
from mv3d.geometry.generated import KINDS, generate, off_text
from mv3d.pipelines.columns import render_views, sample_points
from mv3d.pipelines.train import train
from mv3d.runs.record import is_finished
from mv3d.settings import DemoSettings, EvalSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import FolderKind, claim_folder


@dataclass(frozen=True)
class DemoResult:
    folder: str
    chance: float
    scores: list[Scores]


def _holds_generated_meshes(folder: Folder, name: str) -> bool:
    kind = next(iter(KINDS))
    return folder.read(f"{name}/{kind}/{kind}_0000.off") == off_text(generate(kind, 0)).encode()


_DEMO = FolderKind({"meshes": _holds_generated_meshes}, vouched="dataset|view-gcn|pvrnet", may_share=True)


@with_keywords(DemoSettings)
def demo(settings: DemoSettings) -> DemoResult:
    """Generate shapes, make a dataset of them, train view-GCN and PVRNet, and score both. Finished steps are kept."""
    out = Path(settings.out).expanduser().resolve()
    claim_folder(Folder.at(out), _DEMO)
    meshes, dataset = out / "meshes", out / "dataset"
    for kind in KINDS:
        for number in range(settings.shapes):
            name = f"{kind}_{number:04d}.off"
            if not (meshes / kind / name).exists():
                Folder.at(meshes / kind).write(name, off_text(generate(kind, number)).encode())
    sample_points(mesh_dir=meshes, out=dataset)

    scores = []
    for model, rig in (("view-gcn", "dodecahedron"), ("pvrnet", "circle")):
        views = render_views(mesh_dir=meshes, out=dataset, config=rig, backend="cpu").column
        if not is_finished(Folder.at(out / model)):
            train(
                model=model, data=dataset, out=out / model, views=views, preset="quick", backbone="resnet10t",
                pretrained=False, epochs=4, batch_size=12, image_size=48, point_count=128, workers=0,
            )  # fmt: skip
        scores.append(run_on_split(EvalSettings(run=out / model, data=dataset)).finish())
    return DemoResult(str(out), 1 / len(KINDS), scores)
