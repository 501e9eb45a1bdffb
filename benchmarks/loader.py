"""The training loader on single-coil 320x320 slices: time for 200 of them, and memory over ten epochs."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, measure
from tests import layouts

FILES, SLICES, SHAPE, BATCH, EPOCHS = 10, 20, (320, 320), 4, 10


def epochs(folder: Path, protocol: str, dataset: str | None, workers: int) -> Callable[[], int]:
    """The first epoch, which starts the workers and fills the cache, is set-up. The call loads the rest."""
    from kweave.data.batches import load, training_draws
    from kweave.data.slices import SliceSet
    from kweave.data.volumes import Selection, open_volumes

    slices = SliceSet(open_volumes(folder, Selection(protocol, dataset)), ["equispaced:4"])
    steps = len(slices) // BATCH
    batches = load(slices, itertools.islice(training_draws(len(slices), BATCH, 0), EPOCHS * steps), workers)
    for _ in range(steps):
        next(batches)
    return lambda: sum(len(batch["name"]) for loaded in batches for batch in loaded)


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        hdf5, nifti = Path(scratch, "hdf5"), Path(scratch, "nifti")
        for seed in range(FILES):
            images = layouts.write_fastmri(hdf5 / f"{seed}.h5", SLICES, None, SHAPE, SHAPE, seed=seed)
            layouts.write_nifti(nifti / f"{seed}.nii.gz", images)
        for what, *case in (
            ("fastMRI, raw", hdf5, "raw", None, 0),
            ("fastMRI, raw, two workers", hdf5, "raw", None, 2),
            ("fastMRI, paper", hdf5, "paper", "fastmri", 0),
            (".nii.gz, paper", nifti, "paper", None, 0),
        ):
            result = measure(epochs, *case, repeats=1, warm_up=False)
            result = replace(result, seconds=result.seconds / (EPOCHS - 1))
            yield Row(f"load {FILES * SLICES} slices: {what}", result, target="1 s")
