"""The scan behind the arguments of `mamba_ssm`, so that other Mamba projects can swap it in."""

import math

import torch
from torch import Tensor
from torch.nn.functional import silu

from kweave.errors import KweaveError
from kweave.kernels.scan_operator import scan_with_state


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """A replacement for `mamba_ssm`'s `selective_scan_fn` that runs on any device.

    Args:
        u, delta, z: `(batch, E, L)`.
        A: real `(E, N)`.
        B, C: `(batch, N, L)`, grouped `(batch, G, N, L)` with G dividing E, or constant `(E, N)`.
        D, delta_bias: `(E,)`.

    Returns:
        `(batch, E, L)`; with `return_last_state`, also the state `(batch, E, N)`, which carries no gradient.

    References:
        Gu and Dao 2023, "Mamba: linear-time sequence modeling with selective state spaces".
    """
    _check(u, delta, A, B, C, D, z, delta_bias)
    n_groups = math.lcm(*(x.shape[1] for x in (B, C) if x.ndim == 4))

    def by_channel(x: Tensor | None, axis: int) -> list:
        return [None] * n_groups if x is None else list(x.movedim(axis, -1).chunk(n_groups, -1))

    def by_group(x: Tensor) -> list[Tensor]:
        if x.ndim == 2:
            return list(x.chunk(n_groups))
        groups = x.mT.unbind(1) if x.ndim == 4 else (x.mT,)
        return [group for group in groups for _ in range(n_groups // len(groups))]

    run = _scan_with_constants if 2 in (B.ndim, C.ndim) else scan_with_state
    groups = zip(
        *(by_channel(u, 1), by_channel(delta, 1), A.chunk(n_groups), by_group(B), by_group(C)),
        *(by_channel(D, 0), by_channel(z, 1), by_channel(delta_bias, 0)),
        strict=True,
    )
    outputs, states = zip(*(run(*group, delta_softplus) for group in groups), strict=True)  # type: ignore[call-arg]
    y = torch.cat([output.mT for output in outputs], 1).contiguous()
    return (y, torch.cat(states, 1)) if return_last_state else y


def _scan_with_constants(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> tuple[Tensor, Tensor]:
    """A constant B or C `(E, N)` only scales each state, so scan the states one by one and scale after."""
    wide = u.to(torch.promote_types(u.dtype, torch.float32))
    ones = wide.new_ones(*u.shape[:2], A.shape[1])
    (B, B_scale), (C, C_scale) = ((ones, x) if x.ndim == 2 else (x, torch.ones_like(A)) for x in (B, C))
    y, states = torch.zeros_like(wide) if D is None else D * wide, []
    for n in range(A.shape[1]):
        A_n, B_n, C_n = (x[..., n : n + 1] for x in (A, B, C))
        y_n, state = scan_with_state(wide, delta, A_n, B_n, C_n, None, None, delta_bias, delta_softplus)
        y = y + y_n * (B_scale[:, n] * C_scale[:, n])
        states.append(state)
    return (y if z is None else y * silu(z)).to(u.dtype), torch.cat(states, -1) * B_scale.detach()


def _check(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, *optional: Tensor | None) -> None:
    if u.ndim != 3 or A.ndim != 2 or any(x.is_complex() for x in (u, A, B, C)):
        raise KweaveError(
            f"cannot scan u of {u.dtype} {tuple(u.shape)} with A of {A.dtype} {tuple(A.shape)}; "
            "pass u as (batch, E, L) and A as (E, N), and only real tensors"
        )
    (batch, channels, length), state = u.shape, A.shape[1]
    allowed: dict[str, list[tuple[int, ...]]] = {"delta": [tuple(u.shape)], "A": [(channels, state)]}
    for name, x in (("B", B), ("C", C)):
        n_groups = math.gcd(x.shape[1], channels) if x.ndim == 4 else 1
        allowed[name] = [(batch, state, length), (batch, n_groups, state, length), (channels, state)]
    allowed |= {"D": [(channels,)], "z": [tuple(u.shape)], "delta_bias": [(channels,)]}
    for (name, shapes), given in zip(allowed.items(), (delta, A, B, C, *optional), strict=True):
        if given is not None and tuple(given.shape) not in shapes:
            raise KweaveError(
                f"the scan's {name} is {tuple(given.shape)}; "
                f"for u of {tuple(u.shape)}, pass {' or '.join(map(str, shapes))}"
            )
