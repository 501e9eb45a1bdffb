"""Training a reconstructor: against the truth where there is one, and on held-back samples where not."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from kweave import metrics
from kweave.checkpoint import CLASSICAL, load_model, read_notes
from kweave.data.batches import Batch
from kweave.data.fingerprint import fingerprint
from kweave.data.protocols import finish
from kweave.data.slices import SliceSet
from kweave.data.subjects import split_by_subject
from kweave.data.volumes import Selection, Volume, open_volumes
from kweave.errors import KweaveError, concerning
from kweave.measurement import is_simulated, shared_sampling
from kweave.models.base import Reconstructor
from kweave.models.own import as_reconstructor, build_own
from kweave.models.registry import build_model
from kweave.operators import Cartesian, Sampling
from kweave.physics.fft import ifftc, rss
from kweave.physics.masks import parse_spec
from kweave.physics.simulation import Simulation
from kweave.physics.trajectories import parse_trajectory
from kweave.prepare import prepare
from kweave.training.folder import LAST
from kweave.training.recipe import Recipe, require
from kweave.training.task import Record, Task

_NEGLIGIBLE_ERROR = 3e-5  # A mean squared error of -45 dB. Easier samples than that count for less.


@dataclass
class Model:
    """The network to train."""

    name: str = "unrolled"
    """One of kweave's networks, or your own as `file.py:Name` or `module:Name`."""
    options: dict[str, Any] = field(default_factory=dict)
    """The network's own settings, such as `--model.options.patch_size 2`."""
    checkpoint: str | None = None
    """Fine-tune this checkpoint, or `default`. It brings its own architecture."""
    grow: bool = False
    """Let `options` change the checkpoint's architecture, and keep the weights that still fit."""

    def build(self) -> Reconstructor:
        own = self.name if ":" in self.name else None
        if self.checkpoint is None:
            return build_own(own, self.options) if own else build_model(self.name, **self.options)
        model = load_model(self.checkpoint, own)
        require(self.checkpoint not in CLASSICAL, "model.checkpoint", "a network, which has weights")
        if not isinstance(model, Reconstructor):
            raise KweaveError("this is not a reconstructor; fine-tune it under its own task", self.checkpoint)
        architecture = read_notes(self.checkpoint)["architecture"] if self.options else {"options": {}}
        changed = [key for key, value in self.options.items() if architecture["options"].get(key) != value]
        if not changed:
            return model
        require(self.grow and not own, f"model.options.{changed[0]}", "the checkpoint's value, or model.grow")
        return grown(build_model(architecture["name"], **architecture["options"] | self.options), model)


@torch.no_grad()
def grown(model: Reconstructor, source: nn.Module) -> Reconstructor:
    """Copy into each weight as much of its namesake as fits. Old outputs take nothing from new inputs."""
    old = source.state_dict()
    for name, weight in model.state_dict().items():
        if name in old and old[name].ndim == weight.ndim:
            corner = tuple(slice(min(sizes)) for sizes in zip(weight.shape, old[name].shape, strict=True))
            weight[corner[:1]] = 0
            weight[corner] = old[name][corner]
    return model


@dataclass
class Data(Selection):
    """The slices to learn from."""

    train: str | None = None
    """A folder of any files that kweave reads."""
    val: str | None = None
    """A folder of other subjects. Without it, some subjects of `train` are held out."""
    val_fraction: float = 0.1
    """The share of subjects to hold out."""
    val_slices: int | None = None
    """Validate on at most this many evenly spaced slices."""
    subject: str | None = None
    """A regular expression that finds the subject in a file's path, if the usual guess is wrong."""
    masks: list[str] | str = field(default_factory=lambda: ["equispaced:4"])
    """A mask spec for fully sampled slices, or a list from which each step draws one."""
    simulation: Simulation | None = None
    """Give magnitude images a simulated phase, coils and noise."""
    turn: bool = False
    """Mirror and turn each training image at random. It needs the `paper` protocol."""

    @property
    def specs(self) -> list[str]:
        return [self.masks] if isinstance(self.masks, str) else self.masks

    def split(self) -> tuple[list[Volume], list[Volume]]:
        """The training and the validation volumes."""
        require(bool(self.train), "data.train", "a folder of scans, with --data.train or in a --config")
        require(0 < self.val_fraction < 1, "data.val_fraction", "a number between 0 and 1")
        require(self.val_slices is None or self.val_slices > 0, "data.val_slices", "1 or more")
        parsed = [(parse_trajectory if is_simulated(spec) else parse_spec)(spec) for spec in self.specs]
        require(bool(parsed), "data.masks", "at least one mask")
        volumes = open_volumes(str(self.train), self)
        if self.val is None:
            with concerning(self.train):
                return split_by_subject(volumes, self.val_fraction, self.subject)
        val = open_volumes(self.val, self)
        held_out = {volume.path.resolve() for volume in val}
        train = [volume for volume in volumes if volume.path.resolve() not in held_out]
        require(bool(train), "data.val", "other files than those of data.train")
        return train, val


