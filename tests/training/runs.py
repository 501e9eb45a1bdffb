"""Small runs, in this process or in others."""

import csv
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

import torch

from kweave.checkpoint import read_tensors
from kweave.cli.main import main
from tests import layouts

PLAIN = ["--model.name", "tests.training.networks:Plain"]
TINY = {"width": 8, "state": 2, "groups": 1, "units_per_group": 2, "patch_size": 4}
HIFI = ["--model.name", "hifi-mamba-v2", *(f"--model.options.{key}={value}" for key, value in TINY.items())]


def write_images(folder, subjects=3, slices=5):
    for seed in range(subjects):
        layouts.write_nifti(folder / f"sub{seed}_t1.nii.gz", layouts.phantom(slices, (32, 32), seed))
    return folder


def arguments(data, output, *flags, steps=6):
    words = ["train", "--data.train", data, "--output", output, "--schedule.steps", steps]
    words += ["--schedule.validations", 2, "--optimizer.lr", 3e-3, "--compute.accelerator", "cpu", *flags]
    return [str(word) for word in words]


def rows(run):
    with (run / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def column(run, name):
    return [float(row[name]) for row in rows(run)]


def assert_same_weights(first, second, tolerance=0.0):
    for name in ("last.safetensors", "best.safetensors"):
        weights = (read_tensors(run / name)[0] for run in (first, second))
        torch.testing.assert_close(*weights, rtol=0, atol=tolerance)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def in_processes(words, environments, log, kill=None):
    """Run the command once for each environment, and return the exit codes.

    They are forked from a server that has done the imports, which would take seconds each.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["kweave.training.loop", "kweave.training.reconstruction", "torch._dynamo"]
    )
    processes = [context.Process(target=_child, args=(words, env, log, kill)) for env in environments]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(300)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def slurm(n_nodes):
    """What `srun` tells each task, with one task a node."""
    common = {"SLURM_NTASKS": n_nodes, "SLURM_NNODES": n_nodes, "SLURM_LOCALID": 0, "SLURM_JOB_NAME": "train"}
    common |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "SLURM_NTASKS_PER_NODE": 1}
    return [common | {"SLURM_PROCID": rank, "SLURM_NODEID": rank} for rank in range(n_nodes)]


def _child(words, environment, log, kill):
    os.environ.update({key: str(value) for key, value in environment.items()})
    torch.set_num_threads(1)
    sys.stderr = Path(log).open("a", buffering=1)  # noqa: SIM115
    if kill:
        _arrange_kill(*kill)
    sys.exit(main(words))


def _arrange_kill(moment, count):
    """SIGKILL this process in its `count`th update, or half-way through writing a file for that time."""
    from kweave.training.optimizer import Updater

    owner, name = (Updater, "step") if moment == "update" else (Path, "write_bytes")
    original, calls = getattr(owner, name), []

    def deadly(self, *rest):
        if moment == "update" or self.name == moment:
            calls.append(None)
        if len(calls) == count:
            if moment != "update":
                original(self, rest[0][: len(rest[0]) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return original(self, *rest)

    setattr(owner, name, deadly)
