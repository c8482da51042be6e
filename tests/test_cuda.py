"""The CUDA path. Without such a GPU, these tests run on a simulated one."""

import copy

import pytest
import torch
from torch import nn
from training_helpers import make_text_loader, make_transformer

from tutlib import adapt
from tutlib.data import Batches, Preprocess, flip_and_shift, load
from tutlib.features import extract_features
from tutlib.inference import evaluate
from tutlib.models import small_cnn
from tutlib.models.digits import fast_digit_features
from tutlib.train import classification_loss, fit

pytestmark = pytest.mark.usefixtures("gpu")


def make_batches():
    inputs = torch.randn(404, 8)
    return Batches(inputs, (inputs[:, 0] > 0).long(), batch_size=8)  # Each epoch ends on a short batch.


def make_network():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 2)).cuda()


def load_digits():
    train = load("mnist_sample")[0].sample(2000)
    return train, Batches(train.images, train.labels, prepare=Preprocess(28), augment=flip_and_shift)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real CUDA GPU")
@pytest.mark.parametrize("resident_bytes", [0, 2**30])
@pytest.mark.parametrize("adapts_domain", [False, True])
def test_no_step_waits_for_the_gpu(monkeypatch, resident_bytes, adapts_domain):
    monkeypatch.setattr("tutlib.data.batches.RESIDENT_BYTES", resident_bytes)
    train, batches = load_digits()
    model = adapt.DomainAdversarial(*fast_digit_features()).cuda()
    loss = classification_loss
    if adapts_domain:
        batches = adapt.domain_batches(train, train.images)
        loss = adapt.self_training_loss
    layouts = set()
    model.features[1].register_forward_hook(
        lambda _, __, maps: layouts.add((maps.element_size(), maps.stride(1)))
    )

    def compute_loss_without_sync(model, batch, progress):
        torch.cuda.set_sync_debug_mode("error" if 0 < progress < 0.9 else "default")
        return loss(model, batch, progress)

    try:
        assert fit(model, batches, compute_loss_without_sync, steps=15).steps_done == 15
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert layouts == {(2, 1)}  # half precision, channels last
    assert getattr(batches, "first", batches).columns[0].is_cuda == bool(resident_bytes)


def test_gpu_without_bfloat16_trains_in_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    train, batches = load_digits()
    model = small_cnn(device="cuda")
    dtypes = set()
    model.head.register_forward_hook(lambda _, __, logits: dtypes.add(logits.dtype))
    fit(model, batches, steps=150, lr=0.01)
    assert dtypes == {torch.float16}
    assert evaluate(model, train.images, train.labels, batches.prepare) > 0.8


def test_resumed_run_equals_an_uninterrupted_run(tmp_path):
    batches = make_batches()
    expected = make_network()
    interrupted = copy.deepcopy(expected)
    resumed = make_network()

    def interrupt_training(epoch):
        if epoch == 2:
            raise KeyboardInterrupt

    fit(expected, batches, epochs=6)
    with pytest.raises(KeyboardInterrupt):
        fit(interrupted, batches, before_epoch=interrupt_training, checkpoint=tmp_path / "run.pt", epochs=6)
    fit(resumed, batches, checkpoint=tmp_path / "run.pt", epochs=6)
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict())


def test_dictionary_batches_move_to_the_gpu(tmp_path):
    model = make_transformer("BertForSequenceClassification").cuda()
    loader = make_text_loader(torch.arange(10) % 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    history = fit(model, loader, epochs=2, optimizer=optimizer, val=loader, checkpoint=tmp_path / "run.pt")
    assert evaluate(model, loader) == history.epochs["val_accuracy"][-1]
    assert extract_features(model, loader).shape == (10, 8)


def test_loaded_transformer_uses_no_kernel_from_the_hub(tmp_path):
    model = make_transformer("BertForSequenceClassification")
    model.save_pretrained(tmp_path)
    loaded_model = type(model).from_pretrained(tmp_path).cuda().train()
    assert not getattr(loaded_model, "use_kernels", False)


def test_first_float16_step_updates_the_weights(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    model = nn.Linear(1, 2, bias=False).cuda()
    nn.init.zeros_(model.weight)
    # The gradient is 100 × (0.5 − label), which overflows float16 at the initial loss scale of 65,536.
    batches = Batches(torch.full((4, 1), 100.0), torch.zeros(4, dtype=torch.long))
    fit(model, batches, steps=1, optimizer=torch.optim.SGD(model.parameters(), lr=0.1), schedule="constant")
    torch.testing.assert_close(model.weight.cpu(), torch.tensor([[5.0], [-5.0]]))
