"""Accelerated MRI: reconstruct undersampled scans, and learn which samples to take."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kweave.acquisition import Image as Image
    from kweave.acquisition import Scan as Scan
    from kweave.checkpoint import load_model as load_model
    from kweave.errors import KweaveError as KweaveError
    from kweave.evaluation.reconstruction import evaluate as evaluate
    from kweave.io import read as read
    from kweave.io import write as write
    from kweave.kernels import selective_scan as selective_scan
    from kweave.models.base import Reconstructor as Reconstructor
    from kweave.models.registry import build_model as build_model
    from kweave.physics.masks import make_mask as make_mask
    from kweave.problem import Needs as Needs
    from kweave.problem import Problem as Problem
    from kweave.recon.pipeline import reconstruct as reconstruct

__version__ = "0.1.0"

# Imported on first use, so that `kweave --help` and `kweave info` start without torch.
_HOMES = {
    "Image": "acquisition",
    "KweaveError": "errors",
    "Needs": "problem",
    "Problem": "problem",
    "Reconstructor": "models.base",
    "Scan": "acquisition",
    "build_model": "models.registry",
    "evaluate": "evaluation.reconstruction",
    "load_model": "checkpoint",
    "make_mask": "physics.masks",
    "read": "io",
    "reconstruct": "recon.pipeline",
    "selective_scan": "kernels",
    "write": "io",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("checkpoint", "io", "operators"):
        return import_module(f"kweave.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'kweave' has no attribute {name!r}")
    return getattr(import_module(f"kweave.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
