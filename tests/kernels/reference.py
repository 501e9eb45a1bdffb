"""The scan as a float64 loop, which every backend must match."""

import torch
from torch.nn.functional import silu, softplus


def loop_scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    """`(y, last state)`, channels last. B and C are `(batch, L, N)`, or per channel `(batch, L, E, N)`."""
    u, delta, A, B, C = (x.double() for x in (u, delta, A, B, C))
    B, C = (x[:, :, None] if x.ndim == 3 else x for x in (B, C))
    step = delta if delta_bias is None else delta + delta_bias
    step = softplus(step) if delta_softplus else step
    decays, drives = torch.exp(step[..., None] * A), (step * u)[..., None] * B
    states = [torch.zeros_like(decays[:, 0])]
    for decay, drive in zip(decays.unbind(1), drives.unbind(1), strict=True):
        states.append(torch.addcmul(drive, decay, states[-1]))
    y = (torch.stack(states[1:], 1) * C).sum(-1)
    y = y if D is None else y + D * u
    return y if z is None else y * silu(z.double()), states[-1]


def scan_inputs(batch, length, channels, state, seed=0):
    """Float32 `u, delta, A, B, C, D, z, delta_bias`, with steps and decays that span a trained network's."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    u, delta, z = (normal(batch, length, channels) for _ in range(3))
    B, C = (normal(batch, length, state) for _ in range(2))
    A = -torch.arange(1, state + 1) * torch.exp(0.3 * normal(channels, state))
    return [u, delta, A, B, C, normal(channels), z, 2 * normal(channels) - 3]


def relative_error(value, truth):
    return float((value.detach() - truth.detach()).abs().max() / truth.detach().abs().max().clamp_min(1e-30))


def assert_same_with_gradients(function, reference, inputs, tolerance=1e-5):
    """Compare the results, and the gradients of every input that is not None."""
    inputs = [None if x is None else x.detach().requires_grad_() for x in inputs]
    result, truth = function(*inputs), reference(*inputs)
    weights = torch.randn(truth.shape, generator=torch.Generator().manual_seed(1))
    given = [x for x in inputs if x is not None]
    ours, theirs = ([y, *torch.autograd.grad((y * weights).sum(), given)] for y in (result, truth))
    errors = [relative_error(*pair) for pair in zip(ours, theirs, strict=True)]
    assert result.shape == truth.shape
    assert all(error < tolerance for error in errors), errors
