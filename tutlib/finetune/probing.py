"""The first phase: a head on frozen features, with a second backbone only where the first leaves errors."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from tutlib._utils.devices import get_device
from tutlib._utils.distributed import all_gather_object, get_rank_and_world_size, run_on_main_process
from tutlib._utils.errors import TutlibError
from tutlib._utils.files import write_bytes
from tutlib.data.batches import Transform
from tutlib.data.image_set import draw_stratified_order
from tutlib.data.transforms import Preprocess
from tutlib.features import extract_features
from tutlib.finetune.backbones import CNN, TRANSFORMER, FeatureSet, load_cnn, load_transformer
from tutlib.finetune.config import AUTOMATIC_BACKBONE, FinetuneConfig
from tutlib.finetune.dataset import Dataset
from tutlib.finetune.head import cross_validate_head
from tutlib.inference import infer
from tutlib.metrics import balanced_accuracy

# The balanced leave-one-out error from which a second backbone is worth its time. Between the two limits, it is
# the error that amounts to MIN_ERROR_COUNT training images: a gain on fewer could not be told from noise.
MIN_ERROR_COUNT = 18
ERROR_LIMITS = (0.03, 0.12)


@dataclass
class Probe:
    """A head on the concatenated features of `feature_sets`, fitted on the images at `indices`."""

    feature_sets: list[FeatureSet]
    indices: Tensor
    head: nn.Linear
    leave_one_out_logits: Tensor  # (len(indices), classes)
    leave_one_out_loss: float
    leave_one_out_error: float  # One minus the balanced accuracy.

    @property
    def name(self) -> str:
        return " + ".join(feature_set.name for feature_set in self.feature_sets)

    def compute_logits(self, indices: Tensor) -> Tensor:
        return infer(self.head, gather_features(self.feature_sets, indices))


def gather_features(feature_sets: list[FeatureSet], indices: Tensor) -> Tensor:
    """Return the concatenated features (len(indices), D) of the images at `indices`."""
    return torch.cat([feature_set.features[indices] for feature_set in feature_sets], dim=1)


def fit_probe_on(feature_sets: list[FeatureSet], dataset: Dataset, indices: Tensor) -> Probe:
    """Fit a head on the images at `indices`. Every process gets the same one."""
    labels = dataset.labels[indices]
    result = run_on_main_process(
        cross_validate_head,
        gather_features(feature_sets, indices),
        labels,
        dataset.groups[indices],
        len(dataset.classes),
        torch.cat([feature_set.get_feature_weights() for feature_set in feature_sets]),
    )
    error = 1 - balanced_accuracy(result.leave_one_out_logits, labels)
    return Probe(
        feature_sets, indices, result.head, result.leave_one_out_logits, result.leave_one_out_loss, error
    )


def needs_second_backbone(error: float, image_count: int) -> bool:
    """Whether a balanced `error` on `image_count` training images leaves enough to gain."""
    lower_limit, upper_limit = ERROR_LIMITS
    return error >= min(upper_limit, max(lower_limit, MIN_ERROR_COUNT / image_count))


def select_probe(
    model: nn.Module,
    prepare: Preprocess,
    dataset: Dataset,
    config: FinetuneConfig,
    work_directory: Path,
    log: Callable[[str], None],
) -> tuple[Probe, FeatureSet]:
    """Choose the backbones by leave-one-out scores on the training split, so that no held-out image chooses.

    Returns:
        The best probe, and the features of the backbone that `model` has, which tuning starts from.
    """
    train = dataset.splits["train"]

    def extract_feature_set(name: str, backbone: nn.Module, filename: str) -> FeatureSet:
        backbone = backbone.to(get_device(model))
        return FeatureSet(
            name, backbone, _load_features(backbone, dataset, prepare, work_directory / filename)
        )

    def fit_and_log(*feature_sets: FeatureSet) -> Probe:
        probe = fit_probe_on(list(feature_sets), dataset, train)
        log(f"{probe.name}: balanced error {probe.leave_one_out_error:.1%} by leave-one-out cross-validation")
        return probe

    if config.backbone != AUTOMATIC_BACKBONE:
        feature_set = extract_feature_set(config.backbone, model, "features.pt")
        return fit_and_log(feature_set), feature_set

    cnn = extract_feature_set(CNN, load_cnn(prepare.size), "features.pt")
    probes = [fit_and_log(cnn)]
    if needs_second_backbone(probes[0].leave_one_out_error, len(train)):
        transformer = extract_feature_set(TRANSFORMER, load_transformer(prepare.size), "features2.pt")
        probes += [fit_and_log(transformer), fit_and_log(cnn, transformer)]
    return min(probes, key=lambda probe: probe.leave_one_out_loss), cnn


def _load_features(model: nn.Module, dataset: Dataset, prepare: Transform, path: Path) -> Tensor:
    """Return the features (N, D) of every image. Each process extracts a shard, unless a stopped run saved them."""
    if run_on_main_process(path.exists):
        return torch.load(path, weights_only=True)
    rank, world_size = get_rank_and_world_size()
    indices = torch.arange(len(dataset.images)).tensor_split(world_size)[rank]
    shard = torch.empty(0)
    if len(indices):
        shard = extract_features(model, dataset.images.subset(indices), prepare)
    features = torch.cat(all_gather_object(shard))
    if not features.isfinite().all():
        raise TutlibError("The backbone's features are not finite. Choose another backbone, size or device.")
    run_on_main_process(_save_features, features, path)
    return features


def _save_features(features: Tensor, path: Path) -> None:
    buffer = io.BytesIO()  # On a full disk, torch.save to a path raises a RuntimeError that names no cause.
    torch.save(features, buffer)
    write_bytes(path, buffer.getvalue())


def compute_learning_curve(probe: Probe, dataset: Dataset, seed: int) -> dict[int, float]:
    """Return the probe's balanced validation accuracy by its number of training images, for three subsets."""
    train = dataset.splits["train"]
    train = train[draw_stratified_order(dataset.labels[train], seed)]
    validation = dataset.splits["validation"]
    curve = {}
    for divisor in (8, 4, 2):
        subset = train[: len(train) // divisor]
        if len(dataset.labels[subset].unique()) == len(dataset.classes):
            logits = fit_probe_on(probe.feature_sets, dataset, subset).compute_logits(validation)
            curve[len(subset)] = balanced_accuracy(logits, dataset.labels[validation])
    return curve
