"""A finished run's network, to and from its folder."""

from dataclasses import asdict

import safetensors.torch
from safetensors import SafetensorError

from mv3d.datasets.catalog import FORMAT_VERSION, dump_json
from mv3d.datasets.folder import Folder
from mv3d.errors import Mv3dError
from mv3d.models import Parts, build_network
from mv3d.models.base import Network
from mv3d.pipelines.training.runs import RECORD, WEIGHTS, Run, read_run


def save_run(folder: Folder, run: Run, network: Network) -> None:
    state = {name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}
    folder.write(WEIGHTS, safetensors.torch.save(state))
    folder.write(RECORD, dump_json({"format_version": FORMAT_VERSION} | asdict(run)))


def load_run(folder: Folder) -> tuple[Run, Network]:
    """Needs neither the network nor the dataset."""
    run = read_run(folder)
    if ":" in (run.architecture.backbone or ""):  # a run from a stranger must not make timm fetch anything
        raise Mv3dError(f"{folder / RECORD} names a backbone that is not in timm itself. Copy it again.")
    network = build_network(run.model, Parts(run.architecture))
    try:
        network.load_state_dict(safetensors.torch.load(folder.read(WEIGHTS)))
    except (SafetensorError, RuntimeError, FileNotFoundError) as error:
        raise Mv3dError(f"{folder / WEIGHTS} is missing, damaged or from another run. Copy it again.") from error
    return run, network.eval()
