"""Pick the subcommand, run it, and turn errors into one line."""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from kweave import __version__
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


def console() -> None:
    """The program's entry point."""
    # Importing torch makes a million objects. Collecting them, then and at exit, costs most of a second.
    gc.set_threshold(200_000)
    status = main()
    if "triton" not in sys.modules:  # which reports uncollected objects as leaks
        gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run `kweave` and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if not arguments or arguments[0] not in COMMANDS:
            return _overview(arguments)
        return _run(arguments[0], arguments[1:])
    except (KweaveError, argparse.ArgumentError) as error:
        report(error)
    except OSError as error:
        report(KweaveError(f"{error.strerror or error}; check the path and its permissions", error.filename))
    except MemoryError:
        report(KweaveError("out of memory; work on fewer slices at a time, or use a larger machine"))
    except KeyboardInterrupt:
        return 130
    return 2


def report(error: Exception) -> None:
    """Print an error as one line on standard error."""
    print("kweave:", KweaveError(str(error)), file=sys.stderr)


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
