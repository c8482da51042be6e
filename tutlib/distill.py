"""Knowledge distillation: soft targets, hints and attention transfer.

The teacher runs once, before training, in eval mode and without gradients. Its outputs are columns of the batch:
(inputs, labels, teacher logits), then one teacher feature map for each matched layer.

Example:
    teacher_logits = infer(teacher, images)
    fit(student, Batches(images, labels, teacher_logits), Distillation(temperature=4), epochs=10)
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutlib._training.arguments import convert_targets
from tutlib._utils.devices import get_device
from tutlib._utils.errors import TutlibError
from tutlib.data.batches import Batch, Rows, Transform
from tutlib.inference import infer
from tutlib.models.forward import get_logits
from tutlib.models.hooks import LayerOutputs, check_layers_called, tapped, use_eval_mode

UNLABELLED = -1  # The label of a row that has only the teacher's logits.


def soft_target_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """T² · KL(softmax(teacher_logits / T) ‖ softmax(logits / T)).

    The factor T² keeps the gradient's magnitude about the same at every temperature.

    Args:
        logits: The student's, (N, classes).
        teacher_logits: (N, classes). They receive no gradient.
        temperature: T. A higher one gives softer probabilities.

    Returns:
        A scalar: the sum over the classes, averaged over the batch.
    """
    log_probabilities = F.log_softmax(logits.float() / temperature, dim=1)
    teacher_log_probabilities = F.log_softmax(teacher_logits.detach().float() / temperature, dim=1)
    divergence = F.kl_div(
        log_probabilities, teacher_log_probabilities, reduction="batchmean", log_target=True
    )
    return temperature**2 * divergence


def attention_map(features: Tensor) -> Tensor:
    """A layer's spatial attention: Q / |Q|₂, where Q is the mean of the squared activations over the channels.

    Args:
        features: (N, C, H, W).

    Returns:
        (N, 1, H, W), with unit norm per image.
    """
    energy = features.float().square().mean(1, keepdim=True)  # (N, 1, H, W)
    return F.normalize(energy.flatten(1)).view_as(energy)


def _pool_to_size(maps: Tensor, size: tuple[int, int]) -> Tensor:
    if maps.is_mps:  # MPS pools only by integer factors.
        return F.adaptive_avg_pool2d(maps.cpu(), size).to(maps.device)
    return F.adaptive_avg_pool2d(maps, size)


def _match_resolutions(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Average-pool two feature maps (N, C, H, W) to the smaller height and the smaller width."""
    height = min(first.shape[2], second.shape[2])
    width = min(first.shape[3], second.shape[3])
    return _pool_to_size(first, (height, width)), _pool_to_size(second, (height, width))


def attention_loss(features: Tensor, teacher_features: Tensor) -> Tensor:
    """The mean squared error between the student's and the teacher's `attention_map`.

    Args:
        features: The student's, (N, C, H, W).
        teacher_features: (N, C', H', W'). They receive no gradient.

    Returns:
        A scalar.
    """
    features, teacher_features = _match_resolutions(features, teacher_features.detach())
    return F.mse_loss(attention_map(features), attention_map(teacher_features))


def layer_outputs(model: nn.Module, layer: str, images: Rows, prepare: Transform | None = None) -> Tensor:
    """Compute one layer's feature maps for all the images, in eval mode and without gradients.

    Args:
        model: The teacher.
        layer: A dotted name, as in `model.named_modules()`.
        images: N inputs.
        prepare: Applied to each batch of `images`.

    Returns:
        (N, C, H, W), as float32 on the CPU.
    """
    return infer(LayerOutputs(model, [layer]), images, prepare, "teacher")


