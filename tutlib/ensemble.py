"""Ensembles of whole networks, and of branches inside one network.

Example:
    ensemble = branch([preact_resnet(seed=seed) for seed in range(3)], at="group3")
    fit(ensemble, batches, members_loss, epochs=10)
    evaluate(Voting(ensemble), images, labels)
"""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutlib._training.arguments import convert_targets
from tutlib._utils.errors import TutlibError
from tutlib.data.batches import Batch
from tutlib.models.forward import get_logits


class Ensemble(nn.Module):
    """Several classifiers on the same inputs. Calling it returns their logits, (N, members, classes).

    Args:
        members: Each returns logits (N, classes).
        trunk: Shared layers, whose output every member reads. By default the members read the inputs.
    """

    def __init__(self, members: Sequence[nn.Module], trunk: nn.Module | None = None) -> None:
        super().__init__()
        self.trunk = nn.Identity() if trunk is None else trunk
        self.members = nn.ModuleList(members)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.trunk(inputs)
        logits = [get_logits(member(features)) for member in self.members]  # (N, classes) each
        return torch.stack(logits, dim=1)


def branch(networks: Sequence[nn.Sequential], at: str) -> Ensemble:
    """Build an ensemble whose members share their first layers.

    Paper: https://arxiv.org/abs/1511.06314

    Args:
        networks: Networks of one architecture. Their layers are used, not copied.
        at: The name of the first child that is not shared.

    Returns:
        An ensemble whose trunk is the start of `networks[0]`, and whose members are the rest of each network.
    """
    names = [name for name, _ in networks[0].named_children()]
    if at not in names:
        raise TutlibError(f"at must be one of {', '.join(names)}, got {at!r}.")
    index = names.index(at)
    trunk = networks[0][:index]
    members = [network[index:] for network in networks]
    return Ensemble(members, trunk)


def soft_vote(logits: Tensor) -> Tensor:
    """Average the members' probabilities.

    Args:
        logits: (N, members, classes).

    Returns:
        Probabilities, (N, classes).
    """
    probabilities = logits.softmax(2)
    return probabilities.mean(1)


def hard_vote(logits: Tensor) -> Tensor:
    """Choose the class that the most members predict. The soft vote breaks a tie.

    Args:
        logits: (N, members, classes).

    Returns:
        Class indices, (N,).
    """
    predictions = logits.argmax(2)  # (N, members)
    vote_counts = F.one_hot(predictions, logits.shape[2]).sum(1)  # (N, classes)
    tie_breaker = soft_vote(logits) / 2  # Less than one vote.
    return (vote_counts + tie_breaker).argmax(1)


class Voting(nn.Module):
    """An ensemble as an ordinary classifier, with no new parameters. Its logits (N, classes) are log `soft_vote`.

    Args:
        ensemble: Returns logits (N, members, classes).
    """

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.ensemble = ensemble

    def forward(self, inputs: Tensor) -> Tensor:
        probabilities = soft_vote(self.ensemble(inputs))  # (N, classes)
        return probabilities.clamp_min(1e-30).log()


def members_loss(model: Ensemble, batch: Batch, progress: float) -> Tensor:
    """The mean of the members' own cross-entropies, for `fit`.

    Args:
        model: The ensemble.
        batch: (inputs, labels). An optional third column, (N, members), weights each row for each member.
        progress: The completed fraction of training. It is not used.

    Returns:
        A scalar.
    """
    inputs, labels = batch[:2]
    labels = convert_targets(labels)  # (N,)
    logits = model(inputs).transpose(1, 2)  # (N, classes, members)
    member_labels = labels[:, None].expand(-1, logits.shape[2])  # (N, members)
    losses = F.cross_entropy(logits, member_labels, reduction="none")  # (N, members)
    if len(batch) > 2:
        row_weights = batch[2]
        losses = losses * row_weights
    return losses.mean()


def bootstrap_weights(rows: int, members: int, seed: int = 0) -> Tensor:
    """Bagging as weights for `members_loss`: each member draws `rows` rows with replacement.

    Args:
        rows: The number of training rows.
        members: The number of members.
        seed: The seed of the draws.

    Returns:
        How often each member drew each row, (rows, members).
    """
    generator = torch.Generator().manual_seed(seed)
    indices = torch.randint(rows, (rows, members), generator=generator)
    counts = torch.zeros(rows, members)
    return counts.scatter_add(0, indices, torch.ones(rows, members))


def disagreement(logits: Tensor) -> float:
    """Measure the diversity of an ensemble.

    Args:
        logits: (N, members, classes), with at least two members.

    Returns:
        The fraction of inputs on which two members predict different classes, averaged over all pairs.
    """
    predictions = logits.argmax(2).T  # (members, N)
    pairs = itertools.combinations(predictions, 2)
    mismatches = torch.stack([first != second for first, second in pairs])  # (pairs, N)
    return mismatches.float().mean().item()
