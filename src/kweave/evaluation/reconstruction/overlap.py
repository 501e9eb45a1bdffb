"""Find the volumes that a model is scored on and was also trained on."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torch import nn

from kweave.checkpoint import CLASSICAL, read_notes
from kweave.data.fingerprint import fingerprint
from kweave.data.volumes import Volume
from kweave.training.folder import RUN


def overlap_notes(
    sources: Mapping[str, str | os.PathLike[str] | nn.Module], volumes: Sequence[Volume]
) -> Iterator[str]:
    """A warning for each checkpoint that learned from any of `volumes`. A module carries no such record."""
    fingerprints: list[str] = []
    for name, source in sources.items():
        if isinstance(source, nn.Module) or source in CLASSICAL:
            continue
        if known := set(read_notes(source)["training"].get("fingerprints", ())):
            fingerprints = fingerprints or [fingerprint(volume.path) for volume in volumes]
            n_seen, how = sum(each in known for each in fingerprints), ""
        else:
            n_seen, how = _n_listed(Path(source).expanduser(), volumes), ", judging by their names"
        if n_seen:
            yield (
                f"{name} was trained on {n_seen} of these {len(volumes)} volume(s){how}, "
                "so its scores flatter it; evaluate on other subjects."
            )


def _n_listed(source: Path, volumes: Sequence[Volume]) -> int:
    """For a checkpoint with no fingerprints: how many volumes its run folder lists as training files."""
    try:
        listed = json.loads(((source if source.is_dir() else source.parent) / RUN).read_bytes())["data"]
        endings = tuple(f"/{name}" for name in listed["train"])
    except (OSError, ValueError, KeyError, TypeError):
        return 0
    return sum(volume.path.absolute().as_posix().endswith(endings) for volume in volumes)
