"""One comparison with the float64 loop, which runs in Triton's interpreter and on a GPU alike."""

from dataclasses import dataclass

import torch

from kweave.kernels.scan_operator import scan_with_state
from tests.kernels.reference import loop_scan, relative_error, scan_inputs

INPUTS = "u", "delta", "A", "B", "C", "D", "z", "delta_bias"


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int, int]  # batch, length, channels, state
    dtype: torch.dtype = torch.float32
    gated: bool = True
    softplus: bool = True
    views: bool = False  # sequences are slices of wider arrays, and the output's gradient is broadcast
    bias: float | None = None  # the same step bias for every channel

    def __str__(self):
        changed = [f"{name}={x}" for name, x in vars(self).items() if x != getattr(Case, name, x)]
        return "-".join(["x".join(map(str, self.shape)), *changed])

    @property
    def tolerance(self):
        return max(1e-4, 2 * torch.finfo(self.dtype).eps)

    def arguments(self, device):
        """The scan's inputs by name, and the output's gradient."""
        inputs = dict(zip(INPUTS, (x.to(device) for x in scan_inputs(*self.shape)), strict=True))
        dy = scan_inputs(*self.shape, seed=1)[0].to(device, self.dtype)
        if self.bias is not None:
            inputs["delta_bias"].fill_(self.bias)
            inputs["D"].zero_()  # the skip would hide the error of a faint state
        if not self.softplus:
            inputs["delta"], inputs["delta_bias"] = inputs["delta"].abs() / 9, inputs["delta_bias"].abs() / 99
        for name in "u", "delta", "B", "C", "z":
            x = inputs[name].to(self.dtype)
            inputs[name] = torch.cat([x * torch.nan, x], 2)[..., x.shape[2] :] if self.views else x
        if not self.gated:
            del inputs["z"]
        return inputs, dy[:1].expand_as(dy) if self.views else dy

    def errors(self, device):
        """The relative error of the output, the last state and every gradient."""
        inputs, dy = self.arguments(device)
        results = outputs_and_gradients(scan_with_state, inputs, dy, self.softplus)
        exact = {name: x.double() for name, x in inputs.items()}
        truths = outputs_and_gradients(loop_scan, exact, dy.double(), self.softplus)
        return {name: relative_error(results[name], truth) for name, truth in truths.items()}

    def failures(self, errors):
        return {name: error for name, error in errors.items() if not error < self.tolerance}


def outputs_and_gradients(function, inputs, dy, softplus=True):
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    y, last = function(**leaves, delta_softplus=softplus)
    gradients = torch.autograd.grad(y, list(leaves.values()), dy)
    return {"y": y, "last": last} | {f"d{name}": x for name, x in zip(leaves, gradients, strict=True)}
