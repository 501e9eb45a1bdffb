"""From measured k-space to a `Problem`: the step that `recon`, `eval`, the self-check and training share."""

from dataclasses import replace

import torch
from torch import Tensor

from kweave.errors import KweaveError
from kweave.operators import Acs, Cartesian, NonCartesian, Sampling, espirit, lowres_maps
from kweave.operators.maps import aligned
from kweave.physics.coils import mix_coils, principal_components
from kweave.physics.fft import fftc, ifftc, largest_part, rss
from kweave.problem import Needs, Problem, Undo


def prepare(
    kspace: Tensor,
    sampling: Sampling,
    needs: Needs,
    maps: Tensor | None = None,
    calibration: Tensor | None = None,
    whitening: Tensor | None = None,
) -> Problem:
    """Mask, whiten, scale and compress k-space, find its ACS, and estimate its coil maps.

    Args:
        kspace: complex `(batch, coil, H, W)` or `(batch, coil, readout, sample)` as measured, at any scale.
            What lies off the mask is ignored.
        sampling: where it lies.
        needs: the reconstructor's.
        maps: `(coil, H, W)`, `(batch, coil, H, W)` or `(batch, set, coil, H, W)`, in place of estimated ones.
        calibration: k-space `(batch, coil, H, W)` of a separate reference scan, zero outside its lines.
        whitening: `(batch, coil, coil)`, from `kweave.physics.coils.whitening`.
    """
    if not (needs.any_trajectory or isinstance(sampling, Cartesian)):
        raise KweaveError("this model takes Cartesian scans only; use default, sense, cs or zero-filled")
    samples = torch.where(sampling.mask, kspace.to(torch.complex64), 0)
    scale = largest_part(samples)  # Dividing by it keeps every square and sum within float32's range.
    samples *= sampling.gain / scale
    mixing = whitening if needs.whiten else None
    unmixing = None if mixing is None else mixing.cpu().inverse().to(mixing)
    zero_filled = sampling.adjoint(samples)
    peak = rss(mix_coils(mixing, zero_filled.detach())).amax((1, 2))[:, None, None, None]
    scale, peak = scale * peak, torch.where(peak > 0, peak, 1)
    samples = mix_coils(mixing, samples.mul_(peak.reciprocal()))
    measured = (sampling, zero_filled.mul_(peak.reciprocal())) if needs.keep_samples else None
    del zero_filled

    reference = None
    if calibration is not None:
        lines = Cartesian(calibration.ne(0).any(1, keepdim=True))
        reference = lines.acs(
            mix_coils(mixing, calibration.to(samples) * largest_part(calibration).reciprocal())
        )
    if needs.coils and samples.shape[1] > needs.coils:
        compression = _virtual_coils(reference or sampling.acs(samples.detach()), needs.coils)
        samples = mix_coils(compression, samples)
        reference = reference and replace(reference, kspace=mix_coils(compression, reference.kspace))
        mixing = compression if mixing is None else compression @ mixing
        unmixing = compression.mH if unmixing is None else unmixing @ compression.mH
    if maps is not None:
        maps = _given_maps(maps.to(samples), (*kspace.shape[:2], *sampling.shape), mixing, needs.sets)

    transposed = sampling.transposed if needs.columns else None
    if transposed:
        samples, sampling = samples.mT.contiguous(), transposed
        maps = None if maps is None else maps.mT
        reference = reference and Acs(reference.kspace.mT, [region[::-1] for region in reference.regions])
    problem = Problem(
        samples, sampling, maps, reference, True, Undo(scale, unmixing, bool(transposed), measured)
    )
    return _calibrated(problem, needs)


def _virtual_coils(acs: Acs, count: int) -> Tensor:
    """`(batch, virtual coil, coil)`, from the ACS, or from all samples if there is none."""
    sources = acs.blocks() if acs.is_enough else acs.kspace
    return torch.stack([principal_components(source)[:, :count].mH for source in sources])


