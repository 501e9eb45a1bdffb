"""The selective scan and other fused operators, each with a plain torch version for any device."""

from kweave.kernels.mamba_ssm_layout import selective_scan
from kweave.kernels.scan_operator import scan

__all__ = ["scan", "selective_scan"]
