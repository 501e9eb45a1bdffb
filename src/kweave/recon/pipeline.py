"""`kweave.reconstruct`: a whole scan, slice by slice."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from kweave import __version__, io, metrics
from kweave.acquisition import Geometry, Image, Scan, Slice
from kweave.errors import KweaveError, concerning
from kweave.physics.coverage import coverage
from kweave.physics.fft import ifftc, rss
from kweave.physics.masks import Mask, acceleration
from kweave.progress import track
from kweave.recon.choices import choose_device, choose_mask, choose_model, choose_slices
from kweave.recon.finish import on_image_grid, reference_coil, with_phase
from kweave.recon.selfcheck import LIMIT
from kweave.recon.slices import reconstruct_slice, slice_maps

PathLike = str | os.PathLike[str]


def reconstruct(
    scan_or_kspace: Scan | ArrayLike | PathLike,
    mask: str | PathLike | ArrayLike | None = None,
    model: str | PathLike | nn.Module = "default",
    *,
    maps: PathLike | ArrayLike | None = None,
    slices: str | slice | Sequence[int] | int | None = None,
    keep_phase: bool = False,
    self_check: bool = True,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Image:
    """Reconstruct a scan into `(..., slice, H, W)` root-sum-of-squares images, in the scan's units.

    Args:
        scan_or_kspace: a `Scan`, a path, or centred k-space `([[slice,] coil,] H, W)`.
        mask: a spec such as `"equispaced:4"`, a file, or a boolean `(W,)` or `(H, W)`. It undersamples a
            fully sampled scan, which is then scored against itself. An undersampled scan needs none.
        model: `default`, `zero-filled`, `sense`, `cs`, a checkpoint's path, or a module.
        maps: coil maps to use, as a file or an array `(slice, coil, H, W)`.
        slices: which to reconstruct, such as `"0,4:8"`. All by default.
        keep_phase: give complex images.
        self_check: test a learned model on each slice, and use a safer method where it fails.
        device: by default a CUDA GPU if there is one, else the CPU.
        progress: show a bar on the terminal.

    Returns:
        The image. Its `provenance` holds the true acceleration, the scores and the self-check.
    """
    scan = _as_scan(scan_or_kspace)
    with concerning(scan.path):
        if scan.readouts:
            raise KweaveError("this scan is not Cartesian; use another tool")
        device = choose_device(device)
        network, model_name = choose_model(model, device)
        pattern, mask_name = choose_mask(mask, scan)
        chosen, indices = choose_slices(slices, scan)
        given_maps = None if maps is None else _as_maps(maps, scan)
        reference = reference_coil(scan) if keep_phase else None

        data = np.empty((len(indices), *scan.image_size), np.complex64 if keep_phase else np.float32)
        baselines = np.empty((2, *data.shape) if pattern is not None else 0, np.float32)
        rates, checks, fallbacks = [], [], []
        for position, index in enumerate(track(indices, "Reconstructing", show=progress)):
            plane = scan[index]
            if pattern is not None:
                baselines[:, position] = _truth_and_zero_filled(plane, pattern, scan)
            own_maps = None if given_maps is None else given_maps(index)
            result = reconstruct_slice(
                network,
                plane,
                pattern,
                noise=scan.noise,
                maps=own_maps,
                self_check=self_check,
                device=device,
            )
            coil_images = on_image_grid(result.coil_images, scan)
            if reference is None:
                data[position] = rss(coil_images).numpy()
            else:
                weights = None if own_maps is None else on_image_grid(torch.tensor(own_maps[0]), scan)
                data[position] = with_phase(coil_images, reference, weights)
            if plane.mask.any():
                rates.append(coverage(plane.mask).acceleration if pattern is None else _rate(pattern, plane))
            checks.append(result.score)
            fallbacks.append(result.fallback)

    provenance: dict[str, Any] = {
        "kweave": __version__,
        "model": model_name,
        "mask": mask_name,
        "acceleration": round(len(rates) / sum(1 / rate for rate in rates), 3) if rates else 1.0,
        "simulated": scan.simulated,
        "reading": dict(scan.reading),
        "notes": list(scan.notes),
    }
    if slices is not None:
        provenance["slices"] = chosen
    if pattern is not None and baselines[0].any():
        provenance["scores"] = _scores(baselines[0], np.abs(data) if keep_phase else data)
        provenance["zero_filled_scores"] = _scores(*baselines)
    if any(score is not None for score in checks):
        scores = [None if score is None else _json_number(round(score, 3)) for score in checks]
        provenance["self_check"] = {"limit": LIMIT, "scores": scores, "fallbacks": fallbacks}
    return Image(
        data.reshape(*list(scan.axes.values())[:-1], len(chosen), *scan.image_size),
        axes=tuple(scan.axes),
        geometry=_sliced_geometry(scan.geometry, chosen),
        header=scan.header,
        provenance=provenance,
        source=scan.path,
        companions=io.Inputs([mask, maps], [model]).files,
    )


def coil_maps(
    scan: Scan, mask: str | PathLike | ArrayLike | None = None, slices: str | None = None
) -> NDArray[np.complex64]:
    """The ESPIRiT maps of a scan, `(slice, coil, H, W)`, with further leading axes folded into the first."""
    with concerning(scan.path):
        pattern, indices = choose_mask(mask, scan)[0], choose_slices(slices, scan)[1]
        maps = np.empty((len(indices), scan.n_coils, *scan.matrix), np.complex64)
        for position, index in enumerate(indices):
            maps[position] = slice_maps(scan[index], pattern)
    return maps


def _as_scan(source: Scan | ArrayLike | PathLike) -> Scan:
    if isinstance(source, Scan):
        return source
    if isinstance(source, str | os.PathLike):
        return io.read(source)
    return io.from_array(source.numpy(force=True) if isinstance(source, torch.Tensor) else source)


def _as_maps(maps: PathLike | ArrayLike, scan: Scan) -> Callable[[int], NDArray[np.complex64]]:
    """Gives `(set, coil, H, W)` for each index of the scan."""
    if isinstance(maps, str | os.PathLike):
        return io.read_maps(Path(maps), scan).sets
    array, expected = np.asarray(maps, np.complex64), (len(scan), scan.n_coils, *scan.matrix)
    if array.shape not in (expected, expected[len(scan) == 1 :]):
        raise KweaveError(f"coil maps of shape {array.shape} do not fit the scan; give {expected}")
    return lambda index: array.reshape(expected)[index, None]


def _truth_and_zero_filled(plane: Slice, pattern: Mask, scan: Scan) -> list[NDArray[np.float32]]:
    if not (sampling := coverage(plane.mask)).fully_sampled:
        raise KweaveError(
            f"the scan is already undersampled ({sampling.acceleration:.2f}x), so it cannot take a mask; "
            "leave the mask out"
        )
    if plane.mask.any() and not (pattern & plane.mask).any():
        raise KweaveError("the mask keeps none of the scan's samples; choose another")
    versions = (torch.from_numpy(plane.kspace * kept) for kept in (plane.mask, pattern))
    return [rss(on_image_grid(ifftc(kspace), scan)).numpy() for kspace in versions]


def _rate(pattern: Mask, plane: Slice) -> float:
    """Samples that the scan measured for each that the mask keeps. Zero padding does not count."""
    return acceleration(pattern[plane.mask])


def _scores(truth: NDArray, image: NDArray) -> dict[str, float | None]:
    fits = min(truth.shape[-2:]) >= metrics.SSIM_WINDOW
    return {
        "psnr": _json_number(metrics.psnr(truth, image)),
        "ssim": metrics.ssim(truth, image) if fits else None,
        "nmse": metrics.nmse(truth, image),
    }


def _json_number(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _sliced_geometry(geometry: Geometry | None, chosen: list[int]) -> Geometry | None:
    """The geometry of some slices. Unevenly spaced ones have no affine, and keep only their voxel size."""
    if geometry is None:
        return None
    steps = set(np.diff(chosen).tolist())
    if len(steps) > 1:
        return Geometry(np.diag([*geometry.spacing[::-1], 1]), oriented=False)
    selection = np.eye(4)
    selection[2, 2:] = min(steps, default=1), chosen[0]
    return replace(geometry, affine=geometry.affine @ selection)
