"""The sizes and switches of HiFi-Mamba. The defaults are the paper's V2."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

from kweave.errors import KweaveError


@dataclass(frozen=True)
class UnitConfig:
    """One HiFi-Mamba unit."""

    width: int = 96
    """C. Each frequency stream has C / 2 channels, and the scan has C."""
    state: int = 16
    crm_expansion: int = 5
    crm_wiring: Literal["serial", "parallel"] = "serial"
    """Whether the high stream's second CRM follows the guide's, or sits beside it."""
    splitter: Literal["sflap", "haar"] = "sflap"
    lsgp: bool = True
    lsgp_residual: bool = True
    """Eq. 7 adds the input to the gated input; the authors' code does not."""
    experts: int = 4
    """Routed experts. With 0 there is no mixture of experts at all."""
    shared_experts: int = 1
    gate: Literal["prob", "hard"] = "prob"
    """`prob` scales the chosen expert by its probability, which is what lets the router learn."""
    balance: Literal["switch", "mean"] = "switch"
    balance_weight: float = 5e-4
    dfsa: Literal["pooled", "pixel"] = "pooled"
    dropout: float = 0.1

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if get_origin(field.type) is Literal and value not in get_args(field.type):
                raise KweaveError(f"{field.name} cannot be {value!r}; choose from {get_args(field.type)}")
            least = 0 if field.name.endswith("experts") else 1
            if field.type is int and value < least:
                raise KweaveError(f"{field.name} cannot be {value}; give {least} or more")
        if self.width % 2:
            raise KweaveError(f"a width of {self.width} does not split into two streams; give an even one")


@dataclass(frozen=True)
class HiFiConfig(UnitConfig):
    """The whole network."""

    patch_size: int = 2
    groups: int = 8
    units_per_group: int = 2
    drop_path: float = 0.3
    """The last unit's rate. It rises linearly from 0 at the first."""
    consistency: Literal["single", "stack", "sense"] = "single"
    """`single`: one coil. `stack`: `n_coils` coil images as channels. `sense`: any coils, by Eq. 2."""
    n_coils: int = 4
    """Used by `stack` alone."""


V1: dict[str, Any] = {
    "width": 128,
    "groups": 6,
    "crm_expansion": 6,
    "crm_wiring": "parallel",
    "splitter": "haar",
    "lsgp": False,
    "experts": 0,
    "dfsa": "pixel",
    "dropout": 0.0,
    "drop_path": 0.0,
}