@dataclass
class Loss:
    """The error of the magnitude, plus the model's own terms."""

    error: Literal["absolute", "log-squared"] = "absolute"
    """`log-squared` is the log of each sample's mean squared error, so it aims at the mean PSNR."""
    complex: float = 0.0
    """The weight of the same error of the complex coil images."""


@dataclass
class ReconstructionRecipe(Recipe):
    """Train a reconstructor."""

    model: Model = field(default_factory=Model)
    data: Data = field(default_factory=Data)
    loss: Loss = field(default_factory=Loss)

    def build_task(self, model: nn.Module | None = None) -> Task:
        require(0 <= self.loss.complex < math.inf, "loss.complex", "0 or more")
        if model is not None:
            return Reconstruction(as_reconstructor(model), self)
        settings, last = self.model, Path(self.output or "").expanduser() / LAST
        if settings.checkpoint == "default" and self.output and last.exists():
            # The bundled model may have changed since this run began.
            settings = dataclasses.replace(settings, checkpoint=str(last))
        return Reconstruction(settings.build(), self)


class Reconstruction(Task):
    """Scores are means over slices, each against its own peak."""

    train_set: SliceSet
    val_set: SliceSet

    def __init__(self, model: Reconstructor, recipe: ReconstructionRecipe) -> None:
        self.model, self.recipe, data = model, recipe, recipe.data
        train, val = data.split()
        are_images = all(volume.protocol == "paper" and not volume.own_peak for volume in train)
        require(are_images or not data.turn, "data.turn", "false, or `protocol: paper`")
        self.train_set = SliceSet(train, data.specs, data.simulation, turn=data.turn)
        self.val_set = SliceSet(val, data.specs, data.simulation, data.val_slices)
        self.own_peak = train[0].own_peak
        protocols = {
            "simulated" if v.protocol == "raw" and v.scan.simulated else v.protocol for v in train + val
        }
        self.protocol = "simulated" if data.simulation else "+".join(sorted(protocols))
        base = recipe.model.checkpoint
        self.base = base and {"licence": read_notes(base)["licence"]}
        inherited = read_notes(base)["training"].get("fingerprints", ()) if base else ()
        self.fingerprints = sorted({*inherited, *(fingerprint(volume.path) for volume in train)})

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        coils = self._solve(batch)
        if "hidden" in batch:
            loss = (_held_back_error(coils, batch, 1) + _held_back_error(coils, batch, 2)) / 2
        else:
            loss = self._error(coils, batch)
        yield loss + self.model.auxiliary_loss()

    def validate(self, batch: Batch) -> Sequence[Record]:
        coils = self._solve(batch)
        rates = batch["acceleration"].tolist()
        if "hidden" in batch:
            gains = (-20 * _held_back_error(coils, batch, 2).log10()).tolist()
            scores = [{"held_back_db": gain} if math.isfinite(gain) else {} for gain in gains]
        else:
            images = self._image(coils, batch).clamp(0, 1 if self.protocol == "paper" else None)
            scores = list(map(_scores, batch["target"].cpu().numpy(), images.cpu().numpy()))
        return [score | {"acceleration": rate} for score, rate in zip(scores, rates, strict=True) if score]

    def summarise(self, records: Sequence[Record]) -> dict[str, float]:
        if not records:
            raise KweaveError("every validation slice is blank; give other files with --data.val")
        names = ("psnr", "ssim", "nmse", "held_back_db", "acceleration")
        columns = {name: [record[name] for record in records if name in record] for name in names}
        return {name: float(np.mean(values)) for name, values in columns.items() if values}

    def pictures(self, batch: Batch) -> dict[str, Tensor]:
        batch = {key: values[:1] for key, values in batch.items()}
        image = self._image(self._solve(batch), batch)[0]
        panels = [self._image(_zero_filled(batch), batch)[0], image]
        if "target" not in batch:
            return {"zero-filled_result": torch.cat(panels, 1)}
        truth = batch["target"][0]
        return {
            "zero-filled_result_truth_error-x5": torch.cat([*panels, truth, 5 * (image - truth).abs()], 1)
        }

    def statistics(self) -> dict[str, float]:
        return {
            f"token_share/{name}/expert{number}": share
            for name, module in self.model.named_modules()
            if (shares := getattr(module, "shares", None)) is not None
            for number, share in enumerate(shares.tolist())
        }

    def describe(self) -> dict[str, Any]:
        data = self.recipe.data
        return {
            "protocol": self.protocol,
            "normalisation": "zero-filled peak",
            "dataset": data.dataset,
            "size": data.preparation().size,
            "masks": data.specs,
            "simulation": data.simulation and dataclasses.asdict(data.simulation),
            "volumes": len(self.train_set.volumes),
            "slices": len(self.train_set),
            "fine_tuned_from": self.base,
            "fingerprints": self.fingerprints,
        }

    def data_list(self) -> dict[str, Any]:
        sets = {"train": self.train_set, "val": self.val_set}
        return {part: {v.name: len(v.indices) for v in slices.volumes} for part, slices in sets.items()}

    def _error(self, coils: Tensor, batch: Batch) -> Tensor:
        settings = self.recipe.loss
        power = 1 if settings.error == "absolute" else 2
        error = (self._image(coils, batch) - batch["target"]).abs().pow(power).mean((1, 2))
        if settings.complex:
            truth = batch["coil_images"] if "trajectory" in batch else ifftc(batch["kspace"])
            # Over coils as a root-sum-of-squares, so that the weight suits any number of them.
            error = error + settings.complex * rss(coils - truth).pow(power).mean((1, 2))
        return error if power == 1 else torch.log1p(error / _NEGLIGIBLE_ERROR)

    def _solve(self, batch: Batch) -> Tensor:
        sampling, calibration = _sampling(batch, batch["mask"]), batch.get("calibration")
        problem = prepare(
            batch["kspace"], sampling, self.model.needs, None, calibration, batch.get("whitening")
        )
        return problem.undo(self.model.solve(problem))

    def _image(self, coils: Tensor, batch: Batch) -> Tensor:
        return finish(rss(coils), batch.get("target", coils).shape, self.own_peak)


def _sampling(batch: Batch, mask: Tensor) -> Sampling:
    if "trajectory" not in batch:
        return Cartesian(mask)
    trajectory, taken = (x.cpu().numpy() for x in (batch["trajectory"][0], mask[0, 0]))
    return shared_sampling(trajectory, taken, batch["matrix"][0].tolist(), mask.device)


def _zero_filled(batch: Batch) -> Tensor:
    sampling = _sampling(batch, batch["mask"])
    return sampling.adjoint(batch["kspace"] * sampling.gain)


def _held_back_error(coils: Tensor, batch: Batch, order: int) -> Tensor:
    """Each sample's error on its hidden points, relative to their size. On a grid, zero-filling scores 1."""
    hidden = _sampling(batch, batch["hidden"])
    samples = batch["kspace"] * hidden.gain
    error = torch.linalg.vector_norm(hidden.forward(coils) - samples, order, (1, 2, 3))
    size = torch.linalg.vector_norm(samples, order, (1, 2, 3))
    return error / torch.where(size > 0, size, 1)


def _scores(truth: np.ndarray, image: np.ndarray) -> dict[str, float]:
    if not truth.any():
        return {}
    return {name: getattr(metrics, name)(truth, image) for name in ("psnr", "ssim", "nmse")}
