"""Run reconstructors over volumes, score them under the protocol, and keep the slices worth showing."""

import math
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from kweave import metrics
from kweave.acquisition import Slice
from kweave.data.protocols import finish
from kweave.data.volumes import Volume
from kweave.errors import KweaveError, concerning
from kweave.evaluation.reconstruction.comparison import Case, Score
from kweave.measurement import Pattern, acceleration_of, drawn, undersampled
from kweave.models.base import Reconstructor
from kweave.recon.choices import choose_mask
from kweave.recon.slices import reconstruct_slice


@dataclass
class Findings:
    """The results on some volumes. Its memory does not grow with their images."""

    scores: list[Score] = field(default_factory=list)
    middle: dict[str, Case] = field(default_factory=dict)
    """By mask."""
    worst: dict[tuple[str, str], Case] = field(default_factory=dict)
    """By mask and model."""

    def add(self, other: "Findings") -> None:
        self.scores += other.scores
        self.middle |= other.middle
        for (mask, model), case in other.worst.items():
            rivals = (case, self.worst.get((mask, model), case))
            self.worst[mask, model] = min(rivals, key=lambda rival: (rival.psnr[model], rival.file))


@dataclass(frozen=True)
class Scorer:
    """Gives every model the same samples, by the path that `kweave recon` takes."""

    models: Mapping[str, Reconstructor]
    device: torch.device
    checked: Container[str]
    """The models that run with the self-check."""

    def run(
        self, name: str, volume: Volume, plane: Slice, mask: Pattern, self_check: bool = False
    ) -> tuple[NDArray, float, bool]:
        """One model's image of a slice, the seconds that it took, and whether the self-check replaced it."""
        assert plane.target is not None
        noise, start = volume.scan.noise, time.perf_counter()
        try:
            result = reconstruct_slice(
                self.models[name],
                plane,
                mask,
                matrix=volume.matrix(plane),
                noise=noise,
                self_check=self_check,
                device=self.device,
            )
        except KweaveError as error:
            raise KweaveError(f"{name}: {error.message}", volume.path) from error
        image = finish(result.magnitude, plane.target.shape, volume.own_peak)
        seconds = time.perf_counter() - start
        return image.clip(0, 1) if volume.protocol == "paper" else image, seconds, result.fallback is not None

    def score(self, volume: Volume, spec: str, show_middle: bool) -> Findings:
        """Score the slices of a volume that are not blank, of which it must have one."""
        indices, truths, rates = [], [], []
        runs: dict[str, list[tuple[NDArray, float, bool]]] = {name: [] for name in self.models}
        mask, unchecked_seconds = None, {}
        for index in volume.indices:
            if plane := scorable(volume, index):
                if mask is None:
                    mask = mask_for(spec, volume, plane)
                    picture = drawn(undersampled(plane, mask), volume.matrix(plane))
                indices.append(index)
                truths.append(np.asarray(plane.target))
                rates.append(acceleration_of(plane, volume.matrix(plane), mask))
                for name, run in runs.items():
                    image, seconds, replaced = self.run(name, volume, plane, mask, name in self.checked)
                    if name in self.checked and name not in unchecked_seconds:
                        # No other model pays for a check, so one slice is timed without it, for all.
                        unchecked_seconds[name] = self.run(name, volume, plane, mask)[1]
                    run.append((image, unchecked_seconds.get(name, seconds), replaced))

        peak = max(float(truth.max()) for truth in truths)
        images = {name: [image for image, *_ in run] for name, run in runs.items()}
        psnrs = {
            name: [metrics.psnr(*pair, peak) for pair in zip(truths, images[name], strict=True)]
            for name in runs
        }

        def case(position: int) -> Case:
            shown = {name: images[name][position] for name in runs}
            psnr = {name: psnrs[name][position] for name in runs}
            return Case(volume.name, indices[position], picture, truths[position], peak, shown, psnr)

        findings = Findings(middle={spec: case(len(truths) // 2)} if show_middle else {})
        for name, run in runs.items():
            with concerning(volume.path):
                psnr, ssim, nmse = _quality(truths, images[name], volume.protocol)
            _, times, replacements = zip(*run, strict=True)
            counts = (math.fsum(times), float(np.mean(rates)), len(run), sum(replacements))
            findings.scores.append(Score(name, spec, volume.name, psnr, ssim, nmse, *counts))
            findings.worst[spec, name] = case(int(np.argmin(psnrs[name])))
        return findings


def scorable(volume: Volume, index: int) -> Slice | None:
    """A slice under the volume's protocol, with its truth as `target`. None if it is blank."""
    plane = volume.plane(index)
    if plane.target is None:
        rate = acceleration_of(plane, volume.matrix(plane))
        raise KweaveError(
            f"this scan is already undersampled ({rate:.2f}x), so it has no "
            "truth to score against; evaluate on fully sampled scans, or use `kweave recon`",
            volume.path,
        )
    return plane if plane.target.any() and plane.mask.any() else None


def mask_for(spec: str, volume: Volume, plane: Slice) -> Pattern:
    """The mask that `kweave recon --mask` would use, at the size that the protocol gives the slice."""
    with concerning(volume.path):
        mask = choose_mask(spec, plane, volume.phase_axis)[0]
        if mask is None or not undersampled(plane, mask).mask.any():
            raise KweaveError(f"mask {spec} keeps none of this scan's samples; choose another")
    return mask


def _quality(truths: list[NDArray], images: list[NDArray], protocol: str) -> tuple[float, float, float]:
    """`raw` scores the volume whole; `paper` averages the scores of its slices."""
    pairs = (
        zip(truths, images, strict=True) if protocol == "paper" else [(np.stack(truths), np.stack(images))]
    )
    scores = [(metrics.psnr(*pair), metrics.ssim(*pair), metrics.nmse(*pair)) for pair in pairs]
    psnr, ssim, nmse = np.mean(scores, 0).tolist()
    return psnr, ssim, nmse
