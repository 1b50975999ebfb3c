"""The baseline: view-GCN, DGCNN and PVRNet as research code writes them.

float32, each equation as it stands, and a PNG file for each view, read with Pillow and torchvision's transforms.
"""

from itertools import pairwise

import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision import transforms


class ViewFiles(torch.utils.data.Dataset):
    def __init__(self, shapes):
        """shapes: for each, the paths of its views."""
        self.shapes = shapes
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.transform = transforms.Compose([transforms.ToTensor(), normalise])

    def __len__(self):
        return len(self.shapes)

    def __getitem__(self, index):
        return torch.stack([self.transform(Image.open(path).convert("RGB")) for path in self.shapes[index]])


def resnet():
    net = torchvision.models.resnet18()
    net.fc = nn.Identity()
    return net


def take(values, indices):
    rows = torch.arange(len(values), device=values.device).view(-1, *[1] * (indices.ndim - 1))
    return values[rows, indices]


def nearest(points, count):
    squares = points.square().sum(dim=-1, keepdim=True)
    return (2 * points @ points.transpose(1, 2) - squares - squares.transpose(1, 2)).topk(count, dim=-1).indices


def farthest(points, count):
    chosen = [torch.zeros(len(points), dtype=torch.long, device=points.device)]
    gap = torch.full(points.shape[:2], 1e9, device=points.device)
    for _ in range(count - 1):
        gap = gap.minimum((points - take(points, chosen[-1])[:, None]).square().sum(dim=-1))
        chosen.append(gap.argmax(dim=1))
    return torch.stack(chosen, dim=1)


def mlp(*widths, last=()):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.LeakyReLU(0.2))]
    return nn.Sequential(*layers[:-1], *last)


def dense(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))


def pairs(values):
    return torch.broadcast_tensors(values[:, :, None], values[:, None])


class Level(nn.Module):
    def __init__(self, slots, classes, d=512):
        super().__init__()
        self.edge, self.convolve = mlp(10, 10, 10, 1), dense(d, d)
        if slots:
            self.relate, self.fuse = mlp(2 * d, d, d, d, last=[nn.LeakyReLU(0.2)]), dense(2 * d, d)
        self.selectors = nn.ModuleList(mlp(d, d // 2, classes) for _ in range(slots))

    def forward(self, f, v):
        neighbours, (centre, other) = nearest(v, 4), pairs(v)
        weights = self.edge(
            torch.cat([centre, other, centre - other, (centre - other).norm(dim=-1, keepdim=True)], -1)
        )[..., 0]
        adjacency = weights * torch.zeros_like(weights).scatter(2, neighbours, 1.0)
        f = self.convolve((adjacency @ f).flatten(0, 1)).view(f.shape)
        pooled = f.max(dim=1).values
        if not self.selectors:
            return pooled, f, v, []
        messages = self.relate(torch.cat(pairs(f), dim=-1)).sum(dim=1)
        f = self.fuse(torch.cat([f, messages], dim=-1).flatten(0, 1)).view(f.shape)
        candidates, chosen, view_logits = take(neighbours, farthest(v, len(self.selectors))), [], []
        for slot, select in enumerate(self.selectors):
            view_logits.append(select(take(f, candidates[:, slot])))
            chosen.append(take(candidates[:, slot], view_logits[-1].softmax(-1).max(-1).values.argmax(1)))
        chosen = torch.stack(chosen, dim=1)
        return pooled, take(f, chosen), take(v, chosen), view_logits


class ViewGCN(nn.Module):
    def __init__(self, classes, cameras):
        super().__init__()
        self.backbone, self.classify = resnet(), nn.Linear(3 * 512, classes)
        self.levels = nn.ModuleList(Level(slots, classes) for slots in (len(cameras) // 2, len(cameras) // 4, 0))
        self.register_buffer("cameras", functional.normalize(cameras, dim=1))

    def forward(self, images, points, labels):
        f, v = self.backbone(images).unflatten(0, (len(labels), -1)), self.cameras.expand(len(labels), -1, -1)
        descriptor, view_logits = [], []
        for level in self.levels:
            pooled, f, v, more = level(f, v)
            descriptor.append(pooled)
            view_logits += more
        view_logits = torch.cat(view_logits, dim=1)
        view_loss = functional.cross_entropy(view_logits.flatten(0, 1), labels.repeat_interleave(view_logits.shape[1]))
        return functional.cross_entropy(self.classify(torch.cat(descriptor, dim=1)), labels) + view_loss


def convolution(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def edges(x):
    """(B, C, N, 1) -> (B, 2C, N, 20)"""
    x = x[..., 0].transpose(1, 2)
    others = take(x, nearest(x, 20))
    centres = x[:, :, None].expand_as(others)
    return torch.cat([centres, others - centres], dim=-1).permute(0, 3, 1, 2)


class PointEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.local, self.wide = nn.Sequential(convolution(6, 64), convolution(64, 128)), convolution(128, 1024)
        self.matrix = nn.Sequential(dense(1024, 512), dense(512, 256), nn.Linear(256, 9))
        self.layers = nn.ModuleList(convolution(*sizes) for sizes in ((6, 64), (128, 64), (128, 64), (128, 128)))
        self.pool = convolution(320, 1024)

    def forward(self, points):
        local = self.local(edges(points.transpose(1, 2)[..., None])).max(dim=3, keepdim=True).values
        matrix = self.matrix(self.wide(local).max(dim=2).values.flatten(1)).view(-1, 3, 3)
        features = [(points + points @ matrix).transpose(1, 2)[..., None]]
        for layer in self.layers:
            features.append(layer(edges(features[-1])).max(dim=3, keepdim=True).values)
        return self.pool(torch.cat(features[1:], dim=1)).max(dim=2).values.flatten(1)


class DGCNN(nn.Module):
    def __init__(self, classes, cameras):
        super().__init__()
        head = dense(1024, 512), nn.Dropout(0.5), dense(512, 256), nn.Dropout(0.5), nn.Linear(256, classes)
        self.layers = nn.Sequential(PointEncoder(), *head)

    def forward(self, images, points, labels):
        return functional.cross_entropy(self.layers(points), labels)


class PVRNet(nn.Module):
    def __init__(self, classes, cameras):
        super().__init__()
        self.backbone, self.encoder, self.project = resnet(), PointEncoder(), nn.Linear(512, 1024)
        self.relate, self.single = mlp(2048, 512, 1), mlp(2048, 512, 512)
        self.sets = nn.ModuleList(nn.Linear((1 + size) * 1024, 512) for size in (2, 3, 4))
        self.classify = nn.Sequential(dense(1024, 256), nn.Dropout(0.5), nn.Linear(256, classes))

    def forward(self, images, points, labels):
        p, v = self.encoder(points), self.project(self.backbone(images)).unflatten(0, (len(labels), -1))
        scores = self.relate(torch.cat([p[:, None].expand_as(v), v], dim=-1)).sigmoid()
        v = v * (1 + scores)
        single = self.single(torch.cat([p[:, None].expand_as(v), v], dim=-1)).relu().max(dim=1).values
        best = take(v, scores[..., 0].topk(4, dim=1).indices)
        sets = [fuse(torch.cat([p, best[:, :size].flatten(1)], 1)).relu() for size, fuse in enumerate(self.sets, 2)]
        return functional.cross_entropy(self.classify(torch.cat([single, sum(sets) / 3], dim=1)), labels)


MODELS = {"view-gcn": ViewGCN, "dgcnn": DGCNN, "pvrnet": PVRNet}
