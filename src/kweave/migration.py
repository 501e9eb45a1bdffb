"""What earlier releases stored, in today's terms. Files are migrated as they are read."""

from typing import Any

_COMPACT, _COMPACT_CLASS = "hifi-mamba-v2-compact", "CompactHiFi"
_COMPACT_DEFAULTS = {"groups": 6, "unit_every": 2, "local_trust": False}


def upgraded_notes(notes: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's notes."""
    return (
        notes | {"architecture": _upgraded_network(notes["architecture"])}
        if "architecture" in notes
        else notes
    )


def upgraded_run(run: dict[str, Any]) -> dict[str, Any]:
    """A run folder's `run.json`."""
    recipe = {
        key: _upgraded_network(value) if key == "model" else value for key, value in run["recipe"].items()
    }
    network = {"network": run["network"].replace(_COMPACT_CLASS, "Unrolled")} if "network" in run else {}
    return run | network | {"recipe": recipe}


def continued_model(model: dict[str, Any], run: Any) -> dict[str, Any]:
    """A recipe's `model`, for the folder with this `run.json`.

    If it names the network as that run did, or leaves it to the defaults, it means what it meant then.
    """
    match run:
        case {"recipe": {"model": {"name": name, "options": options}}} if name == _COMPACT:
            if model["name"] in (name, "unrolled") and model["options"] == options:
                return _upgraded_network(model | {"name": name})
    return model


def _upgraded_network(network: Any) -> Any:
    match network:
        case {"name": str(name), "options": dict(options)} if name == _COMPACT:
            defaults = {} if network.get("checkpoint") else _COMPACT_DEFAULTS  # A checkpoint brings its own.
            return network | {"name": "unrolled", "options": defaults | options}
    return network
