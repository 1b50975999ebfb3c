"""Everything that needs a GPU, in under ten minutes and with no download. Exits with 1 if a check fails.

    python benchmarks/gpu_check.py [--mesh-dir ModelNet10]

`--rehearse` runs the same steps, small, on software EGL and the CPU. It tests this script and nothing else.
"""

import argparse
import copy
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import torch

import mv3d
from mv3d.geometry.generated import KINDS, generate, off_text
from mv3d.geometry.readers import FORMATS, format_of, read_mesh
from mv3d.geometry.rigs import rig_cameras
from mv3d.geometry.surface import normalise
from mv3d.models import MODELS, Architecture, Parts
from mv3d.pipelines.training.devices import choose_hardware
from mv3d.pipelines.training.loop import training_loss
from mv3d.render import open_renderer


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
        """cpu goes first, so that the training checks have their views even if EGL fails."""
        common, figures = {"mesh_dir": self.meshes, "out": self.scratch / "data"}, {}
        mv3d.sample_points(mv3d.SampleSettings(**common))
        for backend in ("cpu", "egl"):
            for column in (f"{backend}-cold", backend):  # the first fills the caches of files and kernels
                start = time.perf_counter()
                settings = mv3d.RenderSettings(
                    config="dodecahedron", size=self.size, backend=backend, column=column, **common
                )
                written = mv3d.render_views(settings).written
            figures[f"{backend}, shapes a second with start-up"] = written / (time.perf_counter() - start)
        return figures

    def model_matches_cpu(self, name):
        torch.manual_seed(0)
        cameras = rig_cameras("dodecahedron", 8).positions.tolist()
        model = MODELS[name].build(Parts(Architecture(5, self.backbone, 64, cameras, 128))).double()
        for layer in model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0
        inputs, labels = {"views": torch.rand(8, 20, 1, 64, 64), "points": torch.randn(8, 128, 3)}, torch.arange(8) % 5

        def step(device, dtype, mixed=False):
            own = copy.deepcopy(model).to(device, dtype)
            with self.hardware.autocast() if mixed else torch.autocast(device.type, enabled=False):
                loss = training_loss(own({kind: x.to(device, dtype) for kind, x in inputs.items()}), labels.to(device))
            loss.backward()
            return loss.item(), torch.cat([p.grad.flatten().cpu().double() for p in own.parameters()])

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

    def training_throughput(self, name):
        out, device = self.scratch / name, str(self.hardware.device)
        settings = {"data": self.scratch / "data", "views": "cpu", "backbone": self.backbone, "pretrained": False}
        small = {"point_count": 32, "batch_size": 8} if self.rehearse else {}
        result = mv3d.train(mv3d.TrainSettings(model=name, out=out, epochs=2, device=device, **settings, **small))
        scores = mv3d.evaluate(mv3d.EvalSettings(run=out, device=device))
        chance = 1 / len(json.loads((out / "run.json").read_text())["classes"])
        assert self.rehearse or scores.accuracy > 2 * chance, scores
        return {"shapes a second": result.shapes_per_second, "accuracy after two epochs a stage": scores.accuracy}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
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
        steps += [(checks.training_throughput, name) for name in ("view-gcn", "pvrnet")]
        for check, *names in steps:
            try:
                outcome = f"ok {json.dumps(check(*names))}"
            except Exception:
                failed, outcome = failed + 1, f"FAILED\n{traceback.format_exc()}"
            print(check.__name__, *names, outcome, flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
