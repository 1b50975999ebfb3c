"""export: a run's network as ONNX."""

import json
import logging
import warnings
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from mv3d.datasets.folder import Folder
from mv3d.datasets.ownership import claim_file
from mv3d.errors import Mv3dError, UsageError
from mv3d.models.base import Network
from mv3d.pipelines.training.weights import load_run
from mv3d.settings import ExportSettings

_OUTPUTS = ["logits", "embedding"]


@dataclass(frozen=True)
class ExportResult:
    file: str
    inputs: dict[str, list[int | str]]
    classes: list[str]


class _Flat(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        output = self.network(dict(zip(self.network.extractors, inputs, strict=True)))
        return output.logits, output.embedding


def _is_exported(folder: Folder, name: str) -> bool:
    """Tools that quantise or convert a model keep its metadata, and name themselves as its producer."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(folder.read(name))
    except DecodeError:
        return False
    return (
        model.producer_name == "pytorch"
        and [output.name for output in model.graph.output] == _OUTPUTS
        and {"classes", "temperature"} <= {entry.key for entry in model.metadata_props}
    )


def export(settings: ExportSettings) -> ExportResult:
    """Write one file, which takes what `Classifier.inputs` gives and returns logits and embedding."""
    if not str(settings.out).lower().endswith(".onnx"):
        raise UsageError(f"--out is {settings.out}. Give a name that ends in .onnx.")
    if not find_spec("onnxscript"):
        raise Mv3dError("Exporting needs onnxscript. In mv3d's folder, run: pip install '.[onnx]'")
    folder, name = claim_file(settings.out, _is_exported)
    run, network = load_run(Folder.at(settings.run))
    built, channels = run.architecture, 1 if run.recipes.get("views", {}).get("shading") == "gray" else 3
    side = built.image_size or 0
    shapes = {"views": [len(built.cameras or []), channels, side, side], "points": [built.point_count or 0, 3]}
    shapes = {kind: shapes[kind] for kind in network.extractors}
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # about torch's own insides
        program = torch.onnx.export(
            _Flat(network).eval(),
            ([torch.rand(2, *shape) for shape in shapes.values()],),
            input_names=list(shapes),
            output_names=_OUTPUTS,
            dynamic_shapes=([{0: "batch"} for _ in shapes],),
            dynamo=True,
            verbose=False,
        )
    assert program
    program.model.metadata_props.update(classes=json.dumps(run.classes), temperature=str(run.temperature or 1.0))
    for node in program.model.graph.all_nodes():  # the exporter notes the paths of the source files in each
        node.metadata_props.clear()
    folder.write(name, program.model_proto.SerializeToString())
    return ExportResult(str(folder / name), {kind: ["batch", *shape] for kind, shape in shapes.items()}, run.classes)
