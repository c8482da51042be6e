"""Charts of two classes in two domains. Color shows the class, and the target's marks are hollow."""

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor, nn

from tutlib.inference import infer
from tutlib.plot.style import COLORS, MARKERS, panels

LabeledPoints = tuple[Tensor, Tensor]  # Points (N, 2) and labels (N,), each 0 or 1.
MAX_POINT_COUNT = 160
GRID_SIZE = 80
BIN_COUNT = 40


def _draw_points(ax: Axes, source: LabeledPoints, target: LabeledPoints) -> None:
    for domain, (points, labels) in [("source", source), ("target", target)]:
        for label in range(2):
            x, y = points[:MAX_POINT_COUNT][labels[:MAX_POINT_COUNT] == label].T.numpy()
            ax.scatter(
                x,
                y,
                s=20,
                marker=MARKERS[label],
                facecolors=COLORS[label] if domain == "source" else "none",
                edgecolors=COLORS[label],
                label=f"{domain}, class {label}",
            )
    ax.set(xlabel="horizontal position", xticks=[], yticks=[])


def _compute_scores(model: nn.Module, points: Tensor) -> np.ndarray:
    """The logit of class 1 minus the logit of class 0, (N,)."""
    logits = infer(model, points)
    return (logits[:, 1] - logits[:, 0]).numpy()


def draw_boundary(ax: Axes, model: nn.Module, source: LabeledPoints, target: LabeledPoints) -> None:
    """Draw the points of both domains and the decision boundary. The arguments are those of `draw_scores`."""
    _draw_points(ax, source, target)
    x = torch.linspace(*ax.get_xlim(), GRID_SIZE)
    y = torch.linspace(*ax.get_ylim(), GRID_SIZE)
    scores = _compute_scores(model, torch.cartesian_prod(x, y)).reshape(GRID_SIZE, GRID_SIZE)
    if scores.min() < 0 < scores.max():
        ax.contour(x.numpy(), y.numpy(), scores.T, levels=[0], colors="black")


def draw_scores(ax: Axes, model: nn.Module, source: LabeledPoints, target: LabeledPoints) -> None:
    """Draw histograms of the model's scores per class: filled for the source, outlined for the target.

    Args:
        ax: The axes to draw into.
        model: A classifier from points (N, 2) to logits (N, 2).
        source: The source's points and labels.
        target: The target's points and labels.
    """
    source_scores = _compute_scores(model, source[0])
    target_scores = _compute_scores(model, target[0])
    bins = np.histogram_bin_edges(np.concatenate([source_scores, target_scores]), BIN_COUNT).tolist()
    for label in range(2):
        source_class_scores = source_scores[source[1].numpy() == label]
        target_class_scores = target_scores[target[1].numpy() == label]
        ax.hist(source_class_scores, bins, color=COLORS[label], histtype="stepfilled", alpha=0.45)
        ax.hist(target_class_scores, bins, color=COLORS[label], histtype="step", lw=2)
    ax.axvline(0, color="black")
    ax.set(xlabel="logit 1 − logit 0", yticks=[])


def draw_boundaries(
    models: dict[str, nn.Module], source: LabeledPoints, target: LabeledPoints, title: str
) -> None:
    """Display one column per model: its decision boundary, and below it the histograms of its scores.

    Args:
        models: Maps each column's title to a classifier from points (N, 2) to logits (N, 2).
        source: The source's points and labels.
        target: The target's points and labels.
        title: The figure's title.
    """
    column_count = len(models)
    with panels(title, column_count, 2, (5 + 3 * column_count, 5.4)) as axes:
        for top, bottom, (name, model) in zip(axes, axes[column_count:], models.items()):
            draw_boundary(top, model, source, target)
            draw_scores(bottom, model, source, target)
            top.set_title(name)
        axes[0].set_ylabel("height")
        axes[column_count].set_ylabel("points")
        axes[column_count - 1].legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=1.6)
