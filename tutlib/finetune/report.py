"""The one-file HTML report of `finetune` and `evaluate`. Names are HTML text, so that any script displays."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import torch
from PIL import Image
from torch import Tensor

from tutlib.classifier import Classifier
from tutlib.data.transforms import resize
from tutlib.finetune.phases import Candidate
from tutlib.finetune.scored_images import WRONG_LABEL_CONFIDENCE, Misclassification, ScoredImages
from tutlib.metrics import confusion_matrix
from tutlib.saliency import compute_saliency_maps

MAX_MATRIX_CLASSES = 40
MAX_ERROR_IMAGES = 12
MAX_WRONG_LABEL_IMAGES = 24
THUMBNAIL_SIZE = 224
SALIENCY_COLOR = (255, 110, 0)
MAX_SALIENCY_OPACITY = 0.8


def render_report(
    data_directory: Path,
    metrics: Mapping[str, Any],
    scored: ScoredImages,
    classifier: Classifier,
    candidates: Sequence[Candidate] = (),
    learning_curve: Mapping[int, float] | None = None,
) -> str:
    """Return the page.

    Args:
        data_directory: Gives the title. Paths are shown relative to it.
        metrics: The content of metrics.json.
        scored: The images that `metrics` scores.
        classifier: Decodes the images that are shown, and is explained by the saliency maps.
        candidates: The models that training compared. Without any, the page has no training section.
        learning_curve: The balanced validation accuracy by the number of training images.
    """
    matrix = confusion_matrix(scored.predictions, scored.labels, len(scored.classes))
    error_counts = matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal()
    ranking = error_counts.argsort(descending=True, stable=True)
    shown_labels = sorted(ranking[:MAX_MATRIX_CLASSES].tolist())

    worst_errors = scored.list_errors()[:MAX_ERROR_IMAGES]
    wrong_labels = metrics["likely_wrong_labels"][:MAX_WRONG_LABEL_IMAGES]
    images = _read_images(classifier, [*worst_errors, *wrong_labels])

    def shorten_path(name: str) -> Path:
        path = Path(name)
        return path.relative_to(data_directory) if path.is_relative_to(data_directory) else path

    environment = jinja2.Environment(loader=jinja2.PackageLoader("tutlib.finetune", ""), autoescape=True)
    environment.filters["shorten_path"] = shorten_path
    return environment.get_template("report.html.j2").render(
        title=data_directory.resolve().name,
        metrics=metrics,
        candidates=candidates,
        learning_curve=learning_curve,
        matrix_classes=[scored.classes[label] for label in shown_labels],
        matrix=matrix[shown_labels][:, shown_labels].tolist(),
        worst_errors=worst_errors,
        wrong_labels=wrong_labels,
        wrong_label_confidence=WRONG_LABEL_CONFIDENCE,
        thumbnails={path: _encode_thumbnail(image) for path, image in images.items()},
        saliency_maps=_render_saliency_maps(classifier, worst_errors, images),
    )


def _read_images(classifier: Classifier, errors: Sequence[Misclassification]) -> dict[str, Tensor]:
    """Return the images by path. A file that became unreadable during the run is left out."""
    paths = sorted({error["path"] for error in errors})
    results = classifier.read_images([Path(path) for path in paths])
    return {path: result for path, result in zip(paths, results) if isinstance(result, Tensor)}


def _render_saliency_maps(
    classifier: Classifier, errors: Sequence[Misclassification], images: Mapping[str, Tensor]
) -> dict[str, str]:
    """Return a thumbnail by path, in gray, with the evidence for the wrong prediction in color."""
    errors = [error for error in errors if error["path"] in images]
    if not errors:
        return {}
    batch = torch.stack([images[error["path"]] for error in errors])
    predictions = torch.tensor([classifier.classes.index(error["prediction"]) for error in errors])
    maps = compute_saliency_maps(classifier.model, batch, classifier.prepare, predictions)
    color = torch.tensor(SALIENCY_COLOR, dtype=torch.float32).view(3, 1, 1)
    thumbnails = {}
    for error, image, saliency_map in zip(errors, batch, maps):
        gray = image.float().mean(0, keepdim=True)
        opacity = MAX_SALIENCY_OPACITY * saliency_map.square()  # Weak evidence would tint the whole image.
        overlay = torch.lerp(gray, color, opacity)
        thumbnails[error["path"]] = _encode_thumbnail(overlay.round().byte())
    return thumbnails


def _encode_thumbnail(image: Tensor) -> str:
    """Return a uint8 image (1 or 3, H, W) as a JPEG in base 64."""
    pixels = resize(image[None], THUMBNAIL_SIZE)[0].expand(3, -1, -1)
    buffer = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(buffer, "jpeg", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
