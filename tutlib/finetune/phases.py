"""The tuning phases: unfreeze more stages, for as long as the validation split shows that it helps."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutlib._utils.devices import get_device
from tutlib._utils.distributed import run_on_main_process
from tutlib._utils.errors import TutlibError
from tutlib.data.batches import Batch, Batches, Transform
from tutlib.data.disk import DiskRows, write_rows
from tutlib.data.transforms import shift
from tutlib.features import CacheSizeError, compute_activation_batches
from tutlib.finetune.config import FinetuneConfig
from tutlib.finetune.dataset import Dataset
from tutlib.finetune.evaluation import Scores, compute_scores
from tutlib.freezing import discriminative_groups, freeze, unfreeze
from tutlib.inference import infer
from tutlib.models.structure import stages
from tutlib.models.tracing import cut
from tutlib.train import History, fit

UNFROZEN_FRACTIONS = (0.25, 0.5, 1.0)
DEFAULT_EPOCHS = 4
BATCH_SIZES = (8, 32)  # The least and the most.
MAX_BATCH_PIXELS = 12 * 224**2  # Bounds the memory of the activations that a backward pass keeps.
MAX_CACHE_BYTES = 8 * 2**30


@dataclass
class Candidate:
    """A model that a phase produced, with its results on the validation split."""

    name: str
    logits: Tensor
    scores: Scores
    history: History | None = None  # None for the head alone.


def build_candidate(name: str, logits: Tensor, dataset: Dataset, history: History | None = None) -> Candidate:
    indices = dataset.splits["validation"]
    return Candidate(
        name, logits, compute_scores(logits, dataset.labels[indices], dataset.groups[indices]), history
    )


def select_candidate(candidates: list[Candidate]) -> Candidate:
    """Return the candidate with the best balanced accuracy, and in a tie the earliest."""
    return max(candidates, key=lambda candidate: candidate.scores.balanced_accuracy)


def can_show_gain(scores: Scores) -> bool:
    """Whether halving the balanced error would gain two standard errors. With equal classes, that takes 16 errors."""
    gain = (1 - scores.balanced_accuracy) / 2
    return gain >= 2 * scores.noise - 1e-9


def run_tuning_phases(
    model: nn.Module,
    head_only: Candidate,
    dataset: Dataset,
    prepare: Transform,
    config: FinetuneConfig,
    work_directory: Path,
    log: Callable[[str], None],
) -> list[Candidate]:
    """Run the phases in turn, and leave the selected candidate's weights in `model`.

    A number in `config.epochs` forces every phase. With None, a phase runs only if validation could show its
    gain, and only if the phase before it gained more than one standard error.

    Returns:
        All candidates, `head_only` first.
    """
    candidates = [head_only]
    if config.epochs == 0:
        return candidates
    is_automatic = config.epochs is None
    for phase_index, first_stage in enumerate(_list_first_stages(model)):
        best = select_candidate(candidates)
        if is_automatic and not can_show_gain(best.scores):
            log("The validation split has too few errors, or too small a class, to show that tuning helps.")
            break
        best_weights = copy.deepcopy(model.state_dict())
        checkpoint = work_directory / f"phase{phase_index}.pt"
        epochs = config.epochs or DEFAULT_EPOCHS
        tuned = _run_phase(
            model, first_stage, dataset, prepare, epochs, config.seed + phase_index, checkpoint
        )
        log(f"{tuned.name}: balanced accuracy {tuned.scores} on validation")
        candidates.append(tuned)
        if select_candidate(candidates) is not tuned:
            model.load_state_dict(best_weights)
        gain = tuned.scores.balanced_accuracy - best.scores.balanced_accuracy
        if is_automatic and gain <= best.scores.noise:
            break
    return candidates


def logit_adjusted_loss(
    model: nn.Module, batch: Batch, progress: float, log_prior: Tensor
) -> dict[str, Tensor]:
    """Cross-entropy with the classes' log frequencies added to the logits, which keeps the model itself balanced.

    Menon et al., 2021: https://arxiv.org/abs/2007.07314
    """
    inputs, labels = batch
    logits = model(inputs)  # (N, classes)
    is_correct = logits.argmax(1) == labels
    return {"loss": F.cross_entropy(logits + log_prior, labels), "accuracy": is_correct.float().mean()}


def _get_batch_size(image_size: int) -> int:
    least, most = BATCH_SIZES
    return min(most, max(least, MAX_BATCH_PIXELS // image_size**2))


def _list_first_stages(model: nn.Module) -> list[str]:
    """Return the first unfrozen stage of each phase."""
    backbone_stages = list(stages(model))[:-1]
    stage_counts = sorted({math.ceil(fraction * len(backbone_stages)) for fraction in UNFROZEN_FRACTIONS})
    return [backbone_stages[-count] for count in stage_counts]


def _run_phase(
    model: nn.Module,
    first_stage: str,
    dataset: Dataset,
    prepare: Transform,
    epochs: int,
    seed: int,
    checkpoint: Path,
) -> Candidate:
    """Train from `first_stage` on. BatchNorm's statistics stay frozen, because the head was fitted with them."""
    train = dataset.splits["train"]
    validation = dataset.splits["validation"]
    inputs = dataset.images.subset(torch.cat([train, validation]))
    model_stages = stages(freeze(model))
    cache = _cache_stage_inputs(model, first_stage, inputs, prepare, checkpoint.with_suffix(".bin"))
    stage_names = list(model_stages)
    for name in stage_names[stage_names.index(first_stage) :]:
        unfreeze(model_stages[name], statistics=False)

    trainable_layers, inputs = cache or (model, inputs)
    batches = Batches(
        inputs.subset(slice(len(train))),
        dataset.labels[train],
        batch_size=_get_batch_size(dataset.images.row_shape[-1]),
        prepare=None if cache else prepare,
        augment=None if cache else shift,  # No mirroring: the images may show text.
        seed=seed,
    )
    validation_inputs = inputs.subset(slice(len(train), None))
    log_prior = (dataset.labels[train].bincount() / len(train)).log()
    has_batchnorm = any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules())
    lr = 3e-4 if has_batchnorm else 1e-4  # Transformers need a lower learning rate.
    decay = 0.1 ** (1 / (len(model_stages) - 1))  # The stem gets a tenth of the head's learning rate.
    history = fit(
        trainable_layers,
        batches,
        functools.partial(logit_adjusted_loss, log_prior=log_prior.to(get_device(model))),
        epochs=epochs,
        groups=discriminative_groups(model, lr, decay),
        val=(validation_inputs, dataset.labels[validation]),
        patience=2,
        monitor="val_balanced_accuracy",
        checkpoint=checkpoint,
        label=f"from {first_stage}",
    )
    logits = run_on_main_process(infer, trainable_layers, validation_inputs, batches.prepare)
    return build_candidate(f"tuned from {first_stage}", logits, dataset, history)


def _cache_stage_inputs(
    model: nn.Module, stage: str, images: DiskRows, prepare: Transform, path: Path
) -> tuple[nn.Module, DiskRows] | None:
    """Return the layers from `stage` on and their inputs on disk, or None if that cut is impossible or too large."""
    try:
        frozen_layers, trainable_layers = cut(model, stage)
    except TutlibError:
        return None
    try:
        activation_batches = compute_activation_batches(frozen_layers, images, prepare, MAX_CACHE_BYTES)
    except CacheSizeError:
        return None
    if not run_on_main_process(path.exists):
        run_on_main_process(write_rows, path, activation_batches)
    shape = infer(frozen_layers, images[:1], prepare).shape
    return trainable_layers, DiskRows(path, shape[1:], "float32", torch.arange(len(images)))
