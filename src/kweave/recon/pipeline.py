"""`kweave.reconstruct`: a whole scan, slice by slice."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from kweave import __version__, io, metrics
from kweave.acquisition import Geometry, Image, Scan, Slice
from kweave.errors import KweaveError, concerning
from kweave.measurement import Pattern, acceleration_of, plain_coil_images, undersampled
from kweave.operators.maps import aligned
from kweave.physics.coils import whitening
from kweave.physics.fft import rss
from kweave.progress import track
from kweave.recon.calibration import given_maps, read_calibration, with_calibration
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
    calibration: Scan | ArrayLike | PathLike | None = None,
    weight: float | None = None,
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
        model: `default`, `zero-filled`, `sense`, `cs`, `grappa`, a checkpoint's path, or a module.
        maps: coil maps to use, as a file or an array `(slice, [set,] coil, H, W)`.
        calibration: a separate ACS scan with the same coils, slices and field of view, given like the scan.
        weight: lambda of `sense`, `cs` or `grappa`, in place of the automatic one.
        slices: which to reconstruct, such as `"0,4:8"`. All by default.
        keep_phase: give complex images.
        self_check: test a learned model on each slice, and use a safer method where it fails.
        device: by default a CUDA GPU if there is one, else the CPU.
        progress: show a bar on the terminal.

    Returns:
        The image. Its `provenance` holds every choice that changed pixels, the reader's `notes`, the true
        acceleration, the scores and the self-check.
    """
    scan = _as_scan(scan_or_kspace)
    if isinstance(calibration, str | os.PathLike):
        centring = scan.reading.get(
            "centring"
        )  # Stating the usual one would switch off the file's own tests.
        centring = None if centring == "centred" else centring
        calibration = read_calibration(calibration, scan, axes=scan.reading.get("axes"), centring=centring)
    reference_scan = None if calibration is None else _as_scan(calibration)
    scan = scan if reference_scan is None else with_calibration(scan, reference_scan)
    with concerning(scan.path):
        device = choose_device(device)
        network, model_name = choose_model(model, device, weight)
        pattern, mask_name = _chosen_mask(mask, scan)
        chosen, indices = choose_slices(slices, scan)
        maps = maps.numpy(force=True) if isinstance(maps, torch.Tensor) else maps
        maps_of = None if maps is None else given_maps(maps, scan, indices)
        reference = reference_coil(scan) if keep_phase else None

        data = np.empty((len(indices), *scan.image_size), np.complex64 if keep_phase else np.float32)
        baselines = np.empty((2, *data.shape) if pattern is not None else 0, np.float32)
        rates, checks, fallbacks, used_model, is_separate = [], [], [], False, False
        for position, index in enumerate(track(indices, "Reconstructing", show=progress)):
            plane = scan[index]
            if pattern is not None:
                baselines[:, position] = _truth_and_zero_filled(plane, pattern, scan)
            own_maps = None if maps_of is None else maps_of(index)
            result = reconstruct_slice(
                network,
                plane,
                pattern,
                matrix=scan.matrix,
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
                rates.append(acceleration_of(plane, scan.matrix, pattern))
            checks.append(result.score)
            fallbacks.append(result.fallback)
            used_model |= not result.is_plain
            is_separate |= plane.calibration is not None

    provenance: dict[str, Any] = {
        "kweave": __version__,
        "model": model_name if used_model else "none",
        "mask": mask_name,
        "acceleration": round(len(rates) / sum(1 / rate for rate in rates), 3) if rates else 1.0,
        "simulated": scan.simulated,
        "reading": dict(scan.reading),
        "notes": list(scan.notes),
    }
    if used_model:
        needs = network.needs
        source = "given" if calibration is not None else "separate" if is_separate else "embedded"
        provenance["preparation"] = {
            "whitened": needs.whiten and whitening(scan.noise) is not None,
            "virtual_coils": min(scan.n_coils, needs.coils or scan.n_coils),
            "maps": needs.maps and ("given" if maps is not None else needs.maps),
            "acs": source if needs.maps or needs.acs else None,
        }
        if (lambda_ := getattr(getattr(network, "config", None), "weight", None)) is not None:
            provenance["weight"] = lambda_
    elif scan.readouts:
        provenance["gridded"] = True
    if keep_phase:
        provenance["phase_reference"] = "strongest virtual coil" if maps is None else "maps"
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
        companions=io.Inputs(
            [*scan.companions, mask, maps, reference_scan and reference_scan.path], [model]
        ).files,
    )


def coil_maps(
    scan: Scan, mask: str | PathLike | ArrayLike | None = None, slices: str | None = None
) -> NDArray[np.complex64]:
    """The ESPIRiT maps that a reconstruction uses.

    Their phase is that of the coils alone, relative to the strongest virtual coil, so they leave an image's
    own phase in it.

    Args:
        scan: an open scan.
        mask: as for `reconstruct`.
        slices: as for `reconstruct`.

    Returns:
        `(slice, coil, H, W)`, or `(slice, 2, coil, H, W)` if any slice has a second set. Further leading
        axes are folded into the first.
    """
    with concerning(scan.path):
        pattern, indices = _chosen_mask(mask, scan)[0], choose_slices(slices, scan)[1]
        if len(indices) in (len(scan), scan.axes["slice"]):  # So many are read back in the scan's order.
            indices = list(range(len(indices)))
        reference = reference_coil(scan)
        maps = np.zeros((len(indices), 2, scan.n_coils, *scan.matrix), np.complex64)
        for own, index in zip(maps, indices, strict=True):
            found = slice_maps(scan[index], pattern, scan.matrix, scan.noise)
            own[0], own[1 : len(found)] = aligned(found[0], reference.conj()), found[1:]
    return maps if maps[:, 1].any() else maps[:, 0]


def _chosen_mask(mask: str | PathLike | ArrayLike | None, scan: Scan) -> tuple[Pattern | None, str]:
    if mask is None:
        return None, "measured"
    return choose_mask(mask, scan[scan.axes["slice"] // 2], scan.phase_axis)


def _as_scan(source: Scan | ArrayLike | PathLike) -> Scan:
    if isinstance(source, Scan):
        return source
    if isinstance(source, str | os.PathLike):
        return io.read(source)
    return io.from_array(source.numpy(force=True) if isinstance(source, torch.Tensor) else source)


def _truth_and_zero_filled(plane: Slice, pattern: Pattern, scan: Scan) -> list[NDArray[np.float32]]:
    if plane.mask.any() and (rate := acceleration_of(plane, scan.matrix)) > 1:
        raise KweaveError(
            f"the scan is already undersampled ({rate:.2f}x), so it cannot take a mask; leave the mask out"
        )
    taken = undersampled(plane, pattern)
    if plane.mask.any() and not taken.mask.any():
        raise KweaveError("the mask keeps none of the scan's samples; choose another")
    images = (plain_coil_images(each, scan.matrix, mend=each is plane) for each in (plane, taken))
    return [rss(on_image_grid(coils, scan)).numpy() for coils in images]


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
