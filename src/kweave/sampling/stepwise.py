"""One acquisition, driven from outside as a scanner would drive it."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from kweave.errors import KweaveError
from kweave.sampling.sampler import Sampler


class Acquisition:
    """Asks for coordinates and is given their samples. It holds nothing of k-space but those.

        acquisition = Acquisition(sampler, (256, 256))
        while not acquisition.done:
            y, x = acquisition.ask().T
            acquisition.tell(kspace[y, x])

    Args:
        sampler: a trained one, from `kweave.load_model`.
        matrix: (H, W) of the scan's centred k-space.
        rate: end at this acceleration rather than at the end of the sampler's schedule.
        stop_early: also end once the diagnosis is confident.
    """

    def __init__(
        self, sampler: Sampler, matrix: tuple[int, int], rate: float | None = None, stop_early: bool = False
    ) -> None:
        self.sampler, self.stop_early = sampler.eval(), stop_early
        self.step = -1
        """The last step whose samples were told. Step 0 is the starting mask."""
        self.mask = np.zeros(matrix, bool)
        """Where samples were told."""
        self.probabilities: dict[str, float] = {}
        """Of `disease`, and of the worse `severity`, given the samples so far."""
        self.done = False
        self._counts, side = sampler.counts(matrix), sampler.window
        self._limit = self._counts[-1] if rate is None else sampler.budgets(matrix, [rate])[0]
        self._corner = np.array(matrix) // 2 - side // 2
        self._order = sampler.begin(1, self._counts[0])
        self._kspace = torch.zeros_like(self._order, dtype=torch.complex64)
        self._next_step, self._n_told = 0, 0
        self._wanted = self._new_points()

    def ask(self) -> NDArray[np.int64]:
        """The `(y, x)` indices `(n, 2)` to measure next, best first. They change only after `tell`."""
        if self.done:
            raise KweaveError("this acquisition is done; start another for the next slice")
        return self._wanted.cpu().numpy() + self._corner

    @torch.no_grad()
    def tell(self, samples: ArrayLike) -> None:
        """Hand over the complex samples at the coordinates of `ask`, in their order."""
        wanted, values = self.ask(), np.array(samples, np.complex64)
        if values.shape != (len(wanted),) or not np.isfinite(values).all():
            raise KweaveError(
                f"got samples of shape {values.shape}; give {len(wanted)} finite ones, in the order asked"
            )
        self.mask[*wanted.T] = True
        self._kspace[0, *self._wanted.T] = torch.from_numpy(values).to(self._kspace.device)
        self.step, self._n_told = self._next_step, self._n_told + len(wanted)
        sampler = self.sampler
        reading = sampler.read(self._kspace, self._order < self._n_told, self._n_told)
        self.probabilities = dict(zip(sampler.labels, reading.margins[0].sigmoid().tolist(), strict=True))
        confident = bool(reading.margins[0, 0].abs() >= sampler.stop_margin)
        self.done = self._n_told == self._limit or (self.stop_early and confident)
        self._wanted = self._wanted[:0]
        while not (self.done or len(self._wanted)):
            self._next_step += 1
            if sampler.acts(self._counts, self._next_step):
                self._order = sampler.choose(reading, self._order, self._counts, self._next_step).order
                self._wanted = self._new_points()

    def _new_points(self) -> torch.Tensor:
        order = self._order[0]
        new = (order >= self._n_told) & (order < self._limit)
        return new.nonzero()[order[new].argsort()]
