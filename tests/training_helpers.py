"""Small models and datasets, and the hand-written loop that `fit` is compared with."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def make_data(row_count=40):
    inputs = torch.randn(row_count, 4)
    return inputs, (inputs[:, 0] > 0).long()


def make_loader(*columns, batch_size=8, **options):
    return DataLoader(TensorDataset(*columns), batch_size=batch_size, **options)


def make_network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 2))


def make_transformer(class_name, **options):
    """A one-layer Hugging Face model with random weights."""
    import transformers

    model_class = getattr(transformers, class_name)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    return model_class(model_class.config_class(vocab_size=20, pad_token_id=0, **sizes | options))


def make_text_loader(labels=None, **options):
    """Ten sequences of 3 to 7 tokens, padded per batch. Without `labels`, the tokens are the labels."""
    from transformers import BatchEncoding

    sequences = [torch.randint(1, 20, (3 + index // 2,)) for index in range(10)]

    def collate_indices(indices):
        input_ids = nn.utils.rnn.pad_sequence([sequences[index] for index in indices], batch_first=True)
        batch_labels = input_ids.masked_fill(input_ids == 0, -100) if labels is None else labels[indices]
        return BatchEncoding(
            {"input_ids": input_ids, "attention_mask": (input_ids != 0).long(), "labels": batch_labels}
        )

    return DataLoader(range(10), batch_size=4, collate_fn=collate_indices, **options)


def compute_cross_entropy(model, batch, progress=None):
    return F.cross_entropy(model(batch[0]), batch[1])


def train_by_hand(model, loader, optimizer, epochs, compute_loss=compute_cross_entropy):
    model.train()
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            compute_loss(model, batch).backward()
            optimizer.step()


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)
