"""The HiFi-Mamba unit."""

import torch
from torch import Tensor, nn

from kweave.models.hifi.blocks import CRM, DFSA, LSGP, drop_path, haar_low, sflap_low
from kweave.models.hifi.config import UnitConfig
from kweave.models.hifi.guided import GuidedMamba
from kweave.models.hifi.moe import MixtureOfExperts


class Unit(nn.Module):
    """Splits `(batch, h, w, C)` into bands, scans the low one under the high one's guidance, and fuses."""

    def __init__(self, config: UnitConfig, drop_rate: float = 0.0) -> None:
        super().__init__()
        width, stream = config.width, config.width // 2
        self.config, self.drop_rate = config, drop_rate
        self.context = (
            nn.Sequential(nn.LayerNorm(width), LSGP(width, config.lsgp_residual))
            if config.lsgp
            else nn.Identity()
        )
        self.split_crm, self.guide_crm, self.high_crm = (CRM(stream, config.crm_expansion) for _ in range(3))
        self.low_band = sflap_low if config.splitter == "sflap" else haar_low
        self.low_norm, self.guide_norm = nn.LayerNorm(stream), nn.LayerNorm(stream)
        self.mamba = GuidedMamba(stream, config.state, config.dropout)
        self.moe = MixtureOfExperts(config) if config.experts else None
        self.dfsa = DFSA(width, pooled=config.dfsa == "pooled")

    def forward(self, tokens: Tensor) -> Tensor:
        context = self.context(tokens)
        anchor, to_split = context.chunk(2, -1)
        to_split = self.split_crm(to_split)
        low = self.low_band(to_split)
        detail = anchor + (to_split - low)
        guide = self.guide_crm(detail)
        high = self.high_crm(guide if self.config.crm_wiring == "serial" else detail)
        low = self.mamba(self.low_norm(low), self.guide_norm(guide))
        fused = self.moe(torch.cat([context, high, low], -1)) if self.moe else torch.cat([high, low], -1)
        return tokens + drop_path(self.dfsa(fused), self.drop_rate if self.training else 0)
