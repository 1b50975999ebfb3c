"""Everything that needs a GPU, in under ten minutes and with no download. Exits with 1 if a check fails.

    python benchmarks/gpu_check.py [--mesh-dir ModelNet10] [CHECK ...]

`--rehearse` runs the same steps, small, on software EGL and the CPU. It tests this script and nothing else.
"""

import argparse
import copy
import csv
import json
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import mv3d
from mv3d.geometry.generated import KINDS, generate, off_text
from mv3d.geometry.readers import FORMATS, format_of, read_mesh
from mv3d.geometry.rigs import rig_cameras
from mv3d.geometry.surface import normalise
from mv3d.models import MODELS
from mv3d.models.losses import training_loss
from mv3d.models.ops.gray_stem import GrayStem
from mv3d.render import open_renderer
from mv3d.runs.devices import choose_hardware
from mv3d.stream.augmentation import Augmentation
from mv3d.training.presets import ModelFacts, paper
from mv3d.training.stages import Stage
from mv3d.training.trainer import Trainer


class Checks:
    def __init__(self, meshes, scratch, rehearse):
        self.scratch, self.rehearse = scratch, rehearse
        self.hardware = choose_hardware("cpu" if rehearse else "cuda")
        self.size, self.backbone = (32, "test_resnet") if rehearse else (224, "resnet18")
        self.meshes = meshes or self.generated(6 if rehearse else 250)
        self.files = sorted(path for path in self.meshes.rglob("*") if format_of(path.name) in FORMATS)

    def generated(self, each):
        for kind in KINDS:
            (self.scratch / "meshes" / kind).mkdir(parents=True)
            for number in range(each):
                (self.scratch / f"meshes/{kind}/{number}.off").write_text(off_text(generate(kind, number)))
        return self.scratch / "meshes"

    def egl_draws_what_cpu_draws(self):
        cpu, egl = (open_renderer(backend, rig_cameras("dodecahedron", 224)) for backend in ("cpu", "egl"))
        shares = []
        for path in self.files[:: max(1, len(self.files) // 40)]:
            triangles = normalise(read_mesh(path.read_bytes(), path.name)).triangles
            shares.append((np.abs(cpu.render(triangles).astype(int) - egl.render(triangles)) <= 8).mean())
        egl.close()
        assert self.rehearse or "software" not in egl.description, egl.description
        assert min(shares) >= 0.99, min(shares)
        return {"renderer": egl.description, "least share of pixels within 8 grays": min(shares)}

    def offline_throughput(self):
        figures = {}
        for backend in ("cpu", "egl", "auto"):
            for copy_number in range(2):  # the first fills the caches of files and kernels
                start, out = time.perf_counter(), self.scratch / f"{backend}-{copy_number}"
                settings = {"mesh_dir": self.meshes, "out": out, "size": self.size, "backend": backend}
                written = mv3d.render_views(mv3d.RenderSettings(config="dodecahedron", **settings)).written
            figures[f"{backend}, shapes a second with start-up"] = written / (time.perf_counter() - start)
        return figures

    def small_model(self, name):
        torch.manual_seed(0)
        model = mv3d.build_model(name, 5, backbone=self.backbone, pretrained=False, image_size=64)
        for layer in model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0
        inputs = {"views": torch.rand(8, 20, 1, 64, 64), "points": torch.randn(8, 64 if self.rehearse else 512, 3)}
        return model, inputs, torch.arange(8) % 5

    def model_matches_cpu(self, name):
        model, inputs, labels = self.small_model(name)

        def step(device, dtype, mixed=False):
            network = copy.deepcopy(model).to(device, dtype)
            with self.hardware.autocast() if mixed else torch.autocast(device.type, enabled=False):
                loss = training_loss(
                    network({kind: x.to(device, dtype) for kind, x in inputs.items()}), labels.to(device)
                )
            loss.backward()
            return loss.item(), torch.cat([p.grad.flatten().cpu().double() for p in network.parameters()])

        # In float64, rounding cannot change a neighbour or a chosen view, so any difference is a fault.
        (loss, gradient), (on_device, its_gradient) = (
            step(d, torch.float64) for d in (torch.device("cpu"), self.hardware.device)
        )
        mixed, mixed_gradient = step(self.hardware.device, torch.float32, mixed=True)
        figures = {
            "loss error": abs(on_device / loss - 1),
            "gradient error": ((its_gradient - gradient).norm() / gradient.norm()).item(),
            "loss error in mixed precision": abs(mixed / loss - 1),
        }
        assert figures["loss error"] < 1e-5 and figures["gradient error"] < 1e-4, figures
        assert figures["loss error in mixed precision"] < 0.1 and mixed_gradient.isfinite().all(), figures
        return figures

    def steps_never_wait_and_compile_alike(self, name):
        """Compiling is left out of a rehearsal, where it would need a C++ compiler and minutes."""
        (model, inputs, labels), device, changes = self.small_model(name), self.hardware.device, []
        dtype = torch.float64 if "points" in model.encoders else torch.float32  # rounding would change neighbours
        model, labels = model.to(dtype), labels.to(device)
        inputs = {kind: values.to(device, dtype) for kind, values in inputs.items()}
        stage = Stage(
            name=name, model=name, epochs=1, batch_size=8, learning_rate=1e-3, optimizer="sgd", weight_decay=0
        )
        for compiled in ([], [] if self.rehearse else ["views", "points"]):
            trainer = Trainer(copy.deepcopy(model), stage, replace(self.hardware, half=None), compiled=compiled)
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                loss = trainer.step(inputs, labels).item()
                pairs = zip(trainer.network.parameters(), model.parameters(), strict=True)
                changes.append((loss, torch.cat([(new.detach().cpu() - old).flatten() for new, old in pairs])))
                with self.no_waiting():
                    trainer.step(Augmentation(pose="any")(inputs), labels)
        (loss, step), (compiled_loss, compiled_step) = changes
        figures = {
            "loss error": abs(compiled_loss / loss - 1),
            "step error": ((compiled_step - step).norm() / step.norm()).item(),
        }
        assert figures["loss error"] < 1e-4 and figures["step error"] < 1e-3, figures
        return figures

    @contextmanager
    def no_waiting(self):
        set_mode = (lambda _: None) if self.rehearse else torch.cuda.set_sync_debug_mode
        set_mode("error")
        try:
            yield
        finally:
            set_mode("default")

    @cached_property
    def training(self):
        """The settings of a run on these meshes."""
        common = {"mesh_dir": self.meshes, "out": self.scratch / "data"}
        mv3d.sample_points(mv3d.SampleSettings(**common))
        mv3d.render_views(mv3d.RenderSettings(config="dodecahedron", size=self.size, **common))
        small = {"point_count": 32, "batch_size": 8} if self.rehearse else {}
        return {
            "data": str(common["out"]),
            "backbone": self.backbone,
            "pretrained": False,
            "device": self.hardware.device.type,
        } | small

    def torchrun_resumes_and_predict_is_eval(self):
        """With a process for each GPU, stopped once."""
        out, file = self.scratch / "pvrnet", self.scratch / "train.toml"
        settings = self.training | {"model": "pvrnet", "out": str(out), "preset": "quick", "epochs": 2, "accumulate": 2}
        file.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
        ranks = ["--nproc-per-node", str(max(1, torch.cuda.device_count())), "--master-addr", "127.0.0.1"]
        command = [sys.executable, "-m", "torch.distributed.run", *ranks, "-m", "mv3d", "train", "--settings", file]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
            next((line for line in first.stderr if "backbone epoch 1" in line), None)
            first.terminate()
            first.stderr.read()
        second = subprocess.run(command, capture_output=True, text=True)
        assert second.returncode == 0 and "Resuming" in second.stderr, second.stderr[-2000:]
        scores = mv3d.evaluate(mv3d.EvalSettings(run=out, device=settings["device"]))
        saved = np.load(f"{scores.folder}/predictions.npz")
        paths = [self.meshes / source for source in saved["sources"][:40]]
        figures = {"accuracy": scores.accuracy}
        for device in (settings["device"], "cpu"):
            errors = np.linalg.norm(mv3d.load(out, device).embed(paths) - saved["embeddings"][:40], axis=1)
            figures[f"embedding error on {device}"] = float(np.median(errors) / np.linalg.norm(saved["embeddings"][0]))
            assert figures[f"embedding error on {device}"] < 1e-3, figures
        assert self.rehearse or scores.accuracy > 2 / len(scores.classes), scores.accuracy
        return figures

    def gray_stem_gain(self):
        """paper's step of view-GCN with the gray stem and with timm's own first layer, in alternating rounds."""
        device, (shapes, steps) = self.hardware.device, (2, 1) if self.rehearse else (20, 10)
        stage = replace(paper(ModelFacts("view-gcn", ("views",))).stages[-1], batch_size=shapes)
        views = torch.rand(shapes, 20, 1, self.size, self.size, device=device)
        labels, figures = torch.arange(shapes, device=device), {}

        def trainer(has_stem, compiled):
            torch.manual_seed(0)
            with mock.patch("mv3d.models.backbones.suits_gray_stem", return_value=has_stem):
                model = mv3d.build_model("view-gcn", 40, pretrained=False, image_size=self.size)
            assert isinstance(model.encoders["views"].net.conv1, GrayStem) == has_stem
            return Trainer(model, stage, self.hardware, compiled=compiled)

        def speed(trainer):
            start = time.perf_counter()
            losses = [trainer.step({"views": views}, labels) for _ in range(steps)]
            assert losses[-1].isfinite()  # which waits for the device
            return shapes * steps / (time.perf_counter() - start)

        for mode in ("eager",) if self.rehearse else ("eager", "compiled"):
            torch.compiler.reset()  # earlier checks may have used up the limit on recompiling
            pair = [trainer(has_stem, ["views"] * (mode == "compiled")) for has_stem in (True, False)]
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                _, *rounds = (list(map(speed, pair)) for _ in range(2 if self.rehearse else 6))  # the first warms up
            gray, plain = np.median(rounds, axis=0)
            figures[f"{mode}, shapes a second"] = {"with": gray, "without": plain, "gain": gray / plain}
        return figures

    def papers_view_gcn_throughput(self):
        """The published schedule, cut to three epochs a stage."""
        out, mode = self.scratch / "view-gcn", "never" if self.rehearse else "always"
        result = mv3d.train(
            mv3d.TrainSettings(model="view-gcn", out=out, preset="paper", epochs=3, compile=mode, **self.training)
        )
        with (out / "metrics.csv").open() as file:
            epochs = [
                [row["stage"], round(float(row["shapes_per_second"])), round(float(row["data_wait"]), 3)]
                for row in csv.DictReader(file)
            ]
        return {"shapes a second and share waiting for data": epochs, "seconds": result.seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help="run only the checks whose names hold one of these")
    parser.add_argument("--mesh-dir", type=Path, help="labelled meshes; without it, 2,000 are generated")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.rehearse or torch.cuda.is_available()):
        sys.exit("torch sees no CUDA device.")
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(arguments.mesh_dir, Path(scratch), arguments.rehearse)
        print(f"{checks.hardware}; {len(checks.files):,} meshes; torch {torch.__version__}", flush=True)
        steps = [(checks.egl_draws_what_cpu_draws,), (checks.offline_throughput,)]
        steps += [(checks.model_matches_cpu, name) for name in MODELS]
        steps += [(checks.steps_never_wait_and_compile_alike, name) for name in ("view-gcn", "pvrnet")]
        steps += [(checks.torchrun_resumes_and_predict_is_eval,), (checks.papers_view_gcn_throughput,)]
        steps += [(checks.gray_stem_gain,)]
        for check, *names in steps:
            title = " ".join([check.__name__, *names])
            if not any(word in title for word in arguments.checks or [""]):
                continue
            try:
                outcome = f"ok {json.dumps(check(*names))}"
            except Exception:
                failed, outcome = failed + 1, f"FAILED\n{traceback.format_exc()}"
            print(title, outcome, flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
