"""Each command's result, as a few lines for people."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mv3d.pipelines.demo import DemoResult
    from mv3d.pipelines.prepare.commands import ColumnResult, ScanResult
    from mv3d.pipelines.training.evaluation import Scores
    from mv3d.pipelines.training.train import TrainResult


def scan(result: "ScanResult") -> str:
    splits = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    return f"{result.dataset}: {result.layout}, {len(result.classes)} classes, {splits}, in {result.shards:,} shards"


def column(result: "ColumnResult") -> str:
    counts = f"{result.written:,} written, {result.skipped:,} already there, {result.failed:,} failed"
    return f"{result.dataset}/{result.column}: {counts}"


def train(result: "TrainResult") -> str:
    validation = "" if result.val_accuracy is None else f", validation accuracy {result.val_accuracy:.1%}"
    return f"{result.run}: trained in {result.seconds / 60:.1f} min{validation}. Score it with mv3d eval."


def scores(result: "Scores") -> str:
    low, high = result.accuracy_interval
    retrieval = "undefined: no class has two shapes" if result.map is None else f"{result.map:.1%}  (standard protocol)"
    return (
        f"{result.model} on {result.split}: {result.scored:,} of {result.listed:,} shapes, posed as in their files\n"
        f"  accuracy        {result.accuracy:.1%}  (95% interval {low:.1%} to {high:.1%})\n"
        f"  class accuracy  {result.class_accuracy:.1%}\n"
        f"  retrieval mAP   {retrieval}"
    )


def demo(result: "DemoResult") -> str:
    closing = f"Chance is {result.chance:.1%}. The meshes, the dataset and the runs are in {result.folder}."
    return "\n".join([*map(scores, result.scores), closing])
