import copy
import pickle

import pytest
import torch
from model_helpers import parametrize_families

from tutlib import TutlibError
from tutlib.data import Batches
from tutlib.freezing import discriminative_groups, freeze, freeze_first, freezing_summary, thaw_next, unfreeze
from tutlib.models import find_head, replace_head, small_cnn
from tutlib.train import fit


@parametrize_families
def test_only_a_new_head_trains_on_a_frozen_model(family):
    model = family.build_model()
    replace_head(model, 5, hidden=8)
    head = replace_head(model, 3, hidden=6)
    freeze_first(model, family.stage_count + 1)
    initial_state = copy.deepcopy(model.state_dict())
    fit(model, Batches(family.generate_inputs(), torch.tensor([0, 2])), steps=1)
    changed = {name for name, value in model.state_dict().items() if not value.equal(initial_state[name])}
    assert changed == set(head.state_dict(prefix=f"{find_head(model)}."))
    assert len(changed) == 4


def copy_by_pickling(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("copy_model", [lambda model: model, copy.deepcopy, copy_by_pickling])
def test_freeze_persists_through_train_and_copies_until_unfreeze(copy_model):
    model = copy_model(freeze(freeze(small_cnn())))
    inputs = torch.randn(4, 3, 16, 16)
    running_mean = model.stem[1].running_mean

    model.train()
    model(inputs)
    assert not running_mean.any()
    assert not any(parameter.requires_grad for parameter in model.parameters())

    unfreeze(model, statistics=False)
    model(inputs)
    assert not running_mean.any()
    assert all(parameter.requires_grad for parameter in model.parameters())

    unfreeze(model)
    model(inputs)
    assert running_mean.any()


def test_thaw_next_unfreezes_from_the_output():
    model = freeze(small_cnn())
    assert [thaw_next(model), thaw_next(model)] == ["head", "stage2"]
    assert [row["statistics"] for row in freezing_summary(model).values()] == ["held", "held", "live", "none"]
    assert [thaw_next(model) for _ in range(3)] == ["stage1", "stem", None]


def test_freezing_summary_reports_a_partly_frozen_stage():
    model = small_cnn(widths=(2, 4))
    freeze(model.stage1[0])
    frozen_count = 2 * 4 * 9 + 2 * 4
    trainable_count = 4 * 4 * 9 + 2 * 4
    assert freezing_summary(model)["stage1"] == {
        "parameters": frozen_count + trainable_count,
        "trainable": trainable_count,
        "statistics": "mixed",
    }


def test_freeze_first_rejects_too_many_stages():
    with pytest.raises(TutlibError, match="4 stages, got 5"):
        freeze_first(small_cnn(), 5)


def test_discriminative_groups_decay_toward_the_input():
    groups = discriminative_groups(small_cnn(), lr=8, decay=0.5)
    learning_rates = {group["name"]: group["lr"] for group in groups}
    assert learning_rates == {"stem": 1, "stage1": 2, "stage2": 4, "head": 8}
