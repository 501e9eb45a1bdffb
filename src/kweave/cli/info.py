"""`kweave info`: describe a scan."""

import json
from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

from kweave.cli.options import add_input_options, input_options

if TYPE_CHECKING:
    from kweave.acquisition import Scan


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", help="a scan file, or a folder with a DICOM series")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_input_options(parser)


def run(args: Any) -> None:
    from kweave.io import read

    facts = describe(read(args.input, **input_options(args)))
    print(json.dumps(facts, indent=2) if args.json else _as_text(facts))


def describe(scan: "Scan") -> dict[str, Any]:
    """The facts of a scan, as JSON values. Sampling is that of its middle slice."""
    import numpy as np

    from kweave.physics.coverage import coverage

    plane = scan[scan.axes["slice"] // 2]
    sampling = coverage(plane.mask)
    calibration = sampling.calibration
    if plane.calibration is not None:
        calibration = coverage(np.asarray(plane.calibration.any(0))).calibration
    return {
        "format": scan.format,
        "domain": "image" if scan.simulated else "kspace",
        "axes": {**scan.axes, "coil": scan.n_coils, "y": scan.matrix[0], "x": scan.matrix[1]},
        "coils": scan.n_coils,
        "matrix": scan.matrix,
        "image_size": scan.image_size,
        "spacing": scan.geometry and [round(mm, 4) for mm in scan.geometry.spacing],
        "oriented": bool(scan.geometry and scan.geometry.oriented),
        "acceleration": round(sampling.acceleration, 3),
        "fully_sampled": sampling.fully_sampled,
        "calibration": calibration,
        "separate_calibration": plane.calibration is not None,
        "noise_samples": 0 if scan.noise is None else scan.noise.shape[1],
        "sequence": {name: value for name, value in scan.header.items() if not isinstance(value, dict)},
        "notes": scan.notes,
    }


def _as_text(facts: dict[str, Any]) -> str:
    def by(sizes: Any) -> str:
        return " x ".join(f"{size:g}" for size in sizes)

    placed = "placed in the patient" if facts["oriented"] else "no position"
    rows = [
        ("format", f"{facts['format']}, {'images' if facts['domain'] == 'image' else 'k-space'}"),
        ("axes", ", ".join(f"{name} {size}" for name, size in facts["axes"].items())),
        ("coils", facts["coils"]),
        ("matrix", by(facts["matrix"])),
        ("image size", by(facts["image_size"])),
        ("spacing", f"{by(facts['spacing'])} mm (slice, y, x), {placed}" if facts["spacing"] else "unknown"),
        ("acceleration", f"{facts['acceleration']:.2f}" + " (fully sampled)" * facts["fully_sampled"]),
        ("calibration", by(facts["calibration"]) + " (separate scan)" * facts["separate_calibration"]),
        ("noise scan", f"{facts['noise_samples']} samples" if facts["noise_samples"] else "none"),
        *((name.replace("_", " "), value) for name, value in facts["sequence"].items()),
        *(("note", note) for note in facts["notes"]),
    ]
    width = max(len(name) for name, _ in rows) + 2
    return "\n".join(f"{name:{width}}{value}" for name, value in rows)
