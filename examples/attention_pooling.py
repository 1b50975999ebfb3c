"""A view-pooling model of your own, trained by mv3d's loop and compared with MVCNN.

python examples/attention_pooling.py DATASET OUT [BACKBONE]
"""

import sys
from pathlib import Path

from torch import nn

import mv3d


class AttentionPool(mv3d.Network):
    def __init__(self, parts):
        super().__init__(views=parts.views)
        self.attend = nn.Linear(parts.views.width, 1)
        self.classify = nn.Linear(parts.views.width, parts.classes)

    def head(self, features):
        views = features["views"]  # (shapes, views, width)
        embedding = (self.attend(views).softmax(dim=1) * views).sum(dim=1)
        return mv3d.Output(self.classify(embedding), embedding)


mv3d.register_model("attention", AttentionPool, inputs=["views"])

if __name__ == "__main__":
    data, out, backbone = sys.argv[1], Path(sys.argv[2]), next(iter(sys.argv[3:]), None)
    common = {"data": data, "preset": "quick", "backbone": backbone}
    mv3d.train(model="mvcnn", out=out / "mvcnn", **common)
    mv3d.train(model="attention", out=out / "attention", start_from=(out / "mvcnn",), **common)
    gain = mv3d.compare(first=out / "attention", second=out / "mvcnn").accuracy
    print(f"attention {gain.first:.0%}, MVCNN {gain.second:.0%}; the difference lies in {gain.interval}")
