"""What the loop needs to know about the thing that it trains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor

from kweave.data.batches import Batch, Samples

Record = Mapping[str, Any]


class Task(Protocol):
    """A model with its data, loss and scores. Subclass it to inherit the last four methods."""

    model: Any
    """The `nn.Module` that is trained and saved. Its frozen parameters have `requires_grad` off."""
    train_set: Samples
    val_set: Samples

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """Yield losses, each per sample `(batch,)` or their mean.

        Each is back-propagated before the next is asked for, and the weights move once for their sum.
        """
        ...

    def validate(self, batch: Batch) -> Sequence[Record]:
        """Plain numbers about each sample, computed without gradients."""
        ...

    def summarise(self, records: Sequence[Record]) -> dict[str, float]:
        """Scores from the records of all processes. The highest first entry picks the best checkpoint."""
        ...

    def pictures(self, batch: Batch) -> dict[str, Tensor]:
        """Images `(H, W)` from 0 to 1 of a validation batch, for TensorBoard."""
        return {}

    def statistics(self) -> dict[str, float]:
        """Numbers about the latest training batch, for TensorBoard."""
        return {}

    def describe(self) -> dict[str, Any]:
        """The preprocessing and the data, for checkpoints. These get shared, so no path or name goes in.

        A `protocol` entry labels the scores. With `fine_tuned_from`, the starting weights are validated too.
        """
        return {}

    def data_list(self) -> dict[str, Any]:
        """The files used, for the run folder. A run resumes only on the same list."""
        return {}
