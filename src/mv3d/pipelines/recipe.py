"""recipe: a preset as TOML, to edit and give to --recipe."""

from dataclasses import dataclass, replace

import torch

from mv3d.datasets.columns import find_column
from mv3d.geometry.rigs import rig_cameras
from mv3d.models import Parts, build_network, find_model
from mv3d.preprocess.config import view_positions
from mv3d.settings import VIEWS, RecipeSettings, SampleSettings
from mv3d.settings.architecture import Architecture
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder
from mv3d.training.planning import model_facts
from mv3d.training.presets import PRESETS, ModelFacts
from mv3d.training.recipes import recipe_toml
from mv3d.training.request import encoders_by_kind

_USUAL_SIZE = 224


@dataclass(frozen=True)
class RecipeResult:
    toml: str


@with_keywords(RecipeSettings)
def recipe(settings: RecipeSettings) -> RecipeResult:
    """What `train` would do with these settings, before it fits that to a dataset. Nothing is downloaded."""
    preset, inputs = PRESETS[settings.preset], find_model(settings.model).inputs
    general = preset(ModelFacts(settings.model, inputs))
    backbone, encoders = settings.backbone or general.backbone, encoders_by_kind(settings.encoder, settings.model)
    cameras = rig_cameras("dodecahedron", _USUAL_SIZE).positions
    if settings.data and VIEWS in inputs:
        cameras = view_positions(find_column(Folder.at(settings.data), VIEWS, settings.views).config)
    points = general.point_count or SampleSettings.points
    architecture = Architecture(2, backbone, _USUAL_SIZE, cameras.tolist(), points, encoders=encoders)
    with torch.random.fork_rng([]):
        network = build_network(settings.model, Parts(architecture))
    chosen = preset(model_facts(settings.model, network, architecture, settings.pretrained))
    return RecipeResult(recipe_toml(replace(chosen, backbone=backbone, encoders=settings.encoder)))
