"""MVCNN (Su et al., ICCV 2015): the maximum over views. Given one view, it is a plain image classifier."""

from torch import nn

from mv3d.models.backbones import Backbone
from mv3d.models.base import Network, Output, Tensors


class MVCNN(Network):
    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(views=backbone)
        self.classify = nn.Linear(backbone.width, classes)

    def head(self, features: Tensors) -> Output:
        embedding, winners = features["views"].max(dim=1)
        return Output(self.classify(embedding), embedding, {"winning_views": winners})


class MeanPool(MVCNN):
    """Every view gets a gradient, so a few views a shape are enough to fine-tune a backbone."""

    def head(self, features: Tensors) -> Output:
        embedding = features["views"].mean(dim=1)
        return Output(self.classify(embedding), embedding)
