import numpy as np
import pytest
from copies import moved, save
from runs import evaluate, train

import mv3d
from mv3d.geometry.generated import generate

SIZES = {"m3": 3.0, "m4": 4.0}


def bolt(number, size):
    """Each class has the same shapes, so that only size tells them apart."""
    mesh = generate("bolt", number)
    return moved(mesh, np.eye(3) * size / np.ptp(mesh.vertices[:, 2]) * 10)


def dataset(root, size_of):
    for label in SIZES:
        for number, split in enumerate(["train"] * 8 + ["val"] * 6 + ["test"] * 4):
            save(root / f"meshes/{label}/{split}/{number}.obj", bolt(number, size_of(label, number)))
    mv3d.render_views(config="circle", size=32, mesh_dir=root / "meshes", out=root / "data", rotate="none", workers=1)
    return root


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    root = dataset(tmp_path_factory.mktemp("sized"), lambda label, _: SIZES[label])
    train(root, root / "run", use_size=True)
    return root


def test_size_tells_an_m3_from_an_m4_in_eval_and_predict_alike(sized):
    train(sized, sized / "blind")
    assert (evaluate(sized / "blind").accuracy, evaluate(sized / "run").accuracy) == (0.5, 1)
    answers = mv3d.predict(run=sized / "run", meshes=[sized / "meshes/m3/test", sized / "meshes/m4/test"]).predictions
    assert [answer.label for answer in answers] == ["m3"] * 4 + ["m4"] * 4


def test_a_part_in_another_unit_is_named_and_classified_by_shape_until_its_unit_is_given(sized, tmp_path, caplog):
    inches = save(tmp_path / "inches.obj", bolt(30, 4 / 25.4))
    assert mv3d.load(sized / "run").predict(inches).probability < 0.6 and "inches.obj (1.57 mm)" in caplog.text
    answer = mv3d.load(sized / "run", units="inch").predict(inches)
    assert answer.label == "m4" and answer.probability > 0.7


@pytest.mark.parametrize(
    ("size_of", "cause"),
    [
        (
            lambda label, number: SIZES[label] / (25.4 if number == 2 else 1),
            r"m3/train/2\.obj \(1\.18 mm\).*mixed units",
        ),
        (lambda label, number: 1 / np.ptp(bolt(number, 1).vertices, axis=0).max(), "scaled to fit"),
    ],
)
def test_sizes_that_cannot_be_believed_are_refused(tmp_path, size_of, cause):
    with pytest.raises(mv3d.UsageError, match=cause):
        train(dataset(tmp_path, size_of), tmp_path / "run", use_size=True)
    assert not (tmp_path / "run").exists()
