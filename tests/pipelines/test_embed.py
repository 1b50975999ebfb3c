import numpy as np
import pytest

import mv3d


def test_a_dataset_a_folder_and_an_index_give_the_embeddings_of_the_loaded_run(run, prepared, tmp_path):
    def embedded(model, **settings):
        return dict(np.load(mv3d.embed(model=model, out=tmp_path / "e.npz", device="cpu", **settings).file))

    dataset, model = embedded(run), mv3d.load(run, "cpu")
    assert dataset["labels"].tolist() == [source.split("/")[0] for source in dataset["sources"]]
    assert np.unique(dataset["splits"], return_counts=True)[1].tolist() == [6, 24]
    paths = [prepared / "meshes" / source for source in dataset["sources"]]
    assert dataset["embeddings"] == pytest.approx(model.embed(paths), abs=1e-4)

    gears = prepared / "meshes/gear"
    index = mv3d.index(run=run, mesh_dir=gears, out=tmp_path / "index", device="cpu").index
    for saved in (embedded(run, mesh_dir=gears), embedded(index)):
        assert saved["embeddings"] == pytest.approx(model.embed([gears / name for name in saved["sources"]]), abs=1e-4)
        assert len(saved["sources"]) == 10


def test_a_users_own_array_file_is_not_replaced(run, tmp_path):
    np.savez(tmp_path / "mine.npz", embeddings=np.ones(3))
    with pytest.raises(mv3d.UsageError, match="some other file"):
        mv3d.embed(model=run, out=tmp_path / "mine.npz")
    assert np.load(tmp_path / "mine.npz")["embeddings"].tolist() == [1, 1, 1]
