"""A real two-node Ray cluster, on loopback."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scenes import missing, tars, write_collection

import mv3d


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this binds Ray to loopback
    try:
        from ray._private.node import Node
        from ray.cluster_utils import Cluster
    except ImportError as error:
        missing(f"ray: {error}")
    # The dashboard's process asks cloud metadata addresses who hosts it, even with usage reports and the dashboard off.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    quick_to_notice = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "health_check_failure_threshold": 4,
    }
    cluster = Cluster()
    cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True, _system_config=quick_to_notice)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    yield cluster
    cluster.shutdown()


@pytest.mark.slow
def test_tars_equal_a_local_run_although_a_node_is_killed_midway(cluster, tmp_path):
    doomed = cluster.add_node(num_cpus=1)
    meshes = write_collection(tmp_path / "meshes", 100)
    (meshes / "gear/bad.off").write_text("OFF\n")
    common = {"mesh_dir": meshes, "out": tmp_path / "data", "config": "dodecahedron", "size": 448, "shard_size": 30}
    column = tmp_path / "data/ray"

    def kill_while_both_nodes_write():
        deadline = time.monotonic() + 120
        while len(list(column.glob("*.tar.*.tmp"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.005)
        doomed.kill_raylet(check_alive=False)
        return len(list(column.glob("*.tar")))

    with ThreadPoolExecutor(1) as threads:
        finished_at_kill = threads.submit(kill_while_both_nodes_write)
        result = mv3d.render_views(mv3d.RenderSettings(executor="ray", column="ray", **common))
    mv3d.render_views(mv3d.RenderSettings(backend="cpu", column="local", **common))

    assert finished_at_kill.result() < len(tars(column)) - 1
    assert (result.written, [failure.source for failure in result.failures]) == (300, ["gear/bad.off"])
    assert tars(column) == tars(tmp_path / "data/local")
    assert not list(column.glob("*.tmp"))
