import json

import numpy as np
import pytest
from copies import moved, rotation, save
from runs import evaluate, train
from scenes import members

import mv3d
from mv3d.datasets.catalog import key_of, open_catalog
from mv3d.geometry.generated import generate
from mv3d.storage.folder import Folder

KINDS = ("chair", "mug", "table")


def collection(root, each, is_tumbled=True, seed=0):
    for kind in KINDS:
        for number in range(each):
            pose = rotation(seed + 100 * KINDS.index(kind) + number) if is_tumbled else np.eye(3)
            save(root / f"meshes/{kind}/{number}.obj", moved(generate(kind, number), pose))
    return root


def render(root, **settings):
    mv3d.render_views(config="circle", size=32, mesh_dir=root / "meshes", out=root / "data", workers=1, **settings)
    return open_catalog(Folder.at(root / "data")).rotate


@pytest.mark.parametrize(
    ("each", "is_tumbled", "settings", "found"),
    [
        (8, True, {}, "box"),
        (8, False, {}, "none"),
        (3, True, {}, "none"),
        (8, True, {"rotate": "none"}, "none"),
        (8, True, {"up": "y"}, "none"),
    ],
)
def test_only_enough_shapes_in_mixed_poses_are_posed_anew(tmp_path, each, is_tumbled, settings, found):
    assert render(collection(tmp_path, each, is_tumbled), **settings) == found


def test_a_dataset_keeps_what_it_decided(tmp_path):
    render(collection(tmp_path, 3))
    assert render(collection(tmp_path, 8)) == "none"


def test_a_later_addition_in_another_pose_is_drawn_as_its_original(tmp_path):
    render(collection(tmp_path, 8))
    save(tmp_path / "meshes/chair/again.obj", moved(generate("chair", 0), rotation(999)))
    render(tmp_path)
    stored = members(tmp_path / "data/views-circle-32")
    first, second = (json.loads(stored[f"{key_of(f'chair/{name}.obj')}.json"]) for name in ("0", "again"))
    turns = [np.array(about["file_to_world"])[:3, :3] @ rotation(seed) for about, seed in ((first, 0), (second, 999))]
    assert turns[0] == pytest.approx(turns[1], abs=1e-3) and first["size_mm"] == pytest.approx(
        second["size_mm"], abs=1e-3
    )


def test_a_run_on_boxes_gives_one_answer_in_every_pose_and_on_any_dataset(tmp_path):
    render(collection(tmp_path, 8))
    train(tmp_path, tmp_path / "run")
    render(other := collection(tmp_path / "other", 8, seed=1000), rotate="none")
    own, foreign = (
        np.load(evaluate(tmp_path / "run", data=root / "data", split="test").folder + "/predictions.npz")
        for root in (tmp_path, other)
    )
    assert own["sources"].tolist() == foreign["sources"].tolist()
    assert own["embeddings"] == pytest.approx(foreign["embeddings"], abs=0.02)
    paths = [other / "meshes" / source for source in own["sources"]]
    assert mv3d.load(tmp_path / "run").embed(paths) == pytest.approx(foreign["embeddings"], abs=1e-4)
