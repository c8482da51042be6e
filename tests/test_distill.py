import numpy as np
import pytest
import torch
from model_helpers import UnusedLayerModel, count_forward_hooks
from scipy.special import rel_entr, softmax
from torch import nn

from tutlib import TutlibError, distill
from tutlib.data import Batches
from tutlib.models import small_cnn
from tutlib.train import fit


@pytest.mark.parametrize("temperature, alpha", [(1, 1), (4, 0.9), (10, 0.3)])
def test_distillation_agrees_with_scipy(temperature, alpha):
    logits = torch.randn(4, 5)
    teacher_logits = 5 * torch.randn(4, 5)
    labels = torch.tensor([2, -1, 0, -1])
    probabilities = softmax(logits.numpy() / temperature, 1)
    teacher_probabilities = softmax(teacher_logits.numpy() / temperature, 1)
    divergence = rel_entr(teacher_probabilities, probabilities).sum() / 4
    cross_entropy = -np.log(softmax(logits.numpy(), 1)[[0, 2], [2, 0]]).mean()
    expected = alpha * temperature**2 * divergence + (1 - alpha) * cross_entropy

    loss = distill.Distillation(temperature, alpha)
    terms = loss(nn.Identity(), (logits, labels, teacher_logits), 0)
    assert terms["loss"].item() == pytest.approx(expected, rel=1e-4)
    no_labels = torch.full_like(labels, distill.UNLABELLED)
    assert loss(nn.Identity(), (logits, no_labels, teacher_logits), 0)["hard"] == 0


def test_attention_matches_hand_arithmetic():
    features = torch.tensor([3.0, 4]).sqrt().view(1, 1, 1, 2).expand(1, 5, 1, 2)
    assert distill.attention_map(7 * features).flatten().tolist() == pytest.approx([0.6, 0.8])
    teacher_features = torch.tensor([9.0, 9, 0, 0]).view(1, 1, 1, 4).expand(1, 2, 2, 4)
    assert distill.attention_loss(features, teacher_features).item() == pytest.approx((0.4**2 + 0.8**2) / 2)


@pytest.mark.parametrize("use_hints, adapter_tensor_count", [(True, 2), (False, 0)])
def test_feature_matching_across_shapes_trains_the_student_and_not_the_teacher(
    use_hints, adapter_tensor_count
):
    teacher = small_cnn(widths=(8, 12, 20)).train()
    student = small_cnn(widths=(4, 6, 6))
    images = torch.randn(8, 3, 16, 16)
    teacher_maps = distill.layer_outputs(teacher, "stage1", images)
    base = distill.Distillation(alpha=0)
    if use_hints:
        loss = distill.Hints(base, student, images, {"stage2": 12})
    else:
        loss = distill.AttentionTransfer(base, ["stage2"], 100)
    initial_state = {name: parameter.clone() for name, parameter in loss.named_parameters()}

    batches = Batches(images, torch.zeros(8).long(), torch.zeros(8, 10), teacher_maps)
    history = fit(student, batches, loss, steps=15, lr=0.01, weight_decay=0)

    assert history.steps["features"][-1] < 0.99 * history.steps["features"][0]
    changed = [name for name, value in loss.named_parameters() if not value.equal(initial_state[name])]
    assert len(changed) == adapter_tensor_count
    assert count_forward_hooks(student) == 0
    assert count_forward_hooks(teacher) == 0
    assert not teacher_maps.requires_grad
    assert not teacher.stem[1].running_mean.any()


def test_hints_rejects_an_unknown_layer_and_leaves_no_hook():
    student = small_cnn()
    with pytest.raises(TutlibError, match="stage9.*stage1.*stage2"):
        distill.Hints(distill.Distillation(), student, torch.randn(2, 3, 16, 16), {"stem": 4, "stage9": 4})
    assert count_forward_hooks(student) == 0


def test_a_layer_that_is_never_called_is_rejected():
    model = UnusedLayerModel()
    inputs = torch.randn(2, 2)
    batch = (inputs, torch.zeros(2).long(), torch.zeros(2, 3), torch.zeros(2, 3, 1, 1))
    message = "never calls layer 'unused'"
    with pytest.raises(TutlibError, match=message):
        distill.layer_outputs(model, "unused", inputs)
    with pytest.raises(TutlibError, match=message):
        distill.Hints(distill.Distillation(), model, inputs, {"unused": 3})
    with pytest.raises(TutlibError, match=message):
        distill.AttentionTransfer(distill.Distillation(), ["unused"], 1)(model, batch, 0)