class Distillation(nn.Module):
    """The loss α · `soft_target_loss` + (1 − α) · cross-entropy, for `fit`.

    A batch is (inputs, labels, teacher logits). The cross-entropy is averaged over the rows whose label is not
    `UNLABELLED`. The result has the scalars "loss", "soft" and "hard".

    Paper: https://arxiv.org/abs/1503.02531

    Args:
        temperature: Divides both models' logits in the soft loss.
        alpha: α, the weight of the soft loss.
    """

    def __init__(self, temperature: float = 4.0, alpha: float = 0.9) -> None:
        super().__init__()
        if not temperature > 0:
            raise TutlibError(f"temperature must be > 0, got {temperature}.")
        if not 0 <= alpha <= 1:
            raise TutlibError(f"alpha must be in [0, 1], got {alpha}.")
        self.temperature = temperature
        self.alpha = alpha

    def forward(self, student: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        if len(batch) != 3:
            raise TutlibError(f"batch must be (inputs, labels, teacher logits), got {len(batch)} columns.")
        inputs, labels, teacher_logits = batch
        labels = convert_targets(labels)  # (N,)
        logits = get_logits(student(inputs))  # (N, classes)
        soft_loss = soft_target_loss(logits, teacher_logits, self.temperature)

        # reduction="mean" would give NaN for a batch without labels.
        hard_loss_sum = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        labeled_count = torch.count_nonzero(labels != UNLABELLED)
        hard_loss = hard_loss_sum / labeled_count.clamp_min(1)

        loss = self.alpha * soft_loss + (1 - self.alpha) * hard_loss
        return {"loss": loss, "soft": soft_loss, "hard": hard_loss}


class FeatureMatching(nn.Module, ABC):
    """The loss `base` + `weight` · Σ distance(student's feature map, teacher's feature map), for `fit`.

    A batch is (inputs, labels, teacher logits), then one teacher feature map for each of `layers`. The result has
    the scalars of `base`, and the sum of the distances as "features". A subclass defines the distance.

    Args:
        base: The loss on the logits.
        layers: Dotted names of the student's layers.
        weight: The weight of the summed distances.
    """

    def __init__(self, base: Distillation, layers: Sequence[str], weight: float) -> None:
        super().__init__()
        self.base = base
        self.layers = list(layers)
        self.weight = weight

    @abstractmethod
    def compute_distance(self, index: int, features: Tensor, teacher_features: Tensor) -> Tensor:
        """The scalar distance between the output of `layers[index]` and the teacher's map for it."""

    def forward(self, student: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        if len(batch) != 3 + len(self.layers):
            raise TutlibError(
                f"batch must be (inputs, labels, teacher logits) and one teacher map for each of {self.layers}, "
                f"got {len(batch)} columns."
            )
        with tapped(student, self.layers) as outputs:
            terms = self.base(student, batch[:3], progress)
        check_layers_called(self.layers, outputs)

        teacher_maps = batch[3:]
        distances = []
        for index, layer in enumerate(self.layers):
            distances.append(self.compute_distance(index, outputs[layer], teacher_maps[index]))
        feature_loss = torch.stack(distances).sum()
        loss = terms["loss"] + self.weight * feature_loss
        return terms | {"loss": loss, "features": feature_loss}


class AttentionTransfer(FeatureMatching):
    """`FeatureMatching` with `attention_loss`: the student should be active at the same positions as the teacher.

    Paper: https://arxiv.org/abs/1612.03928

    Args:
        base: The loss on the logits.
        layers: Dotted names of the student's layers.
        weight: The weight of the summed attention losses.
    """

    def compute_distance(self, index: int, features: Tensor, teacher_features: Tensor) -> Tensor:
        return attention_loss(features, teacher_features)


class Hints(FeatureMatching):
    """FitNets: `FeatureMatching` with MSE(adapter(student's map), teacher's map). An adapter is a 1×1 convolution.

    Paper: https://arxiv.org/abs/1412.6550

    Args:
        base: The loss on the logits.
        student: The model that will be trained.
        example: A batch of the student's inputs. It determines the adapters' sizes now, so that they exist
            when `fit` builds its optimizer.
        teacher_channels: For each student layer, the channel count of the teacher's map.
        weight: The weight of the summed errors.
    """

    def __init__(
        self,
        base: Distillation,
        student: nn.Module,
        example: Tensor,
        teacher_channels: dict[str, int],
        weight: float = 1.0,
    ) -> None:
        super().__init__(base, list(teacher_channels), weight)
        with tapped(student, self.layers) as outputs, use_eval_mode(student), torch.no_grad():
            student(example.to(get_device(student)))
        check_layers_called(self.layers, outputs)
        self.adapters = nn.ModuleList()
        for layer in self.layers:
            student_channels = outputs[layer].shape[1]
            self.adapters.append(nn.Conv2d(student_channels, teacher_channels[layer], kernel_size=1))

    def compute_distance(self, index: int, features: Tensor, teacher_features: Tensor) -> Tensor:
        features, teacher_features = _match_resolutions(features, teacher_features.detach())
        return F.mse_loss(self.adapters[index](features), teacher_features)
