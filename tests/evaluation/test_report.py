import shutil

import numpy as np
from runs import evaluate, train
from scenes import HOSTILE, write_mesh

import mv3d


def test_the_report_shows_the_scores_and_what_each_model_looked_at(brief_run, tmp_path, browse):
    for model, views in (("view-gcn", 20 + 10 + 5), ("pvrnet", 12)):
        scores = evaluate(shutil.copytree(brief_run(model), tmp_path / model))
        page, saved = browse(scores.report), np.load(f"{scores.folder}/predictions.npz")
        assert f"{scores.accuracy:.1%}" in page.inner_text("#scores") and "test shapes" in page.inner_text("#scores")
        cells = [int(text.strip().replace("·", "0")) for text in page.locator("#confusion tbody td").all_inner_texts()]
        assert cells == np.ravel(scores.confusion).tolist()
        assert page.locator("#mistakes img").count() == round(6 * (1 - scores.accuracy))
        assert page.locator("#queries img").count() == 3 * 6 and page.locator("#explained img").count() == 2 * views
        assert page.locator("#curves svg").count() == (4 if model == "view-gcn" else 6)
    shown = list(map(float, page.locator("#explained figcaption").all_inner_texts()[:12]))
    first = saved["labels"].argmin()
    assert np.allclose(shown, np.sort(saved["explanation.relation_scores"][first])[::-1], atol=1e-5)


def test_training_alone_leaves_a_report_in_which_names_are_text(tmp_path, browse):
    for label, kind in ((HOSTILE, "mug"), ("plain", "gear")):
        for number in range(7):
            write_mesh(tmp_path / f"meshes/{label}/{HOSTILE}{number}.off", kind, number)
    mv3d.sample_points(mv3d.SampleSettings(mesh_dir=tmp_path / "meshes", out=tmp_path / "data", points=24))
    train(tmp_path, tmp_path / "run", "dgcnn")
    page = browse(tmp_path / "run/report.html")
    assert "val shapes" in page.inner_text("#scores")
    assert all(HOSTILE in page.inner_text(f"#{part}") for part in ("confusion", "classes", "queries"))
    train(tmp_path, tmp_path / "paper", "dgcnn", preset="paper")
    assert browse(tmp_path / "paper/report.html").locator("#curves svg").count() == 1
