import copy

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from training_helpers import (
    assert_same_weights,
    make_data,
    make_loader,
    make_network,
    make_text_loader,
    make_transformer,
)

from tutlib import TutlibError
from tutlib.inference import evaluate, infer


def test_infer_preserves_modes_and_statistics():
    model = make_network().train()
    model[2].eval()
    initial_model = copy.deepcopy(model)
    infer(model, torch.randn(5, 4))
    assert [layer.training for layer in model] == [True, True, False, True]
    assert_same_weights(model, initial_model)


def test_infer_accepts_loaders():
    inputs, labels = make_data(17)
    model = make_network().eval()
    loader = make_loader(inputs, labels)
    dictionaries = [{"index": 3, "label": batch[1], "image": batch[0]} for batch in loader]
    for source in (loader, list(loader), iter(loader), dictionaries, DataLoader(inputs, batch_size=8)):
        torch.testing.assert_close(infer(model, source, torch.neg), model(-inputs))


def test_evaluate_takes_the_labels_from_the_same_pass():
    inputs = torch.randn(50, 4)
    labels = inputs.argmax(1)
    labels[:10] = inputs[:10].argmin(1)
    actual = evaluate(nn.Identity(), make_loader(inputs, labels, shuffle=True))
    assert (actual, actual.count) == (0.8, 50)
    assert evaluate(nn.Identity(), make_loader(inputs), labels) == 0.8


def test_evaluate_rejects_missing_or_misaligned_labels():
    inputs, labels = make_data()
    for source, given_labels, message in [
        (inputs, None, "needs labels"),
        (make_loader(inputs), None, "needs labels"),
        (make_loader(inputs, shuffle=True), labels, "shuffle=True"),
        (make_loader(inputs, labels), 1 - labels, "differ"),
        (TensorDataset(inputs, labels), None, "DataLoader"),
        (iter([]), None, "no inputs"),
    ]:
        with pytest.raises(TutlibError, match=message):
            evaluate(make_network(), source, given_labels)


@pytest.mark.parametrize("return_dict", [True, False])
def test_hugging_face_classifier_is_scored_by_its_logits(return_dict):
    model = make_transformer("BertForSequenceClassification", num_labels=3).eval()
    labels = torch.arange(10) % 3
    loader = make_text_loader(labels)
    expected = torch.cat([model(**batch).logits for batch in loader])
    model.config.return_dict = return_dict
    torch.testing.assert_close(infer(model, loader), expected)
    assert evaluate(model, loader) == (expected.argmax(1) == labels).sum().item() / 10


def test_infer_rejects_outputs_of_varying_shape():
    with pytest.raises(TutlibError, match=r"\(4, 20\) and \(6, 20\)"):
        infer(make_transformer("LlamaForCausalLM"), make_text_loader())
