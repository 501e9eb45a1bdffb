"""The memory of one update of HieraSample's `paper` preset at 320 x 320, for few and for more steps."""

from collections.abc import Callable, Iterator

from benchmarks.harness import Row, measure


def update(steps: int, batch: int) -> Callable[[], object]:
    import torch

    from kweave.sampling.rollout import reinforce
    from kweave.sampling.sampler import build_sampler

    sampler = build_sampler("paper", steps=steps)
    optimizer = torch.optim.Adam(sampler.policy.parameters(), fused=True)
    kspace, labels = torch.randn(batch, 320, 320, dtype=torch.complex64), torch.ones(batch, 2)

    def work() -> None:
        for loss in reinforce(sampler, kspace, labels, torch.ones(2), sampler.counts((320, 320))):
            loss.mean().backward()
        optimizer.step()

    return work


def run() -> Iterator[Row]:
    for steps in (2, 6):
        result = measure(update, steps, 2, repeats=1, warm_up=False)
        yield Row(f"paper sampler, 2 slices, {steps} steps and an update", result, target="12 GB")
