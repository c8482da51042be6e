"""Lesson 6's `laptop` recipe: the data split, the model and its training, shared by dann.py and mnist_m.py."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tutlib.adapt import DomainAdversarial, domain_batches
from tutlib.data import Batches, ImageSet, make_mnist_m, standardize
from tutlib.models import reestimate_batchnorm
from tutlib.models.digits import fast_digit_features
from tutlib.train import Loss, fit

IMAGES_PER_DOMAIN = 30_000
STEPS = 2400
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.2
BATCHNORM_IMAGE_COUNT = 5000
BATCHNORM_BATCH_SIZE = 250


def make_domains(digits: ImageSet, photos: Sequence[Tensor], seed: int) -> tuple[ImageSet, ImageSet]:
    """Return the source (MNIST) and the target (MNIST-M), made from disjoint digits."""
    source, target_digits = digits.split(IMAGES_PER_DOMAIN, IMAGES_PER_DOMAIN, seed=seed)
    return source, make_mnist_m(target_digits, photos, seed)


def make_test_split(test_digits: ImageSet, photos: Sequence[Tensor], seed: int) -> ImageSet:
    """Return the target domain's test images, in stratified order."""
    return make_mnist_m(test_digits.sample(None, seed), photos, seed + 1)


def build_model(seed: int) -> DomainAdversarial:
    torch.manual_seed(seed)
    return DomainAdversarial(*fast_digit_features())


def train_on_source(source: ImageSet, seed: int) -> DomainAdversarial:
    """Train the baseline, which sees no target image."""
    model = build_model(seed)
    batches = Batches(source.images, source.labels, prepare=standardize, seed=seed)
    fit(model, batches, steps=STEPS, lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    return model


def train_with_adaptation(
    source: ImageSet, target_images: Tensor, loss: Loss, seed: int, steps: int = STEPS
) -> DomainAdversarial:
    """Train on both domains with `loss`, then re-estimate BatchNorm's statistics on the target."""
    model = build_model(seed)
    batches = domain_batches(source, target_images, seed=seed)
    fit(model, batches, loss, steps=steps, lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    target_batches = target_images[:BATCHNORM_IMAGE_COUNT].split(BATCHNORM_BATCH_SIZE)
    reestimate_batchnorm(model, map(standardize, target_batches))
    return model
