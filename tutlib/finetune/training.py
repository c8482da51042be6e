"""The recipe of `finetune`: probe, tune if that can help, fit on all the data, and score held-out images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tutlib._utils.devices import get_device
from tutlib._utils.distributed import run_on_main_process
from tutlib._utils.errors import TutlibError
from tutlib.classifier import Classifier
from tutlib.data.splits import draw_validation_split
from tutlib.data.transforms import Preprocess
from tutlib.features import extract_features
from tutlib.finetune.backbones import FeatureSet, assemble_model
from tutlib.finetune.config import AUTOMATIC_BACKBONE, FinetuneConfig
from tutlib.finetune.dataset import Dataset
from tutlib.finetune.evaluation import Scores, compute_scores, count_effective_images
from tutlib.finetune.phases import (
    Candidate,
    build_candidate,
    can_show_gain,
    run_tuning_phases,
    select_candidate,
)
from tutlib.finetune.probing import Probe, compute_learning_curve, fit_probe_on, gather_features, select_probe
from tutlib.inference import infer
from tutlib.metrics import Accuracy, balanced_accuracy, fit_temperature
from tutlib.models.modification import set_head
from tutlib.models.structure import find_head
from tutlib.models.weights import get_timm_name
from tutlib.outliers import fit_outlier_detector

# With fewer training images, tuning is not worth its time beside a second backbone.
MIN_AUTOMATIC_TUNING_COUNT = 1000


@dataclass
class TrainingResult:
    classifier: Classifier
    backbone_name: str
    split: str  # The held-out split that is reported: "test" if there is one, else "validation".
    logits: Tensor  # On that split, from a model that was not trained on it.
    probe: Probe  # Fitted on the training split.
    candidates: list[Candidate]
    learning_curve: dict[int, float]
    selection_count: int  # The number of images that the candidates were compared on.
    is_score_independent: bool  # False if there were too few images to compare them on others than `split`.

    def describe(self) -> dict[str, Any]:
        """Return the entries of metrics.json that say how the model was chosen."""
        return {
            "backbone": self.backbone_name,
            "selection_count": self.selection_count,
            "independent_score": self.is_score_independent,
        }


def train_classifier(
    model: nn.Module,
    prepare: Preprocess,
    dataset: Dataset,
    config: FinetuneConfig,
    work_directory: Path,
    log: Callable[[str], None],
) -> TrainingResult:
    """Train on `dataset`. `model` is the pretrained `config.tuned_backbone`, and is changed."""
    split = "test" if len(dataset.splits["test"]) else "validation"
    scored_indices = dataset.splits[split]
    validation = dataset.splits["validation"]

    # 1. Fit a head on frozen features.
    probe, model_features = select_probe(model, prepare, dataset, config, work_directory, log)
    learning_curve = compute_learning_curve(probe, dataset, config.seed)
    validation_logits = probe.compute_logits(validation)
    learning_curve[len(probe.indices)] = balanced_accuracy(validation_logits, dataset.labels[validation])
    candidates = [build_candidate("head only", validation_logits, dataset)]

    # 2. Tune a backbone, and compare the candidates on images that are not the reported ones.
    tuning_dataset = dataset
    if should_tune(probe, dataset, config):
        tuning_dataset = reserve_scored_split(dataset, config.seed)
        head_only = _start_tuning(model, model_features, probe, tuning_dataset)
        log(f"{head_only.name}: balanced accuracy {head_only.scores} on validation")
        candidates = run_tuning_phases(model, head_only, tuning_dataset, prepare, config, work_directory, log)
    selected = select_candidate(candidates)

    # 3. Finish the selected model, and score it.
    if selected.history is None:
        final_probe = fit_probe_on(probe.feature_sets, dataset, _get_all_training_indices(dataset))
        model = assemble_model(probe.feature_sets, final_probe.head, get_device(model))
        backbone_name = probe.name
        logits = final_probe.compute_logits(scored_indices) if split == "test" else validation_logits
        reference_indices = final_probe.indices
        reference_features = gather_features(probe.feature_sets, reference_indices)
    else:
        selection_labels = dataset.labels[tuning_dataset.splits["validation"]]
        _scale_head(model, 1 / fit_temperature(selected.logits, selection_labels))
        backbone_name = config.tuned_backbone
        logits = run_on_main_process(infer, model, dataset.images.subset(scored_indices), prepare)
        reference_indices = tuning_dataset.splits["train"]
        reference_images = dataset.images.subset(reference_indices)
        reference_features = run_on_main_process(extract_features, model, reference_images, prepare)

    # 4. Record what the training images look like, so that `predict` can mark others.
    is_plain_model = selected.history is not None or config.backbone != AUTOMATIC_BACKBONE
    timm_name = get_timm_name(backbone_name) if is_plain_model else None
    classifier = Classifier(model, timm_name, dataset.classes, prepare, dataset.intensity_ranges)
    classifier.outlier_detector = fit_outlier_detector(
        reference_features, dataset.labels[reference_indices], dataset.groups[reference_indices]
    )
    is_score_independent = split == "test" or len(candidates) == 1 or tuning_dataset is not dataset
    selection_count = len(selected.logits)
    return TrainingResult(
        classifier,
        backbone_name,
        split,
        logits,
        probe,
        candidates,
        learning_curve,
        selection_count,
        is_score_independent,
    )


def should_tune(probe: Probe, dataset: Dataset, config: FinetuneConfig) -> bool:
    """Whether the validation split could show a gain, at the probe's leave-one-out recalls."""
    if config.epochs is not None:
        return config.epochs > 0
    if config.backbone == AUTOMATIC_BACKBONE and len(probe.indices) < MIN_AUTOMATIC_TUNING_COUNT:
        return False
    scores = compute_scores(
        probe.leave_one_out_logits, dataset.labels[probe.indices], dataset.groups[probe.indices]
    )
    validation_labels = dataset.labels[dataset.splits["validation"]]
    validation_groups = dataset.groups[dataset.splits["validation"]]
    expected_recalls = {}
    for label in validation_labels.unique().tolist():
        count = count_effective_images(validation_groups[validation_labels == label])
        expected_recalls[label] = Accuracy(scores.recalls[label], count)
    return can_show_gain(Scores(scores.accuracy, expected_recalls))


