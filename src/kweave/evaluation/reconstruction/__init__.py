"""`kweave.evaluate`: compare reconstructors on fully sampled data."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import nn

from kweave.acquisition import Slice
from kweave.data.volumes import Selection, Volume, open_volumes
from kweave.errors import KweaveError
from kweave.evaluation.reconstruction.comparison import BASELINE, Comparison, Summary, summarise
from kweave.evaluation.reconstruction.overlap import overlap_notes
from kweave.evaluation.reconstruction.report import write_comparison
from kweave.evaluation.reconstruction.scores import Findings, Scorer, mask_for, scorable
from kweave.io.finding import left_out
from kweave.io.inputs import Inputs
from kweave.io.writing import check_folder
from kweave.models.cost import count_macs, count_parameters
from kweave.models.own import ModelClass
from kweave.progress import track
from kweave.recon.choices import choose_device, choose_model, load_reconstructor
from kweave.recon.folder import place
from kweave.training.folder import RUN

PathLike = str | os.PathLike[str]
Model = PathLike | nn.Module


def evaluate(
    data: PathLike,
    models: Model | Sequence[Model] | Mapping[str, Model],
    masks: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    selection: Selection | None = None,
    model_class: ModelClass | None = None,
    self_check: bool = True,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Comparison:
    """Undersample each volume, reconstruct it with each model, and score the results.

    Under torchrun or srun the volumes are shared out; every process gets the result, and the first writes it.

    Args:
        data: a fully sampled scan, or a folder of them.
        models: `default`, `zero-filled`, `sense`, `cs`, checkpoints or modules. A mapping names them.
        masks: specs such as `"equispaced:4"`, or files.
        output: the folder for `metrics.csv`, `summary.csv` and `report.html`.
        selection: the protocol, the files and slices to use, and how to read them.
        model_class: the class for checkpoints of your own network.
        self_check: run `default` as users get it, with its self-check. Other networks always stand alone.
            Times never include the check.
        device: by default a CUDA GPU if there is one, else the CPU.
        progress: show a bar on the terminal.

    Returns:
        The `summaries` for each mask and model, and the `scores` of each volume.
    """
    sources = _named(models)
    given = [masks] if isinstance(masks, str | os.PathLike) else masks
    specs = list(dict.fromkeys(os.fspath(mask) for mask in given))
    if not (sources and specs):
        raise KweaveError("there is nothing to compare; give at least one model and one mask")
    folder = None if output is None else _output_folder(output)
    rank, n_processes = place()
    device, together = _join(choose_device(device), n_processes)
    networks = {
        name: choose_model(_loaded(source, model_class), device)[0]
        for name, source in (sources | {BASELINE: sources.get(BASELINE, BASELINE)}).items()
    }
    checked = [name for name, source in sources.items() if self_check and source == "default"]
    scorer, volumes = Scorer(networks, device, checked), open_volumes(data, selection)
    usable = _usable(volumes, specs, data)
    if folder:
        companions = (selection.trajectory, selection.ghost_reference) if selection else ()
        inputs = Inputs(
            [*(volume.path for volume in volumes), *specs, *companions],
            [*sources.values(), model_class],
        )
        check_folder(folder, ("metrics.csv", "summary.csv", "report.html"), inputs)
        folder.mkdir(parents=True, exist_ok=True)
    first = _first_slice(usable[0])
    assert first is not None
    shape = first.kspace.shape

    def score_share() -> Findings:
        for name, spec in itertools.product(networks, specs):  # Loading kernels is no volume's time.
            scorer.run(name, usable[0], first, mask_for(spec, usable[0], first))
        share = Findings()
        for volume in track(usable[rank::n_processes], "Volumes", show=progress and rank == 0):
            for spec in specs:
                share.add(scorer.score(volume, spec, show_middle=volume is usable[len(usable) // 2]))
        return share

    findings = Findings()
    for share in together(score_share):
        findings.add(share)
    order = {name: position for position, name in enumerate(networks)}
    scores = sorted(
        findings.scores, key=lambda score: (order[score.model], specs.index(score.mask), score.file)
    )
    costs = {
        name: (count_macs(network, shape), count_parameters(network)) for name, network in networks.items()
    }
    summaries = [row for spec in specs for row in summarise([s for s in scores if s.mask == spec], costs)]
    n_slices = sum(score.n_slices for score in scores[: len(usable)])
    comparison = Comparison(
        data=Path(data).resolve().name,
        protocol=usable[0].protocol,
        device=_device_name(device),
        n_volumes=len(usable),
        n_slices=n_slices,
        shape=shape,
        notes=[*_notes(volumes, n_slices, summaries), *overlap_notes(sources, usable), *left_out(data)],
        summaries=summaries,
        scores=[score for score in scores if score.model in sources],
        middle=findings.middle,
        worst=findings.worst,
    )
    if folder and rank == 0:
        write_comparison(comparison, folder)
    return comparison


def _output_folder(output: PathLike) -> Path:
    folder = Path(output).expanduser()
    if folder.is_file():
        raise KweaveError("this is a file, and the results need a folder; choose another", folder)
    if (folder / RUN).exists():
        raise KweaveError("this training run has a metrics.csv of its own; choose another folder", folder)
    return folder


def _named(models: Model | Sequence[Model] | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(models, Mapping):
        return dict(models)
    named: dict[str, Model] = {}
    for model in [models] if isinstance(models, str | os.PathLike | nn.Module) else models:
        is_module = isinstance(model, nn.Module)
        name = getattr(model, "registered_name", type(model).__name__) if is_module else str(model)
        if named.setdefault(name, model) != model:
            raise KweaveError(f"two models are both called {name}; pass a dict from names to models")
    return named


def _loaded(model: Model, model_class: ModelClass | None) -> nn.Module:
    return model if isinstance(model, nn.Module) else load_reconstructor(model, model_class)


def _join(
    device: torch.device, n_processes: int
) -> tuple[torch.device, Callable[[Callable[[], Findings]], list[Findings]]]:
    """This process's device, and a function that gathers what some work finds in every process."""
    if n_processes == 1:
        return device, lambda work: [work()]
    # Lightning takes seconds to import, so a single process goes without it.
    from kweave.training.processes import launch, together
    from kweave.training.recipe import Compute

    fabric = launch(Compute(accelerator="cuda" if device.type == "cuda" else "cpu"))
    return fabric.device, lambda work: together(fabric, work)


