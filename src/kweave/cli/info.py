"""`kweave info`: describe a scan."""

import json
from argparse import ArgumentParser
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kweave.cli.options import add_input_options, input_options

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from kweave.acquisition import Scan
    from kweave.io.guards import Refusal

_OF_A_GRID = ("acceleration", "fully_sampled", "calibration", "separate_calibration", "partial_fourier")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", help="a scan file, or a folder with a DICOM series")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_input_options(parser)


def run(args: Any) -> None:
    from kweave.io import read
    from kweave.io.guards import Refusal

    try:
        facts = describe(read(args.input, **input_options(args)))
    except Refusal as refusal:
        if refusal.found is not None:
            facts = describe_refused(refusal)
        elif args.trajectory:
            raise
        else:  # Only its samples speak against it.
            options = input_options(args)
            options.update(cartesian=True)
            scan = read(args.input, **options)
            facts = describe(scan) | {"refused": refusal.message}
    print(json.dumps(facts, indent=2) if args.json else _as_text(facts))


def describe(scan: "Scan") -> dict[str, Any]:
    """The facts of a scan, as JSON values. Sampling is that of its middle slice."""
    import numpy as np

    from kweave.physics.coverage import coverage

    plane = scan[scan.axes["slice"] // 2]
    inner = zip(("readout", "sample") if scan.readouts else "yx", scan.readouts or scan.matrix, strict=True)
    facts = {
        "format": scan.format,
        "domain": "image" if scan.simulated else "kspace",
        "axes": {**scan.axes, "coil": scan.n_coils, **dict(inner)},
        "coils": scan.n_coils,
        "matrix": scan.matrix,
        "image_size": scan.image_size,
        "spacing": scan.geometry and [round(mm, 4) for mm in scan.geometry.spacing],
        "oriented": bool(scan.geometry and scan.geometry.oriented),
        **dict.fromkeys(_OF_A_GRID),
        "noise_samples": 0 if scan.noise is None else scan.noise.shape[1],
        **_from_header(scan.header),
        "notes": scan.notes,
        "reading": dict(scan.reading),
        "refused": None,
    }
    if scan.readouts:
        return facts | {"readouts": scan.readouts[0], "samples": scan.readouts[1]}
    sampling = coverage(plane.mask)
    calibration = sampling.calibration
    if plane.calibration is not None:
        calibration = coverage(np.asarray(plane.calibration.any(0))).calibration
    return facts | {
        "acceleration": round(sampling.acceleration, 3),
        "fully_sampled": sampling.fully_sampled,
        "calibration": calibration,
        "separate_calibration": plane.calibration is not None,
        "partial_fourier": [
            _partial_fourier(np.flatnonzero(plane.mask.any(1 - n)), scan.matrix[n]) for n in (0, 1)
        ],
    }


def describe_refused(refusal: "Refusal") -> dict[str, Any]:
    """As `describe`, for a scan that cannot be reconstructed. What needs a k-space grid is None."""
    found = refusal.found or {}
    return {
        "format": found["format"],
        "domain": "kspace",
        "axes": found["axes"],
        "coils": found["axes"]["coil"],
        **dict.fromkeys(("matrix", "image_size", "spacing", *_OF_A_GRID)),
        "oriented": False,
        "readouts": found["readouts"],
        "noise_samples": found["noise_samples"],
        **_from_header(found["header"]),
        "notes": (),
        "reading": {},
        "refused": refusal.message,
    }


def _from_header(header: Mapping[str, Any]) -> dict[str, Any]:
    sequence = {name: value for name, value in header.items() if not isinstance(value, dict)}
    return {"nominal_acceleration": sequence.pop("nominal_acceleration", None), "sequence": sequence}


def _partial_fourier(lines: "NDArray[Any]", size: int) -> float:
    """The share of a symmetric k-space that the measured lines of one axis span."""
    if len(lines) < 2:
        return 1.0
    near, far = sorted((size // 2 - int(lines[0]), int(lines[-1]) + 1 - size // 2))
    # An edge gap like those between the lines is part of the undersampling.
    is_partial = far - near > 2 * (lines[1:] - lines[:-1]).max()
    return round((near + far) / (2 * far), 3) if is_partial else 1.0


def _as_text(facts: dict[str, Any]) -> str:
    rows = [
        ("format", f"{facts['format']}, {'images' if facts['domain'] == 'image' else 'k-space'}"),
        ("axes", ", ".join(f"{name} {size}" for name, size in facts["axes"].items())),
        ("coils", facts["coils"]),
        *(_image_rows(facts) if facts["matrix"] else []),
        *(_readout_rows(facts) if "readouts" in facts else _grid_rows(facts)),
        *([("nominal R", f"{facts['nominal_acceleration']:g}")] if facts["nominal_acceleration"] else []),
        ("noise scan", f"{facts['noise_samples']} samples" if facts["noise_samples"] else "none"),
        *((name.replace("_", " "), value) for name, value in facts["sequence"].items()),
        *(("note", note) for note in facts["notes"]),
        *([("recon refuses it", facts["refused"])] if facts["refused"] else []),
    ]
    width = max(len(name) for name, _ in rows) + 2
    return "\n".join(f"{name:{width}}{value}" for name, value in rows)


def _by(sizes: Any) -> str:
    return " x ".join(f"{size:g}" for size in sizes)


def _image_rows(facts: dict[str, Any]) -> list[tuple[str, Any]]:
    placed = "placed in the patient" if facts["oriented"] else "no position"
    return [
        ("matrix", _by(facts["matrix"])),
        ("image size", _by(facts["image_size"])),
        ("spacing", f"{_by(facts['spacing'])} mm (slice, y, x), {placed}" if facts["spacing"] else "unknown"),
    ]


def _readout_rows(facts: dict[str, Any]) -> list[tuple[str, Any]]:
    if "samples" not in facts:
        return [("readouts", facts["readouts"])]
    return [
        ("readouts", f"{facts['readouts']} of {facts['samples']} samples, not Cartesian"),
        ("trajectory", "{trajectory}, in {trajectory_units}".format_map(facts["reading"])),
    ]


def _grid_rows(facts: dict[str, Any]) -> list[tuple[str, Any]]:
    shares = zip(facts["partial_fourier"], "yx", strict=True)
    return [
        ("calibration", _by(facts["calibration"]) + " (separate scan)" * facts["separate_calibration"]),
        (
            "partial Fourier",
            ", ".join(f"{share:g} in {axis}" for share, axis in shares if share < 1) or "none",
        ),
        ("acceleration", f"{facts['acceleration']:.2f}" + " (fully sampled)" * facts["fully_sampled"]),
    ]
