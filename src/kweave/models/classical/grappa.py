"""GRAPPA: each missing sample is a weighted sum of its measured neighbours in all coils."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from kweave.errors import KweaveError
from kweave.models.base import Reconstructor
from kweave.models.classical.config import Regularisation
from kweave.physics.fft import ifftc
from kweave.problem import Needs, Problem

_READOUT_REACH = 2  # samples on each side of a target, along a fully sampled axis
_WIDEST_GAP = 12
_MOST_KERNELS = 1000
_MOST_FITS = 6  # calibration equations for each unknown; more only add time
_BLOCK = 2**20  # gathered samples at a time
_WEIGHT = 1e-4  # lambda, as a share of the mean eigenvalue


class Grappa(Reconstructor):
    """Fits a kernel on the ACS for each arrangement of measured neighbours, along one axis or two.

    Each equation's squared error is divided by the size of its sources. Otherwise the few bright samples at
    the centre would decide a kernel that is only ever applied to faint, noisy ones.

    References:
        Griswold et al. 2002, "Generalized autocalibrating partially parallel acquisitions (GRAPPA)".
    """

    needs = Needs(maps=None, acs=True, whiten=True, coils=32, columns=True, keep_samples=True)

    def __init__(self, config: Regularisation) -> None:
        super().__init__()
        self.config = config

    @torch.no_grad()
    def solve(self, problem: Problem) -> Tensor:
        acs, masks = problem.acs, problem.sampling.mask.expand(len(problem.samples), -1, -1, -1)
        slices = zip(problem.samples, masks[:, 0], acs.kspace, acs.regions, strict=True)
        filled = [
            _filled(kspace, mask, Fits(reference[:, *region], self.config.weight))
            for kspace, mask, reference, region in slices
        ]
        return ifftc(torch.stack(filled))


@dataclass(frozen=True)
class Kernel:
    """The missing samples that have one arrangement of neighbours."""

    sources: Tensor
    """`(tap, 2)`: the rows and columns of the neighbours, counted from a target."""
    targets: Tensor
    """`(target, 2)`."""


def _filled(kspace: Tensor, mask: Tensor, fits: "Fits") -> Tensor:
    """Fill the gaps of `(coil, H, W)`."""
    kernels, margin = _kernels(mask.cpu(), len(kspace)), _WIDEST_GAP + 1
    padded = F.pad(kspace.permute(1, 2, 0), (0, 0, *[margin] * 4))  # (row, column, coil)
    points, strides = padded.flatten(0, 1), torch.tensor([padded.shape[1], 1])
    result = points.clone()
    for kernel in kernels:
        matrix, taps = fits.matrix(kernel.sources), (kernel.sources @ strides).to(kspace.device)
        for targets in (
            ((kernel.targets + margin) @ strides).to(kspace.device).split(_BLOCK // len(matrix) + 1)
        ):
            result[targets] = (
                points.index_select(0, (targets[:, None] + taps).flatten()).view(len(targets), -1) @ matrix
            )
    return result.view_as(padded)[margin:-margin, margin:-margin].permute(2, 0, 1)


def _kernels(mask: Tensor, n_coils: int) -> list[Kernel]:
    """Sort the missing samples of `(H, W)` by which of their neighbours were measured."""
    gaps = [_widest_gap(mask.T), _widest_gap(mask)]
    if max(gaps) > _WIDEST_GAP:
        raise _irregular()
    if max(gaps) > n_coils:
        raise KweaveError(
            f"GRAPPA cannot fill gaps of {max(gaps)} lines from {n_coils} coil(s); use default or cs"
        )
    is_missing, spread = ~mask, mask
    for axis in (0, 1):
        if (
            gaps[axis] == 1
        ):  # A readout's ends, and what a partial echo left out, need no kernels of their own.
            is_missing = is_missing & mask.any(1 - axis, keepdim=True)
            spread = spread.any(axis, keepdim=True).expand_as(mask)
    both = min(gaps) > 1
    reach = [_READOUT_REACH if gap == 1 else gap + 1 if both else gap - 1 for gap in gaps]
    for axis in (0, 1):
        size = mask.shape[axis]
        spread = spread.index_select(axis, torch.arange(-reach[axis], size + reach[axis]).clamp(0, size - 1))
        if gaps[axis] > 1:
            (
                spread.narrow(axis, 0, reach[axis]).zero_(),
                spread.narrow(axis, -reach[axis], reach[axis]).zero_(),
            )
    targets = is_missing.nonzero()
    windows = spread.unfold(0, 2 * reach[0] + 1, 1).unfold(1, 2 * reach[1] + 1, 1)
    keys = torch.zeros(mask.shape, dtype=torch.int64)
    for tap in (tap for row in windows.unbind(2) for tap in row.unbind(2)):
        keys.mul_(6364136223846793005).add_(tap)  # a hash of each point's window
    _, which, counts = keys[is_missing].unique(return_inverse=True, return_counts=True)
    if len(counts) > _MOST_KERNELS:
        raise _irregular()
    kernels = []
    for members in targets[which.argsort()].split(counts.tolist()):
        sources = windows[*members[0]].nonzero() - torch.tensor(reach)
        if not both:
            sources = _nearest_lines(sources[:, gaps.index(max(gaps))], sources)
        if len(sources):
            kernels.append(Kernel(sources, members))
    return kernels


def _widest_gap(mask: Tensor) -> int:
    """The largest step from one sample to the next, within any row."""
    rows, columns = mask.nonzero().T
    steps = columns.diff()[rows.diff() == 0]
    return int(steps.max()) if len(steps) else 1


def _nearest_lines(lines: Tensor, sources: Tensor) -> Tensor:
    """Those on the nearest line to each side. Beside the ACS, further ones would only widen the kernel."""
    nearest = [side[side.abs().argmin()] for side in (lines[lines < 0], lines[lines > 0]) if len(side)]
    return sources[torch.isin(lines, torch.tensor(nearest))]


def _irregular() -> KweaveError:
    return KweaveError(
        f"GRAPPA needs a regular pattern, with gaps of at most {_WIDEST_GAP} lines; use default, sense or cs"
    )


class Fits:
    """Least-squares fits on one ACS `(coil, h, w)`. Targets between the same sources share one."""

    def __init__(self, acs: Tensor, weight: float | None) -> None:
        self.shape, self.points = torch.tensor(acs.shape[1:]), acs.flatten(1).T.contiguous()
        self.weight = weight
        self.solved: dict[tuple[int, ...], tuple[Tensor, ...]] = {}

    def matrix(self, sources: Tensor) -> Tensor:
        """`(tap * coil, coil)`: from the sources to their target."""
        corner = sources.amin(0).clamp_max(0)
        extent = sources.amax(0).clamp_min(0) - corner + 1
        key = (*extent.tolist(), *(sources - corner).flatten().tolist())
        if key not in self.solved:
            self.solved[key] = self._factorised(sources - corner, extent)
        corners, weighted, *factors = self.solved[key]
        return torch.linalg.lu_solve(*factors, weighted @ self.points[corners - self._flat(corner)])

    def _factorised(self, sources: Tensor, extent: Tensor) -> tuple[Tensor, ...]:
        places = self.shape - extent + 1
        if places.min() < 1:
            raise KweaveError(
                "the ACS is {}x{} samples, and GRAPPA's kernel here {}x{}; acquire more ACS lines, "
                "or use default, sense or cs".format(*self.shape.tolist(), *extent.tolist())
            )
        corners = self._flat(torch.cartesian_prod(*map(torch.arange, places.tolist())))
        most = max(_MOST_FITS * len(sources) * self.points.shape[1], 1000)
        if len(corners) > most:
            corners = corners[torch.linspace(0, len(corners) - 1, most).long()]
        patches = self.points[corners[:, None] + self._flat(sources)].flatten(1)
        power = torch.view_as_real(patches).square().sum((1, 2))
        weighted = (patches * (power + 1e-20).rsqrt()[:, None]).mH
        gram = weighted @ patches
        mean = gram.diagonal().real.mean()
        if self.weight is None:
            # With few equations to spare, a kernel fits the noise, for which the faintest patch is a bound.
            noise = power.min() / patches.shape[1] * (power + 1e-20).rsqrt().sum()
            ridge = _WEIGHT * mean + noise * min(patches.shape[1] / len(patches), 1) ** 2
        else:
            ridge = max(self.weight, 1e-6) * mean
        gram.diagonal().add_(ridge + 1e-20)
        return corners, weighted, *torch.linalg.lu_factor(gram)  # Rounding may leave it just indefinite.

    def _flat(self, places: Tensor) -> Tensor:
        return (places[..., 0] * self.shape[1] + places[..., 1]).to(self.points.device)
