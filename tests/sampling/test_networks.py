import pytest
import torch

from kweave.errors import KweaveError
from kweave.physics.fft import fftc, ifftc
from kweave.sampling.classifier import build_classifier
from kweave.sampling.config import SAMPLERS, SamplerConfig
from kweave.sampling.design import designed_logits, round_lesions
from kweave.sampling.patterns import arrange, independent_samples
from kweave.sampling.policies import AssdmPolicy, Loupe
from kweave.sampling.sampler import build_sampler
from kweave.sampling.view import View, standardised
from tests.sampling.tiny import random_kspace, tiny_sampler


def size(*modules):
    return sum(weight.numel() for module in modules for weight in module.parameters())


def real_slices(n, side=16, rank=20):
    generator = torch.Generator().manual_seed(0)
    return fftc(
        torch.randn(n, rank, generator=generator)
        .matmul(torch.randn(rank, side**2, generator=generator))
        .view(n, side, side)
    )


def test_the_papers_sizes():
    with torch.device("meta"):
        sampler = build_sampler("paper")
        assdm = AssdmPolicy(SamplerConfig(**SAMPLERS["assdm"]), 400, 2)
        resnet = build_classifier("assdm")
    disease = sampler.classifiers["disease"]
    assert size(disease.stem, disease.stages) == 26_035_888
    assert (size(disease.mamba), size(disease.attention), size(disease.head)) == (
        79_331_328,
        18_882_048,
        12_589_058,
    )
    assert round(size(sampler.classifiers) / 1e6) == 274
    assert size(sampler.policy) == 52_935_299
    assert size(assdm) == 11_047_072
    assert round(size(resnet) / 1e6, 1) == 25.6


@pytest.mark.parametrize("prior", [0, 8])
def test_the_view_ignores_scale_and_unmeasured_samples(prior):
    view, kspace, mask = (
        tiny_sampler(prior).classifiers["disease"].view,
        random_kspace(2),
        arrange("disk", 16) < 20,
    )
    image = view(kspace, mask, 20)
    torch.testing.assert_close(
        torch.stack(torch.std_mean(image, (1, 2, 3))), torch.tensor([[1.0, 1], [0, 0]])
    )
    for other in (kspace * 1e-8, kspace * 1e8, torch.where(mask, kspace, torch.nan)):
        torch.testing.assert_close(view(other, mask, 20), image, atol=1e-3, rtol=0)
    assert not view(kspace * 0, mask, 20).any()
    with torch.autocast("cpu"):
        assert view(kspace, mask, 20).equal(image)


def test_the_prior_recovers_slices_that_follow_it_whatever_the_mask():
    torch.manual_seed(0)
    slices, view = real_slices(203), View(16, 24)
    view.fit(slices[3:])
    masks = arrange("uniform", 16, batch=3) < torch.tensor([30, 35, 40])[:, None, None]
    for mask in (masks, masks[:1]):
        torch.testing.assert_close(
            view(slices[:3], mask, 40), standardised(ifftc(slices[:3])), atol=0.02, rtol=0
        )


def test_the_designed_mask_keeps_the_start_and_wastes_nothing_on_mirrors():
    torch.manual_seed(0)
    view, slices = View(16, 200), real_slices(400, rank=200)
    view.fit(slices)
    initial = arrange("half-disk", 16)[0] < 3
    logits = designed_logits(view, round_lesions(slices, 0.1), initial, [8, 20]).view(16, 16)
    mask = logits >= logits.flatten().topk(20).values[-1]
    assert mask[initial].all()
    assert independent_samples(mask[None], (16, 16)) == mask.sum() == 20


def test_loupes_relaxed_mask_follows_the_budget():
    torch.manual_seed(0)
    loupe = Loupe(SamplerConfig(), 64, 1)
    assert [loupe.relaxed(n).mean().item() for n in (1400, 2800)] == pytest.approx(
        [1400 / 4096, 2800 / 4096], abs=0.03
    )


def test_the_light_decoder_is_a_fraction_of_the_dense_one():
    light, dense = (tiny_sampler(decoder=decoder).policy for decoder in ("light", "dense"))
    assert size(light.decoder) < size(dense.decoder) / 4
    assert light(torch.randn(2, 2, 16, 32), torch.zeros(2, 16, 16, dtype=bool)).shape == (2, 16, 16)


def test_frozen_classifiers_stay_in_evaluation_mode():
    sampler = tiny_sampler().train()
    assert sampler.policy.training and not any(each.training for each in sampler.classifiers.values())


@pytest.mark.parametrize(
    "options", [{"start": 4}, {"steps": 0}, {"rates": [2]}, {"policy": "assdm"}, {"colour": 1}]
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(KweaveError):
        tiny_sampler(**options)


def test_classifiers_that_see_different_things_are_refused():
    pair = {"disease": build_classifier("small"), "severity": build_classifier("small", window=16)}
    with pytest.raises(KweaveError, match="severity classifier has another window"):
        build_sampler("small", pair)
