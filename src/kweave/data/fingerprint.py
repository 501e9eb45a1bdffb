"""Recognise a scan again under any name, without keeping its name or its pixels."""

import hashlib
from pathlib import Path

_N_PIECES, _PIECE_BYTES = 16, 4096  # Hashing a dataset's terabytes whole would delay every run.


def fingerprint(scan: Path) -> str:
    """A short digest that a copy of this file, or of this folder of DICOM slices, shares."""
    if scan.is_dir():
        files = [file for file in scan.iterdir() if file.is_file() and not file.name.startswith(".")]
    else:
        files = [scan.with_suffix(".cfl") if scan.suffix == ".hdr" else scan]
    return hashlib.sha256(b"".join(sorted(map(_digest, files)))).hexdigest()[:16]


def _digest(path: Path) -> bytes:
    """Of a file's size, and of evenly spaced pieces of it."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(size // _N_PIECES, _PIECE_BYTES)):
            file.seek(start)
            digest.update(file.read(_PIECE_BYTES))
    return digest.digest()