def _given_maps(maps: Tensor, shape: tuple[int, ...], mixing: Tensor | None, sets: int) -> Tensor:
    """`(batch, set, virtual coil, H, W)`, scaled so that the first set has a root-sum-of-squares of 1."""
    maps = maps if maps.ndim == 5 else maps.unsqueeze(-4)
    try:
        maps = maps.expand(shape[0], -1, *shape[1:])[:, :sets]
    except RuntimeError as error:
        raise KweaveError(
            f"maps of shape {tuple(maps.shape)} do not fit coil images of shape {shape}; "
            "pass (batch, coil, H, W) or (batch, set, coil, H, W)"
        ) from error
    maps = mix_coils(None if mixing is None else mixing[:, None], maps if maps[:, 1:].any() else maps[:, :1])
    norm = rss(maps[:, :1]).unsqueeze(2)
    return maps * torch.where(norm > torch.finfo(norm.dtype).tiny, norm, torch.inf).reciprocal()


def _calibrated(problem: Problem, needs: Needs) -> Problem:
    """Estimate the maps, unless they are given or trivial, and note whether the ACS was enough for that."""
    samples, is_given = problem.samples.detach(), problem.maps is not None
    has_coils = samples.shape[1] > 1
    if needs.maps and not (is_given or has_coils or needs.real_image):
        problem, is_given = (
            replace(problem, maps=samples.new_ones(len(samples), 1, 1, *problem.sampling.shape)),
            True,
        )
    if needs.maps is None or (is_given and not needs.real_image):
        return replace(problem, is_calibrated=not needs.acs or problem.acs.is_enough)

    own = problem.sampling.acs(samples)
    if isinstance(problem.sampling, NonCartesian) and has_coils and own.is_enough:
        own = problem.sampling.widened_acs(samples, own)
    acs = problem.reference or own
    maps = problem.maps
    if maps is None:
        maps = espirit(acs, needs.sets) if needs.maps == "espirit" else lowres_maps(acs)[:, None]
    can_unfold = has_coils and (is_given or acs.is_enough)
    problem = replace(problem, maps=maps, is_calibrated=own.holds_echo or can_unfold)
    has_own_phase = own.holds_echo and acs is own and not is_given
    return (
        _rephased(problem, own)
        if needs.real_image and problem.is_calibrated and not has_own_phase
        else problem
    )


def _rephased(problem: Problem, own: Acs) -> Problem:
    """Give maps from elsewhere the smooth phase of this scan's image."""
    if not own.holds_echo and isinstance(problem.sampling, Cartesian):
        problem = _with_centre(problem, problem.reference or own, problem.sampling)
        own = problem.sampling.acs(problem.samples)
    first, others = problem.operator.maps.tensor_split([1], 1)
    return replace(problem, maps=torch.cat([aligned(first, lowres_maps(own)[:, None]), others], 1))


@torch.no_grad()
def _with_centre(problem: Problem, acs: Acs, sampling: Cartesian) -> Problem:
    """Solve for the centre of k-space where it has gaps, as GRAPPA would, and count it as measured.

    Without it the strongest aliasing takes hundreds of steps to clear, and is unlike any in training.
    """
    sense, samples, mask = problem.operator, problem.samples, sampling.mask
    # A reference scan starts the solve, at the scale that fits. The worse it fits, the less it counts.
    prior = sense.combine(ifftc(acs.kspace)) * acs.holds_echo
    predicted = sense.forward(prior)
    overlap, energy = ((predicted.conj() * x).sum((1, 2, 3), keepdim=True) for x in (samples, predicted))
    solved = fftc(sense.expand(problem.refined(prior * overlap / energy.real.clamp_min(1e-30), steps=150)))
    rows, columns = (
        (torch.arange(size, device=mask.device) - size // 2).abs()
        <= (max(size // 20, 2) if sampling.line_axes[0] in (axis, None) else size)
        for axis, size in enumerate(mask.shape[2:])
    )
    filled = mask | (rows[:, None] & columns)
    return replace(problem, sampling=Cartesian(filled), samples=torch.where(mask, samples, solved * filled))
