"""`kweave recon`: reconstruct a scan, or a folder of scans."""

from argparse import ArgumentParser
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kweave.cli.options import add_input_options, input_options
from kweave.errors import KweaveError

if TYPE_CHECKING:
    from kweave.acquisition import Scan
    from kweave.io import Inputs
    from kweave.io.finding import Contents


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", help="a scan, or a folder of scans")
    add(
        "-o",
        "--output",
        required=True,
        help="a .nii, .nii.gz, .h5, .npy, .cfl, .mat or .png file, or a folder",
    )
    add("--model", default="default", help="default, zero-filled, sense, cs, grappa, or a checkpoint")
    add(
        "--weight",
        type=float,
        metavar="W",
        help="lambda of sense, cs or grappa, in place of the automatic one",
    )
    add("--calibration", metavar="FILE", help="a separate ACS scan, with the same coils and field of view")
    add("--mask", metavar="SPEC|FILE", help="undersample a fully sampled scan, and score the result")
    add("--format", help="dicom for a DICOM series; for a folder of scans, also a suffix (nii.gz if unset)")
    add("--complex", action="store_true", help="keep the phase")
    add("--maps", metavar="FILE", help="use these coil maps")
    add("--save-maps", metavar="FILE", help="write ESPIRiT coil maps to a .npy, .cfl or .h5 file")
    add("--slices", help="only these, counted from 0: such as 5, or 0,4, or 2:8 for 2 to 7")
    add("--device", help="cpu, cuda or cuda:1; if unset, a CUDA GPU when there is one")
    add("--no-self-check", action="store_true", help="trust the network on every slice; takes half the time")
    add("--model-class", metavar="FILE.py:NAME", help="the class of a checkpoint of your own network")
    add_input_options(parser, identity=True)


def run(args: Any) -> int:
    from kweave import io
    from kweave.atomic import located

    source, output = Path(args.input).expanduser(), Path(args.output).expanduser()
    if source.is_dir():
        from kweave.recon.folder import Job, survey_scans

        contents = survey_scans(source, output)
        for note in contents.notes():
            print(f"Note: {note}")
        if contents.scans != [source]:
            return _run_folder(contents, source, output, args)
        if contents.unreadable:  # It may be a slice of this DICOM series.
            raise contents.unreadable[0]
    scan = io.read(source, **input_options(args))
    _check_outputs(output, _inputs(args, [source]), args)
    _reconstruct(scan, output, _load(args), args)
    if source.is_dir() and located(output).is_relative_to(source.resolve()):
        Job(source, output).mark_done({})  # so that the next run does not take it for a second scan
    return 0


def _inputs(args: Any, scans: Iterable[Path] = ()) -> "Inputs":
    """Every file that the command reads. No output replaces one, and a change in one reruns a folder."""
    from kweave.io import Inputs

    return Inputs(
        [*scans, args.mask, args.maps, args.calibration, args.trajectory, args.ghost_reference],
        models=[args.model, args.model_class],
    )


def summary(provenance: Mapping[str, Any]) -> Iterator[str]:
    """What the user should know of a reconstruction, in a few lines."""
    if provenance["model"] == "none":
        how = ", by gridding and conjugate gradients" if provenance.get("gridded") else ""
        yield f"Fully sampled: this is the plain root-sum-of-squares image{how}."
        return
    rate = f"true acceleration {provenance['acceleration']:.2f}x"
    yield f"Model {provenance['model']}, mask {provenance['mask']}, {rate}"
    if "scores" in provenance:
        origin = "simulated k-space, made from images" if provenance["simulated"] else "raw k-space"
        yield f"Scores against the fully sampled image ({origin}):"
        for label, key in (("result", "scores"), ("zero-filled", "zero_filled_scores")):
            psnr, ssim, nmse = (
                "n/a" if value is None else format(value, digits)
                for value, digits in zip(provenance[key].values(), (".2f", ".4f", ".5f"), strict=True)
            )
            yield f"  {label:12} PSNR {psnr} dB   SSIM {ssim}   NMSE {nmse}"
    if check := provenance.get("self_check"):
        scores = [score for score in check["scores"] if score is not None]
        worst = f", worst score {max(scores):.2f}" if scores else ""
        failed = sum(method is not None for method in check["fallbacks"])
        verdict = f"failed on {failed} of {len(check['fallbacks'])} slices" if failed else "passed"
        yield f"Self-check {verdict}{worst} (limit {check['limit']}; zero-filling scores 1)"
        for method in sorted(set(check["fallbacks"]) - {None}):
            where = ", ".join(str(index) for index, used in enumerate(check["fallbacks"]) if used == method)
            yield f"  The network was not reliable here, so output slice(s) {where} are {method} instead."


def _load(args: Any) -> Any:
    from kweave.kernels.layers import reuse_freed_memory
    from kweave.recon.choices import load_reconstructor

    reuse_freed_memory()
    return load_reconstructor(args.model, args.model_class)


def _check_outputs(output: Path, inputs: "Inputs", args: Any) -> None:
    """Refuse, before the long work, any file that the command must not or cannot write."""
    from kweave import io
    from kweave.io.maps import MAP_FORMATS
    from kweave.io.writing import check_suffix

    io.check_output(output, args.format)
    if args.save_maps:
        check_suffix(Path(args.save_maps), MAP_FORMATS)
        io.check_output(args.save_maps)
    inputs.protect(output, args.save_maps)


def _reconstruct(scan: "Scan", output: Path, model: Any, args: Any) -> None:
    from kweave import io
    from kweave.recon.calibration import read_calibration, with_calibration
    from kweave.recon.pipeline import coil_maps, reconstruct

    layout = {name: getattr(args, name) for name in ("axes", "domain", "centring")}
    reference = read_calibration(args.calibration, scan, **layout) if args.calibration else None
    calibrated = with_calibration(scan, reference) if reference else scan
    for note in calibrated.notes:
        print(f"Note: {note}")
    image = reconstruct(
        scan,
        args.mask,
        model,
        maps=args.maps,
        calibration=reference,
        weight=args.weight,
        slices=args.slices,
        keep_phase=args.complex,
        self_check=not args.no_self_check,
        device=args.device,
        progress=True,
    )
    if args.save_maps:
        io.write_maps(coil_maps(calibrated, args.mask, args.slices), args.save_maps, scan)
    io.write(image, output, args.format)
    print(*summary(image.provenance), f"Wrote {output} {image.shape}", sep="\n")


def _run_folder(contents: "Contents", folder: Path, output: Path, args: Any) -> int:
    from kweave import io
    from kweave.checkpoint import DEFAULT
    from kweave.cli.recon_folder import run_jobs
    from kweave.recon.folder import plan, stamp

    if args.save_maps:
        raise KweaveError("--save-maps names one file, so it needs one scan; run the scans singly", folder)
    args.format = (args.format or "nii.gz").lower().lstrip(".")
    if args.format not in io.FORMATS:
        raise KweaveError(f"there is no format {args.format!r}; choose from {', '.join(io.FORMATS)}")
    jobs, left_out = plan(contents, folder, output, args.format)
    inputs, model = _inputs(args, contents.scans), _load(args)
    settings = {
        name: value for name, value in vars(args).items() if name not in ("input", "output", "device")
    }
    settings["files"] = [stamp(file) for file in (DEFAULT, *_inputs(args).files)]

    def reconstruct(source: Path, result: Path) -> None:
        _check_outputs(result, inputs, args)
        _reconstruct(io.read(source, **input_options(args)), result, model, args)

    return run_jobs(jobs, left_out, settings, reconstruct)
