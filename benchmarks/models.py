"""Three classifiers in plain PyTorch, for the GPU suite. Each takes a batch of `x` as it is stored."""

import torch
from torch import nn

from benchmarks.workloads import CLASSES


class Pixels(nn.Module):
    """From uint8 with channels last to floats with channels first."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 3, 1, 2) / 255


def convolution(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after))


def head(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.body = nn.Sequential(convolution(before, after, 3, stride), nn.ReLU(), convolution(after, after))
        self.shortcut = nn.Identity() if before == after else convolution(before, after, 1, stride)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.body(features) + self.shortcut(features)).relu()


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, CLASSES))


def small_cnn() -> nn.Module:
    stages = [nn.Sequential(convolution(*pair), nn.ReLU(), nn.MaxPool2d(2)) for pair in ((3, 32), (32, 64), (64, 128))]
    return nn.Sequential(Pixels(), *stages, head(128))


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(Pixels(), *stem, *map(ResidualBlock, widths, widths[1:]), head(512))
