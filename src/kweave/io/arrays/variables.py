"""Which of the arrays in a container (.mat, .npz, plain HDF5) is the scan."""

import re
from collections.abc import Callable, Mapping

from kweave.errors import KweaveError
from kweave.io.arrays.stored import Parts, Stored

Variables = Mapping[str, Stored]

_KSPACE = re.compile(r"(^|[./])(k|k_?sp(ace)?|k_?data?|raw(_?data)?)$", re.IGNORECASE)
_COMPANION = re.compile(r"mask|maps?$|sens|csm|noise|calib|acs|traj|pdf", re.IGNORECASE)
_REAL = re.compile(r"real|(?<![a-z])re?(?![a-z])|re?$")


def choose(variables: Variables, key: str | None) -> tuple[str, Stored]:
    """The array that `key` names, or else the only one that can be the scan, and its name."""
    if key is not None:
        return key, named(variables, key)
    planes = {name: array for name, array in variables.items() if sum(n > 1 for n in array.shape) >= 2}
    if not planes:
        raise KweaveError("it holds no numeric array of two or more axes; pass a file of k-space or images")
    names = list(planes := _with_parts_joined(planes))
    preferences: list[Callable[[str], object]] = [
        lambda name: sorted(planes[name].shape)[-2] >= 8,
        lambda name: not _COMPANION.search(name),
        lambda name: planes[name].dtype.kind == "c" or planes[name].shape[-1] == 2,
        _KSPACE.search,
    ]
    for preferred in preferences:
        names = list(filter(preferred, names)) or names
    if len(names) > 1:
        raise KweaveError(f"it holds several arrays: {_listing(planes)}; pick one with --key")
    return names[0], planes[names[0]]


def choose_companion(variables: Variables, pattern: str) -> Stored:
    """The only array, or the only one whose name matches `pattern`: a mask, or coil maps."""
    arrays = {name: array for name, array in variables.items() if max(array.shape, default=1) > 1}
    names = [name for name in arrays if len(arrays) == 1 or re.search(pattern, name, re.IGNORECASE)]
    if len(names) != 1:
        wanted = pattern.split("|")[0]
        raise KweaveError(f"it holds {_listing(arrays)}; save one array alone, or name it {wanted}")
    return arrays[names[0]]


def named(variables: Variables, key: str) -> Stored:
    """The array that `key` names, or the complex one whose parts it names."""
    parts = []
    for name in [key] if key in variables else key.split(","):
        wanted = name.strip().strip("/").replace("/", ".")
        paths = {found: found.replace("/", ".") for found in variables}
        matches = [found for found, path in paths.items() if path == wanted] or [
            found for found, path in paths.items() if f".{wanted}." in f".{path}."
        ]
        if len(matches) > 1 and len({paths[found].rpartition(".")[0] for found in matches}) == 1:
            matches = [choose({found: variables[found] for found in matches}, None)[0]]
        if len(matches) != 1 or matches[0] not in variables:
            raise KweaveError(f"it has no one array named {name!r}; pick --key from {_listing(variables)}")
        parts.append(variables[matches[0]])
    if len(parts) == 1:
        return parts[0]
    if len(parts) > 2 or not _are_parts(*parts):
        raise KweaveError(f"--key {key} must name one array, or real and imaginary parts of one shape")
    return Parts(*parts)


def _are_parts(real: Stored, imaginary: Stored) -> bool:
    return real.shape == imaginary.shape and "c" not in (real.dtype.kind, imaginary.dtype.kind)


def _with_parts_joined(variables: Variables) -> dict[str, Stored]:
    """Replace pairs such as `k_real` and `k_imag`, or `re` and `im`, by one complex array."""
    found = dict(variables)
    lower = {name.lower(): name for name in variables}
    for name in variables:
        for word in ("imag", "imaginary", "im", "i"):
            partner = lower.get(_REAL.sub(word, name.lower(), count=1), name)
            if partner != name and {name, partner} <= set(found) and _are_parts(found[name], found[partner]):
                found[f"{name},{partner}"] = Parts(found.pop(name), found.pop(partner))
    return found


def _listing(variables: Variables) -> str:
    entries = [f"{name} {array.shape}" for name, array in variables.items()]
    return ", ".join(entries[:12]) + (", ..." if len(entries) > 12 else "") or "no arrays"