def _usable(volumes: Sequence[Volume], specs: Sequence[str], data: PathLike) -> list[Volume]:
    """The volumes that are not blank. A slice of each is tried, so a bad file stops the run at its start."""
    if len({volume.protocol for volume in volumes}) > 1:
        raise KweaveError(
            "this folder mixes images and k-space, whose scores are not comparable; "
            "choose one --protocol, or pick files with --pattern",
            data,
        )
    usable = []
    for volume in volumes:
        if plane := _first_slice(volume):
            usable.append(volume)
            for spec in specs:
                mask_for(spec, volume, plane)
    if not usable:
        raise KweaveError("every slice is blank, so there is nothing to score; check the files", data)
    return usable


def _first_slice(volume: Volume) -> Slice | None:
    return next(filter(None, (scorable(volume, index) for index in volume.indices)), None)


def _notes(volumes: Sequence[Volume], n_slices: int, summaries: Sequence[Summary]) -> Iterator[str]:
    first = volumes[0]
    if first.scan.simulated or (first.protocol == "paper" and not first.own_peak):
        yield "K-space was simulated from images, so these scores flatter any method on real scans."
    if n_blank := sum(len(volume.indices) for volume in volumes) - n_slices:
        yield f"{n_blank} blank slice(s) were left out."
    for row in summaries:
        if row.n_replaced:
            yield (
                f"{row.model} failed its self-check on {row.n_replaced} of {n_slices} slices with "
                f"{row.mask}, where a safer method was scored; --no-self-check scores the network alone."
            )


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} thread(s)" if device.type == "cpu" else str(device)
