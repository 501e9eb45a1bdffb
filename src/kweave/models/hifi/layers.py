"""Torch's layers for `(batch, h, w, channel)`, with fused kernels behind them."""

from torch import Tensor, nn

from kweave.kernels import layers


class Pointwise(nn.Linear):
    """A linear layer with the paper's initialisation."""

    def __init__(self, n_in: int, n_out: int, bias: bool = True) -> None:
        super().__init__(n_in, n_out, bias)
        nn.init.trunc_normal_(self.weight, std=0.02)
        if bias:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return layers.linear(x, self.weight, self.bias)


class Depthwise(nn.Conv2d):
    """A 3x3 filter for each channel."""

    def __init__(self, width: int, bias: bool = True) -> None:
        super().__init__(width, width, 3, padding=1, groups=width, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(-1, 1)).movedim(1, -1)


class NormGelu(nn.GroupNorm):
    """A group norm with one group, then GELU."""

    def __init__(self, width: int) -> None:
        super().__init__(1, width)

    def forward(self, x: Tensor) -> Tensor:
        return layers.norm_gelu(x, self.weight, self.bias, self.eps)
