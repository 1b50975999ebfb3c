"""A real S3 server (SeaweedFS) on loopback, behind a relay that can drop connections."""

import contextlib
import json
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from hashlib import sha256

import fsspec
import pytest
from runs import SMALL
from scenes import missing, tars

import mv3d

LOOPBACK = "127.0.0.1"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes both ways. `cuts` lists the requests to cut short, once each: (method, part of the path)."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__((LOOPBACK, 0), None)
        self.port, self.cuts = port, []

    def finish_request(self, client, _):
        with socket.create_connection((LOOPBACK, self.port)) as server:
            allowance = {client: float("inf"), server: float("inf")}

            def pump(source, target):
                with contextlib.suppress(OSError):
                    while data := source.recv(4096):
                        line = data.partition(b"\r\n")[0]
                        for method, path in [c for c in self.cuts if line.startswith(c[0]) and c[1] in line][:1]:
                            self.cuts.remove((method, path))
                            allowance[client if method == b"PUT" else server] = 9000
                        allowance[source] -= len(data)
                        if allowance[source] < 0:
                            break
                        target.sendall(data)
                for end in (source, target):
                    with contextlib.suppress(OSError):
                        end.shutdown(socket.SHUT_RDWR)

            threading.Thread(target=pump, args=(server, client), daemon=True).start()
            pump(client, server)


@pytest.fixture
def relay(tmp_path, monkeypatch):
    if not shutil.which("weed"):
        missing("SeaweedFS's `weed` is not on PATH")
    names = [f"{server}.port{kind}" for server in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    user = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = ports | {"ip": LOOPBACK, "ip.bind": LOOPBACK, "master.telemetry": "false", "s3.port.iceberg": 0}
    options |= {"dir": tmp_path, "s3.config": tmp_path / "s3.json", "master.volumeSizeLimitMB": 64, "volume.max": 32}
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (tmp_path / "weed.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=tmp_path) as weed,
        Relay(ports["s3.port"]) as relay,
    ):
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, relay.port)):
                    break
                time.sleep(0.1)
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{relay.server_address[1]}")
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
            monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
            monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            yield relay
            relay.shutdown()
        finally:
            weed.kill()


@pytest.mark.slow
def test_rendering_to_and_training_from_s3_survive_dropped_connections(relay, prepared, tmp_path):
    s3 = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
    s3.mkdir("bucket")
    s3.put(f"{prepared}/meshes/", "bucket/meshes/", recursive=True)
    for marker in ("meshes/gear/old.stl/", "data/", "run/"):  # as a store's web page makes folders
        s3.call_s3("put_object", Bucket="bucket", Key=marker)

    relay.cuts = [(b"GET", b"gear_1.off"), (b"PUT", b"train-000001.tar")]
    settings = mv3d.RenderSettings(
        mesh_dir="s3://bucket/meshes", out="s3://bucket/data", config="circle", size=32, shard_size=7, backend="cpu"
    )
    assert mv3d.render_views(settings).written == 30
    assert not relay.cuts
    local = tars(prepared / "data/views-circle-32")
    assert {name: sha256(s3.cat_file(f"bucket/data/views-circle-32/{name}")).hexdigest() for name in local} == local
    assert mv3d.render_views(settings).skipped == 30

    relay.cuts = [(b"GET", b"train-000000.tar")]
    for data, out in (("s3://bucket/data", "s3://bucket/run"), (prepared / "data", tmp_path / "run")):
        mv3d.train(mv3d.TrainSettings(model="mvcnn", data=data, views="views-circle-32", out=out, **SMALL))
    assert not relay.cuts
    same_weights = s3.cat_file("bucket/run/weights.safetensors") == (tmp_path / "run/weights.safetensors").read_bytes()
    assert same_weights
    loader = mv3d.data_loader("s3://bucket/data", batch_size=6, workers=1)
    assert sum(len(labels) for _, labels in loader) == 24
    assert mv3d.evaluate(mv3d.EvalSettings(run="s3://bucket/run", device="cpu")).scored == 6
