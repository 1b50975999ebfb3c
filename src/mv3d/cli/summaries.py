"""Each command's result, as a few lines for people."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mv3d.pipelines.demo import DemoResult
    from mv3d.pipelines.doctor import DoctorResult
    from mv3d.pipelines.inspection import InspectResult
    from mv3d.pipelines.merging import MergeResult
    from mv3d.pipelines.prepare.commands import ColumnResult, ScanResult
    from mv3d.pipelines.training.evaluation import Scores
    from mv3d.pipelines.training.train import TrainResult

_POSES = {"none": "posed as in their files", "upright": "turned at random about the up axis", "any": "in random poses"}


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
        f"{result.model} on {result.split}: {result.scored:,} of {result.listed:,} shapes, {_POSES[result.rotate]}\n"
        f"  accuracy        {result.accuracy:.1%}  (95% interval {low:.1%} to {high:.1%})\n"
        f"  class accuracy  {result.class_accuracy:.1%}\n"
        f"  retrieval mAP   {retrieval}"
    )


def inspect(result: "InspectResult") -> str:
    lines = [
        f"{c.name}: {c.shapes:,} shapes, {c.failed:,} refused. {c.problem or 'Checksums correct.'}"
        for c in result.columns
    ]
    pairs = (
        f"Across splits or labels: {len(result.identical):,} identical pairs, {len(result.alike):,} near-duplicates."
    )
    return "\n".join([*lines, pairs, f"Open {result.page}"])


def merge(result: "MergeResult") -> str:
    return (
        f"{result.folder}: {result.written:,} shapes from {' and '.join(result.columns)}, {result.left_out:,} left out"
    )


def doctor(result: "DoctorResult") -> str:
    lines = [f"{'yes' if finding.works else 'NO':<4}{finding.name:<16}{finding.detail}" for finding in result.findings]
    return "\n".join([*lines, f"The test picture, a mug from four sides for each backend that works: {result.picture}"])


def demo(result: "DemoResult") -> str:
    closing = f"Chance is {result.chance:.1%}. The meshes, the dataset and the runs are in {result.folder}."
    return "\n".join([*map(scores, result.scores), closing])
