"""Draws without replacement, and their exact probability."""

import torch
from torch import Tensor

TAKEN = -1e9
"""The logit of what cannot be drawn. Minus infinity would make the gradients NaN."""


def gumbel(shape: tuple[int, ...], device: torch.device | None = None) -> Tensor:
    """Standard Gumbel noise. The top k of logits plus this are k successive draws from their softmax."""
    return -torch.empty(shape, device=device).exponential_().clamp_min(1e-30).log()


def draw(logits: Tensor, k: int, explore: bool) -> Tensor:
    """Indices `(batch, k)` in the order drawn: at random if `explore`, else the best."""
    scores = logits.detach() + gumbel(logits.shape, logits.device) if explore else logits.detach()
    return scores.topk(k).indices


def log_probabilities(logits: Tensor, picks: Tensor, exact: bool = True) -> Tensor:
    """The log-probability `(batch, k)` of each pick given those before it (Plackett-Luce).

    Without `exact`, earlier picks stay in the denominator, which biases the gradient.
    """
    picked = logits.gather(1, picks)
    if not exact:
        return picked - logits.logsumexp(1, keepdim=True)
    rest = logits.scatter(1, picks, TAKEN).logsumexp(1, keepdim=True)
    return picked - torch.logaddexp(picked.flip(1).logcumsumexp(1).flip(1), rest)
