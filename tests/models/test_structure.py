from model_helpers import parametrize_families
from torch import nn

from tutlib.freezing import discriminative_groups
from tutlib.models import small_cnn, stages


@parametrize_families
def test_stages_partition_the_parameters(family):
    model = family.build_model()
    model_stages = stages(model)
    assert len(model_stages) == family.stage_count + 2
    assert len(list(model_stages["head"].parameters())) == 2
    grouped_parameters = []
    for group in discriminative_groups(model, 1e-3):
        grouped_parameters += group["params"]
    assert sorted(map(id, grouped_parameters)) == sorted(map(id, model.parameters()))


def test_stages_begin_at_the_given_starts():
    assert list(stages(small_cnn(), starts=["stage2.1"])) == ["stem", "stage2.1", "head"]


def test_stages_assign_a_shared_parameter_to_the_first_stage():
    shared = nn.Linear(4, 4)
    blocks = [nn.Sequential(nn.Linear(4, 4), nn.Sequential(shared, nn.Linear(4, 4))) for _ in range(2)]
    model = nn.Sequential(nn.Linear(4, 4), *blocks, nn.Linear(4, 2))
    groups = discriminative_groups(model, 1e-3)
    assert [len(group["params"]) for group in groups] == [2, 6, 4, 2]
    assert {parameter for group in groups for parameter in group["params"]} == set(model.parameters())
