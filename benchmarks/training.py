"""Training speed beside `plain.py`, on one device, at equal batch and image size. Prints Markdown tables.

python benchmarks/training.py [--data DATASET] [view-gcn dgcnn pvrnet loader frozen]

`loader` and `frozen` need a dataset with the column views-dodecahedron-224. On a CPU, view-gcn and pvrnet
run only when they are named, and need 16 GB.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the command does; the baselines get it too

import plain
import torch

import mv3d
from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import find_column
from mv3d.datasets.entries import index_split, read_packed
from mv3d.datasets.shards import unpack
from mv3d.geometry.rigs import rig_cameras
from mv3d.inference.inputs import InputSource
from mv3d.reports.wording import markdown
from mv3d.runs.devices import choose_hardware
from mv3d.settings.architecture import Architecture
from mv3d.storage.folder import Folder
from mv3d.stream.loader import Stream, epochs
from mv3d.stream.transforms import model_inputs
from mv3d.training.feature_cache import FeatureSource
from mv3d.training.stages import Stage
from mv3d.training.trainer import Trainer

HARDWARE = choose_hardware()
DEVICE, ON_GPU, CLASSES = HARDWARE.device, HARDWARE.device.type == "cuda", 40
RIGS = {"view-gcn": "dodecahedron", "dgcnn": "circle", "pvrnet": "circle"}
PAPERS_BATCHES = {"view-gcn": 20, "dgcnn": 32, "pvrnet": 20}
torch.backends.cudnn.benchmark = True


def seconds(work, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def peak_memory():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def plain_step(name, tuned, frozen=False):
    """Returns a function of (images, points, labels). `tuned` adds autocast, where mv3d has it, and channels-last."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    cameras = torch.tensor(rig_cameras(RIGS[name], 224).positions).float()
    model = plain.MODELS[name](CLASSES, cameras).to(DEVICE, memory_format=layout)
    if frozen:
        model.backbone.eval().requires_grad_(False)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 1e-4, 0.9, weight_decay=1e-4)

    def step(images, points, labels):
        with torch.autocast(DEVICE.type, HARDWARE.half, enabled=tuned and HARDWARE.half is not None):
            loss = model(images.contiguous(memory_format=layout), points, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def mv3d_trainer(name, frozen=False):
    model = mv3d.build_model(name, CLASSES, pretrained=False, config=RIGS[name])
    recipe = {"learning_rate": 1e-4, "optimizer": "sgd", "weight_decay": 1e-4, "encoder_lr_scale": 0 if frozen else 1}
    stage = Stage(name=name, model=name, epochs=1, batch_size=PAPERS_BATCHES[name], **recipe)
    return Trainer(model, stage, HARDWARE, compiled=["views"] * ON_GPU)


def measure_step(name, shapes, contender):
    """Shapes a second, and the peak memory in MB, from a batch that is on the device."""
    views = 0 if name == "dgcnn" else len(rig_cameras(RIGS[name], 224))
    stored = {"points": torch.randn(shapes, 1024, 3, device=DEVICE)}
    gray = torch.randint(256, (shapes, views, 1, 224, 224), dtype=torch.uint8, device=DEVICE)
    stored |= {"views": gray} if views else {}
    labels, before = torch.arange(shapes, device=DEVICE), peak_memory()
    if contender == "mv3d":
        trainer = mv3d_trainer(name)

        def step():
            trainer.step(model_inputs(stored, 224, 1024), labels)
    else:
        images = gray.flatten(0, 1).repeat(1, 3, 1, 1) / 255
        step = partial(plain_step(name, contender == "tuned"), images, stored["points"], labels)
    seconds(step, 3 if ON_GPU else 1)
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    speed = shapes / statistics.median(seconds(step, 15 if ON_GPU else 1) for _ in range(3))
    return speed, (torch.cuda.max_memory_allocated() if ON_GPU else peak_memory() - before) / 1e6


def step_row(name):
    shapes, results = PAPERS_BATCHES[name], []
    for contender in ("plain", "tuned", "mv3d"):
        if ON_GPU:
            results.append(measure_step(name, shapes, contender))
        else:  # a process of its own, whose peak memory is then the step's
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(process.submit(measure_step, name, shapes, contender).result())
    speeds, memory = zip(*results, strict=True)
    return row(f"{name} step, batch {shapes}", *speeds, f"{memory[2]:,.0f} against {memory[0]:,.0f}")


def row(work, plain_speed, tuned_speed, speed, memory=""):
    speeds = (f"{x:,.{1 + (x < 10)}f}" if x else "" for x in (plain_speed, tuned_speed, speed))
    return [work, *speeds, *(f"{speed / base:.2f}" if base else "" for base in (plain_speed, tuned_speed)), memory]


def open_views(data, count, scratch):
    """The same shapes as a stream, and as a PNG file for each view."""
    columns = {"views": find_column(Folder.at(data), "views", "views-dodecahedron-224")}
    entries, files = index_split(open_catalog(Folder.at(data)), columns, "train")[:count], []
    for entry, members in zip(entries, map(unpack, read_packed(columns["views"], entries)), strict=True):
        files.append([scratch / f"{entry.key}.{name}" for name in members if name.endswith(".png")])
        for path in files[-1]:
            path.write_bytes(members[path.name.partition(".")[2]])
    return Stream(columns, entries, 20, [(0, 0)]), plain.ViewFiles(files)


def loader_row(data, scratch):
    stream, files = open_views(data, 400, scratch)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    theirs = seconds(lambda: sum(1 for _ in torch.utils.data.DataLoader(files, 20, shuffle=True)))
    ours = seconds(lambda: sum(1 for epoch in epochs(stream, torch.device("cpu"), 0) for _ in epoch))
    torch.set_num_threads(threads)
    return row("loader, one core", len(files) / theirs, None, len(files) / ours)


def frozen_row(data, scratch):
    """Epochs of view-GCN's head, from files. mv3d's first epoch also computes the features, which is left out."""
    (stream, files), speeds = open_views(data, 2000 if ON_GPU else 40, scratch), []
    loader = torch.utils.data.DataLoader(
        files, 20, num_workers=HARDWARE.workers, pin_memory=ON_GPU, persistent_workers=ON_GPU
    )
    labels = torch.arange(20, device=DEVICE)

    def plain_epoch(step):
        for images in loader:
            step(images.to(DEVICE, non_blocking=True).flatten(0, 1), None, labels)

    for tuned in (False, True):
        epoch = partial(plain_epoch, plain_step("view-gcn", tuned, frozen=True))
        speeds.append(len(files) / min(seconds(epoch) for _ in range(1 + ON_GPU)))
    trainer = mv3d_trainer("view-gcn", frozen=True)
    source = FeatureSource(
        trainer.network, InputSource(stream, Architecture(CLASSES, image_size=224), HARDWARE), scratch
    )
    ours = min(seconds(lambda: [trainer.step(*batch[:2]) for batch in next(source.epochs([(0, 0)]))]) for _ in range(2))
    return row("view-gcn epoch, frozen backbone", *speeds, len(files) / ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--data")
    arguments = parser.parse_args()
    heading = ["work", "plain, shapes/s", "tuned", "mv3d", "× plain", "× tuned", "memory, MB"]
    print(f"{HARDWARE}; torch {torch.__version__}\n\n{markdown([heading])}", end="")
    with tempfile.TemporaryDirectory() as scratch:
        others = {"loader": loader_row, "frozen": frozen_row} if arguments.data else {}
        for name in arguments.rows or [*(RIGS if ON_GPU else ["dgcnn"]), *others]:
            cells = others[name](arguments.data, Path(scratch)) if name in others else step_row(name)
            print(markdown([cells]).splitlines()[0], flush=True)


if __name__ == "__main__":
    main()
