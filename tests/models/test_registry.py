import json
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import nn

from kweave import KweaveError, Reconstructor, build_model
from kweave.models.registry import MODELS, construct, describe
from kweave.sampling.classifier import build_classifier
from kweave.sampling.sampler import build_sampler

SMALL = {"hifi-mamba-v2": {"groups": 1}, "e2e-varnet": {"cascades": 1}, "fps-former": {"width": 4}}


@pytest.mark.parametrize("name", MODELS)
def test_a_description_rebuilds_the_model_through_json(name):
    model = build_model(name, **SMALL.get(name, {}))
    described, options = json.loads(json.dumps(describe(model)))
    assert isinstance(model, Reconstructor)
    assert described == name
    assert describe(build_model(name, **options)) == describe(model)


def test_options_override_a_preset():
    config = build_model("hifi-mamba-v1", groups=1, width=8).config
    assert (config.groups, config.width, config.splitter) == (1, 8, "haar")


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("u-net", {}, "'u-net'.*unet"),
        ("os.system", {}, "os.system"),
        ("unet", {"widht": 4}, "widht.*width"),
        ("unet", {"width": "wide"}, "width"),
        ("unet", {"width": 2.5}, "width"),
        ("unet", {"width": None}, "width"),
        ("unet", {"levels": 0}, "levels"),
        ("reconformer", {"width": 8}, "width.*multiple of 6"),
        ("hifi-mamba-v2", {"splitter": "db4"}, "splitter"),
        ("zero-filled", {"width": 4}, "width"),
    ],
)
def test_a_mistake_is_named(name, options, named):
    with pytest.raises(KweaveError, match=named):
        build_model(name, **options)


@dataclass(frozen=True)
class OwnConfig:
    widths: tuple[int, ...] = (1,)


class Own(nn.Module):
    def __init__(self, config: OwnConfig):
        super().__init__()
        self.config = config


def test_a_user_s_class_is_built_alike_but_has_no_name():
    model = construct(Own, {"widths": [2, 3]}, "Own")
    assert model.config == OwnConfig((2, 3))
    assert describe(model) is None


NETWORKS = {name: partial(build_model, name) for name in MODELS}
NETWORKS |= {"classifier": partial(build_classifier, "small"), "sampler": partial(build_sampler, "small")}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_count_has_a_limit(name):
    with torch.device("meta"):
        config = getattr(NETWORKS[name](), "config", None)
    for key, value in (vars(config) if config else {}).items():
        if type(value) in (int, tuple) and key not in ("start", "end", "rates"):  # Those are rates.
            huge = 12 * 10**8 if type(value) is int else [12 * 10**8] * len(value)
            with pytest.raises(KweaveError):
                NETWORKS[name](**{key: huge})


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("unet", {"width": 40_000}, "width.*at most 4,096"),
        ("unet", {"levels": 100}, "2,000,000,000 weights"),
        ("hifi-mamba-v2", {"width": 8192}, "2,000,000,000 weights"),
        ("hifi-mamba-v2", {"width": 2, "groups": 1000, "units_per_group": 1000}, "10,000 tensors"),
        ("reconformer", {"iterations": 1e9}, "iterations"),
        ("classifier", {"widths": [24, 100_000]}, "2,000,000,000 weights"),
        ("sampler", {"hidden": 65_536, "width": 16_384, "mamba_blocks": 8}, "2,000,000,000 weights"),
    ],
)
def test_an_absurd_size_is_refused_before_it_is_allocated(name, options, named):
    with pytest.raises(KweaveError, match=named):
        NETWORKS[name](**options)


def test_the_trial_of_a_larger_network_leaves_its_seeded_weights_alone():
    torch.manual_seed(0)
    tried = build_model("unet", width=2, levels=5)
    torch.manual_seed(0)
    torch.testing.assert_close(tried.state_dict(), type(tried)(tried.config).state_dict())
