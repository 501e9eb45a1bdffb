"""HieraSample's classifier: an SE-ResNet, Mamba blocks and a channel-attention head."""

from typing import Any

import torch
from torch import Tensor, nn

from kweave.models.mamba import MambaBlock
from kweave.models.registry import construct
from kweave.sampling.config import CLASSIFIERS, ClassifierConfig, Preset
from kweave.sampling.view import View


class Classifier(nn.Module):
    """Two-class logits from the image that its `view` makes of k-space."""

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__()
        self.config = config
        self.view = View(config.window, config.prior)
        pool = [nn.MaxPool2d(3, 2, 1)] if config.stem_pool else []
        self.stem = nn.Sequential(*_normed_conv(2, config.stem, 7, 2), nn.ReLU(True), *pool)
        self.stages, channels = nn.ModuleList(), config.stem
        for stage, (width, depth) in enumerate(zip(config.widths, config.depths, strict=True)):
            first = _Residual(channels, width, 2 if stage else 1, config)
            others = (_Residual(width, width, 1, config) for _ in range(depth - 1))
            self.stages.append(nn.Sequential(first, *others))
            channels = width
        self.mamba = nn.Sequential(
            *(MambaBlock(channels, 16, config.expansion) for _ in range(config.mamba_blocks))
        )
        if config.mamba_blocks:
            channels *= 3
            self.attention = _gate(channels, 4)
        self.head = nn.Sequential(
            nn.Linear(channels, config.hidden),
            nn.ReLU(True),
            nn.Dropout(config.dropout),
            nn.Linear(config.hidden, 2),
        )

    def forward(self, image: Tensor) -> Tensor:
        """Logits `(batch, 2)` of `(batch, 2, H, W)`."""
        return self.logits(self.maps(image)[-1])

    def maps(self, image: Tensor) -> list[Tensor]:
        """The feature maps of the last two stages."""
        maps = [self.stem(image.contiguous(memory_format=torch.channels_last))]
        for stage in self.stages:
            maps = [maps[-1], stage(maps[-1])]
        return maps

    def logits(self, last_map: Tensor) -> Tensor:
        tokens = last_map.flatten(2).mT
        pooled = tokens.mean(1)
        if self.config.mamba_blocks:
            pooled = torch.cat([self.mamba(tokens).mean(1), pooled, tokens.amax(1)], 1)
            pooled = pooled * self.attention(pooled)
        return self.head(pooled)


def build_classifier(preset: Preset = "paper", **options: Any) -> Classifier:
    """An untrained classifier, with `options` laid over a preset."""
    return construct(Classifier, {**CLASSIFIERS[preset], **options}, "the classifier")


class _Residual(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, config: ClassifierConfig) -> None:
        super().__init__()
        if config.bottleneck:
            convs = [
                (channels, width // 4, 1, 1),
                (width // 4, width // 4, 3, stride),
                (width // 4, width, 1, 1),
            ]
        else:
            convs = [(channels, width, 3, stride), (width, width, 3, 1)]
        layers = [layer for conv in convs for layer in (*_normed_conv(*conv), nn.ReLU(True))]
        self.branch = nn.Sequential(*layers[:-1])
        self.excite = _gate(width, config.squeeze) if config.squeeze else None
        reshapes = stride > 1 or channels != width
        self.skip = nn.Sequential(*(_normed_conv(channels, width, 1, 1) if reshapes else ()))
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        branch = self.branch(x)
        if self.excite is not None:
            branch = branch * self.excite(branch.mean((2, 3)))[..., None, None]
        # Sliced here: oneDNN's strided 1x1 convolution corrupts memory when it has few channels.
        return (branch + self.skip(x[..., :: self.stride, :: self.stride])).relu_()


def _normed_conv(channels: int, width: int, kernel: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(width)


def _gate(width: int, reduction: int) -> nn.Module:
    narrow = max(width // reduction, 1)
    return nn.Sequential(nn.Linear(width, narrow), nn.ReLU(True), nn.Linear(narrow, width), nn.Sigmoid())
