"""Pick the subcommand, run it, and turn errors into one line."""

import argparse
import errno
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from kweave import __version__
from kweave.cli.streams import lasting_streams
from kweave.errors import KweaveError

# Each has a module of the same name with `configure(parser)` and `run(args) -> int | None`.
COMMANDS = {
    "demo": "undersample and reconstruct a real slice, with no download",
    "info": "describe a scan: format, axes, coils, matrix and sampling",
    "recon": "reconstruct a scan, or a folder of scans",
    "mask": "make a sampling mask and print its true acceleration",
    "train": "train a reconstructor, a classifier or a sampler from a recipe",
    "eval": "compare reconstructors on fully sampled data",
    "acquire": "run a trained sampler on a scan",
    "eval-sampling": "compare samplers on a table of labelled slices",
}
_NO_MEMORY = "DefaultCPUAllocator|std::bad_alloc|Cannot allocate memory"
_NO_GPU_MEMORY = "out of memory|_ALLOC_FAILED"


def console() -> None:
    """The program's entry point."""
    # Importing torch makes a million objects. Collecting them, then and at exit, costs most of a second.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # File names need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    if "triton" not in sys.modules:  # which reports uncollected objects as leaks
        gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run `kweave` and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        with lasting_streams():
            if not arguments or arguments[0] not in COMMANDS:
                return _overview(arguments)
            return _run(arguments[0], arguments[1:])
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not _explained(error):
            raise
        with lasting_streams():
            report(error)
        return 2


def report(error: Exception, path: str | os.PathLike[str] | None = None) -> None:
    """Print an error as one line on standard error. `path` is named if the error names no file."""
    known = _explained(error) or KweaveError(repr(error))
    print("kweave:", KweaveError(known.message, known.path or path), file=sys.stderr)


def _explained(error: Exception) -> KweaveError | None:
    """The error as cause and remedy, or None for a bug."""
    if isinstance(error, KweaveError):
        return error
    if isinstance(error, argparse.ArgumentError):
        return KweaveError(str(error))
    if isinstance(error, OSError):
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space" if is_full else "check the path and its permissions"
        return KweaveError(f"{error.strerror or error}; {remedy}", error.filename)
    # By their words: most of torch's are plain RuntimeErrors, and importing it takes seconds.
    words = str(error) if isinstance(error, RuntimeError) else ""
    if isinstance(error, MemoryError) or re.search(_NO_MEMORY, words):
        return KweaveError("out of memory; work on fewer slices at a time, or use a larger machine")
    if re.search(_NO_GPU_MEMORY, words):
        return KweaveError(
            "the GPU is out of memory; free it, use the CPU, or train with a lower micro_batch"
        )
    return None


def _overview(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "--version":
        print("kweave", __version__)
    elif not arguments or arguments[0] in ("-h", "--help"):
        print("usage: kweave COMMAND [options]\n\nAccelerated MRI, for research. Not a medical device.\n")
        print(*(f"  {name:15}{summary}" for name, summary in COMMANDS.items()), sep="\n")
        print("\n`kweave COMMAND --help` lists a command's options; `kweave --version` prints the version.")
    else:
        raise KweaveError(f"there is no command {arguments[0]!r}; choose from {', '.join(COMMANDS)}")
    return 0


def _run(name: str, arguments: Sequence[str]) -> int:
    from jsonargparse import ArgumentParser

    command = import_module(f"kweave.cli.{name.replace('-', '_')}")
    if hasattr(command, "main"):  # a command whose flags depend on its arguments parses them itself
        return command.main(arguments) or 0
    parser = ArgumentParser(prog=f"kweave {name}", description=COMMANDS[name], exit_on_error=False)
    command.configure(parser)
    try:
        parsed = parser.parse_args(arguments)
    except argparse.ArgumentError as error:
        raise KweaveError(f"{error}; see `kweave {name} --help`") from error
    return command.run(parsed) or 0
