import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from tutlib import TutlibError, adapt
from tutlib.data import load
from tutlib.models import load_backbone
from tutlib.models.digits import deep_digit_features, fast_digit_features, paper_digit_features
from tutlib.train import fit


def compute_energy(x):
    return adapt.reverse_gradient(x, 0.5).square().sum()


def differentiate_eagerly(x):
    return torch.autograd.grad(compute_energy(x), x)[0]


def differentiate_under_autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return torch.autograd.grad(compute_energy(x @ torch.eye(2)), x)[0]


def differentiate_compiled(x):
    compiled = torch.compile(compute_energy, backend="aot_eager", fullgraph=True)
    return torch.autograd.grad(compiled(x), x)[0]


@pytest.mark.parametrize(
    "differentiate",
    [
        differentiate_eagerly,
        differentiate_under_autocast,
        differentiate_compiled,
        torch.func.vmap(torch.func.grad(compute_energy)),
        torch.func.jacrev(compute_energy),
    ],
)
def test_reverse_gradient_keeps_the_value_and_negates_the_gradient(differentiate):
    x = torch.tensor([[1.0, -2], [0.5, 4]], requires_grad=True)
    assert compute_energy(x) == 21.25
    assert differentiate(x).equal(-x)


def test_ramp_equals_tanh():
    actual = [adapt.ramp(progress) for progress in (0, 0.1, 1)]
    assert actual == pytest.approx([0, math.tanh(0.5), math.tanh(5)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unbiased", [False, True])
def test_mmd_agrees_with_loops(seed, unbiased):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(5 + seed, 3))
    y = generator.normal(1, 2, size=(4, 3))
    bandwidth = np.mean([((a - b) ** 2).sum() for a, b in itertools.combinations([*x, *y], 2)])

    def compute_mean_kernel(pairs):
        values = []
        for a, b in pairs:
            for scale in (0.25, 0.5, 1, 2, 4):
                values.append(math.exp(-((a - b) ** 2).sum() / (scale * bandwidth)))
        return np.mean(values)

    expected = -2 * compute_mean_kernel(itertools.product(x, y))
    for sample in (x, y):
        pairs = itertools.permutations(sample, 2) if unbiased else itertools.product(sample, sample)
        expected += compute_mean_kernel(pairs)
    assert adapt.mmd(torch.tensor(x), torch.tensor(y), unbiased=unbiased).item() == pytest.approx(expected)
    shifted = adapt.mmd(torch.tensor(x + 1000).float(), torch.tensor(y + 1000).float(), unbiased=unbiased)
    assert shifted.item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("rows", [torch.zeros(6, 3), torch.full((6, 3), 0.1), torch.eye(3).repeat(2, 1)])
def test_mmd_is_finite_on_constant_and_duplicated_rows(rows):
    x = rows.clone().requires_grad_()
    value = adapt.mmd(x, rows[:3])
    value.backward()
    assert value.item() == pytest.approx(0, abs=1e-6)
    assert x.grad.isfinite().all()


def test_mmd_never_builds_an_n_by_n_by_d_tensor():
    sizes = []

    class SizeRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            if isinstance(result, torch.Tensor):
                sizes.append(result.numel())
            return result

    with SizeRecorder():
        adapt.mmd(torch.randn(50, 400, requires_grad=True), torch.randn(50, 400)).backward()
    assert max(sizes) <= 5 * 100**2


def build_resnet_features():
    model, _ = load_backbone("resnet18", classes=0)
    return model, 512


@pytest.mark.parametrize(
    "build_features", [fast_digit_features, deep_digit_features, paper_digit_features, build_resnet_features]
)
@pytest.mark.parametrize("loss", [adapt.dann_loss, adapt.self_training_loss, adapt.mmd_loss])
def test_any_extractor_trains_on_domains_of_unequal_size(build_features, loss):
    _, digits = load("mnist_sample")
    source, target = digits.split(17, 11)
    model = adapt.DomainAdversarial(*build_features())
    initial_weight = next(model.features.parameters()).clone()
    batches = adapt.domain_batches(source, 255 - target.images, batch_size=8)
    fit(model, batches, loss, epochs=1, weight_decay=0)
    assert not next(model.features.parameters()).equal(initial_weight)


def test_domain_loss_is_ln_2_at_chance_level_for_unequal_batch_sizes():
    model = adapt.DomainAdversarial(nn.Identity(), 3)
    for parameter in model.domain_head.parameters():
        nn.init.zeros_(parameter)
    batch = (torch.randn(9, 3), torch.zeros(9).long(), torch.randn(2, 3))
    terms = adapt.dann_loss(model, batch, 0.5)
    assert terms["domain_loss"].item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("loss, ignores_target", [(adapt.source_only_loss, True), (adapt.dann_loss, False)])
def test_only_source_only_loss_ignores_the_target_images(loss, ignores_target):
    _, digits = load("mnist_sample")
    source, first_target, second_target = digits.split(24, 24, 24)

    def train_weights(target):
        torch.manual_seed(0)
        model = adapt.DomainAdversarial(*fast_digit_features())
        fit(model, adapt.domain_batches(source, target.images, 8), loss, epochs=1)
        return torch.cat([value.flatten().float() for value in model.state_dict().values()])

    assert torch.equal(train_weights(first_target), train_weights(second_target)) == ignores_target


def test_domain_batches_rejects_a_labeled_target():
    _, digits = load("mnist_sample")
    with pytest.raises(TutlibError, match="got ImageSet.*labels"):
        adapt.domain_batches(digits, digits)


def test_collapse_report_names_the_dominant_class():
    assert adapt.collapse_report(torch.randn(1000, 10)) is None
    assert "class 3" in adapt.collapse_report(torch.randn(1000, 10) + 3 * torch.eye(10)[3])


def test_domain_accuracy_exceeds_chance_only_under_a_shift():
    assert adapt.domain_accuracy(torch.randn(2000, 5), torch.randn(400, 5)) == pytest.approx(0.5, abs=0.08)
    assert adapt.domain_accuracy(torch.randn(200, 5), torch.randn(200, 5) + 3) > 0.95
