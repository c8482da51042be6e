import pytest
from model_helpers import assert_close_in_norm, parametrize_families
from torch import nn

from tutlib import TutlibError
from tutlib.models import cut, load_backbone, stages


@parametrize_families
def test_cut_parts_compose_to_the_model(family):
    model = family.build_model()
    inputs = family.generate_inputs()
    stage_names = list(stages(model))
    for name in (stage_names[1], stage_names[-2], "head"):
        lower_layers, upper_layers = cut(model, name)
        assert_close_in_norm(upper_layers(lower_layers(inputs)), model(inputs))
        assert {*lower_layers.parameters(), *upper_layers.parameters()} == set(model.parameters())


@pytest.mark.parametrize(("name", "stage"), [("pit_ti_224", "transformers.1"), ("selecsls42", "features.4")])
def test_cut_rejects_a_stage_that_takes_several_tensors(name, stage):
    model, _ = load_backbone(name, 2, 64, pretrained=False)
    with pytest.raises(TutlibError, match="tuple or a list"):
        cut(model, stage)


class ResidualModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.second = nn.Linear(2, 2)
        self.head = nn.Linear(2, 2)

    def forward(self, inputs):
        return self.head(self.second(self.first(inputs)) + inputs)


@pytest.mark.parametrize(
    ("stage", "message"), [("second", "skip connection"), ("stem", "from: second, head")]
)
def test_cut_rejects_an_invalid_stage(stage, message):
    with pytest.raises(TutlibError, match=message):
        cut(ResidualModel(), stage)
