import json
from dataclasses import dataclass

import pytest
from torch import nn

from kweave import KweaveError, Reconstructor, build_model
from kweave.models.registry import MODELS, construct, describe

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