def reserve_scored_split(dataset: Dataset, seed: int) -> Dataset:
    """Return the dataset to tune on. If the validation split is the reported one, another is drawn."""
    if len(dataset.splits["test"]):
        return dataset
    try:
        train, validation = draw_validation_split(
            dataset.splits["train"], dataset.labels, dataset.groups, seed
        )
    except TutlibError:
        return dataset  # There are too few images for a third split, which the metrics then say.
    return replace(dataset, splits=dataset.splits | {"train": train, "validation": validation})


def _start_tuning(model: nn.Module, model_features: FeatureSet, probe: Probe, dataset: Dataset) -> Candidate:
    """Give `model` a head for its own features, and return the probe as the candidate to beat."""
    train = dataset.splits["train"]
    main_features = FeatureSet(model_features.name, model, model_features.get_main_features())
    set_head(model, fit_probe_on([main_features], dataset, train).head)
    logits = fit_probe_on(probe.feature_sets, dataset, train).compute_logits(dataset.splits["validation"])
    return build_candidate("head only", logits, dataset)


def _get_all_training_indices(dataset: Dataset) -> Tensor:
    """Return every image that the user gave for training. A rare class needs them all."""
    if not dataset.has_drawn_validation:
        return dataset.splits["train"]
    return torch.cat([dataset.splits["train"], dataset.splits["validation"]])


@torch.no_grad()
def _scale_head(model: nn.Module, factor: float) -> None:
    for parameter in model.get_submodule(str(find_head(model))).parameters():
        parameter.mul_(factor)
