"""The content of metrics.json, and the lines that `finetune` and `evaluate` print."""

import collections
import json
from collections.abc import Sequence
from typing import Any

import torch

from tutlib.finetune.config import FinetuneConfig
from tutlib.finetune.dataset import Dataset
from tutlib.finetune.evaluation import MIN_CLASS_COUNT, compute_scores
from tutlib.finetune.phases import Candidate, select_candidate
from tutlib.finetune.scored_images import Misclassification, ScoredImages, select_likely_wrong_labels
from tutlib.finetune.training import TrainingResult
from tutlib.metrics import calibration_error

MAX_LOGGED_ITEMS = 20
ALL_IMAGES = "all"  # The value of "split" for a directory that has no held-out split.


def build_score_metrics(scored: ScoredImages, split: str) -> dict[str, Any]:
    """Return the entries of metrics.json that depend only on the `scored` images of `split`."""
    scores = compute_scores(scored.predictions, scored.labels, scored.groups)
    class_count = len(scored.classes)
    counts = scored.labels.bincount(minlength=class_count).tolist()
    per_class = {}
    for label, name in enumerate(scored.classes):
        recall = scores.recalls.get(label)
        effective_count = 0 if recall is None else recall.count
        per_class[name] = {
            "recall": None if recall is None else float(recall),
            "interval": None if recall is None else list(recall.interval()),
            "count": counts[label],
            "effective_count": effective_count,
            "too_few_to_judge": effective_count < MIN_CLASS_COUNT,
        }

    # The calibration error reads only the largest probability of each row.
    probabilities = torch.zeros(len(scored.labels), class_count)
    probabilities.scatter_(1, scored.predictions[:, None], scored.confidences[:, None])
    return {
        "balanced_accuracy": scores.balanced_accuracy,
        "balanced_interval": list(scores.balanced_interval),
        "accuracy": float(scores.accuracy),
        "interval": list(scores.accuracy.interval()),
        "majority_baseline": max(counts) / len(scored.labels),
        "balanced_baseline": 1 / len(scores.recalls),
        "error_count": int((scored.predictions != scored.labels).sum()),
        "calibration_error": calibration_error(probabilities, scored.labels),
        "split": split,
        "effective_count": scores.accuracy.count,
        "classes": scored.classes,
        "per_class": per_class,
    }


def build_training_metrics(
    config: FinetuneConfig, dataset: Dataset, result: TrainingResult, scored: ScoredImages
) -> dict[str, Any]:
    """Return the metrics.json of `finetune`. `scored` holds the images of `result.split`."""
    metrics = build_score_metrics(scored, result.split)
    training_counts = dataset.labels[dataset.splits["train"]].bincount(minlength=len(dataset.classes))
    for name, count in zip(dataset.classes, training_counts.tolist()):
        metrics["per_class"][name]["training_count"] = count

    split_counts = {name: len(indices) for name, indices in dataset.splits.items()}
    candidates = result.candidates
    selected = select_candidate(candidates)
    errors = scored.list_errors() + _list_probe_errors(dataset, result)
    return metrics | {
        "counts": split_counts | {"skipped": len(dataset.skipped)},
        "skipped": dataset.skipped,
        "near_duplicate_count": len(dataset.groups) - len(dataset.groups.unique()),
        "duplicates_across_splits": dataset.cross_split_duplicates,
        "label_conflicts": dataset.label_conflicts,
        "likely_wrong_labels": select_likely_wrong_labels(errors),
        "chosen": selected.name,
        "validation_accuracy": {each.name: float(each.scores.accuracy) for each in candidates},
        "validation_balanced_accuracy": {each.name: each.scores.balanced_accuracy for each in candidates},
        "refitted_with_validation": should_refit_head(dataset, selected),
        "size": dataset.images.row_shape[-1],
        "seed": config.seed,
        **result.describe(),
    }


def _list_probe_errors(dataset: Dataset, result: TrainingResult) -> list[Misclassification]:
    """Return the errors outside the scored split, each from a head that was fitted without that image."""
    probe = result.probe
    labels = dataset.labels[probe.indices]
    label_group_pairs = torch.stack([labels, dataset.groups[probe.indices]], dim=1).unique(dim=0)
    group_counts = label_group_pairs[:, 0].bincount()
    # Without the only image of a class, the head cannot predict that class, whatever the image shows.
    mask = group_counts[labels] > 1
    training = ScoredImages.from_logits(dataset, probe.indices[mask], probe.leave_one_out_logits[mask])
    errors = training.list_errors()
    if result.split != "validation":
        indices = dataset.splits["validation"]
        errors += ScoredImages.from_logits(dataset, indices, probe.compute_logits(indices)).list_errors()
    return errors


def should_refit_head(dataset: Dataset, selected: Candidate) -> bool:
    """Whether the images that we held out can go back into training: a rare class needs every one."""
    return selected.history is None and dataset.has_drawn_validation


def format_json(metrics: dict[str, Any]) -> str:
    """Return the text of metrics.json."""
    return json.dumps(metrics, indent=1, ensure_ascii=False)


def format_dataset(dataset: Dataset) -> list[str]:
    """Describe how the directory was read, before any training."""
    counts = {name: len(indices) for name, indices in dataset.splits.items()}
    lines = [
        f"{len(dataset.classes)} classes ({format_classes(dataset.classes)}): {counts['train']} training, "
        f"{counts['validation']} validation, {counts['test']} test images."
    ]
    lines += format_skipped(dataset.skipped)
    duplicate_count = len(dataset.groups) - len(dataset.groups.unique())
    if duplicate_count:
        lines.append(f"Near duplicates of another image: {duplicate_count}. Each group stays in one split.")
    conflicts = [f"One image has two labels: {', '.join(group)}" for group in dataset.label_conflicts]
    leaks = [
        f"In more than one split, and used only in the held-out one: {', '.join(group)}"
        for group in dataset.cross_split_duplicates
    ]
    return lines + _truncate(conflicts) + _truncate(leaks)


def format_classes(classes: Sequence[str]) -> str:
    """Join the first `MAX_LOGGED_ITEMS` class names."""
    names = ", ".join(classes[:MAX_LOGGED_ITEMS])
    if len(classes) > MAX_LOGGED_ITEMS:
        names += ", …"
    return names


def format_skipped(skipped: Sequence[dict[str, str]]) -> list[str]:
    """Name each skipped file, or count the files that have the same reason if they are many."""
    paths_by_reason = collections.defaultdict(list)
    for entry in skipped:
        paths_by_reason[entry["reason"]].append(entry["path"])
    lines = []
    for reason, paths in paths_by_reason.items():
        if len(paths) > MAX_LOGGED_ITEMS:
            lines.append(f"Skipped {len(paths)} files, such as {paths[0]}: {reason}")
        else:
            lines += [f"Skipped {path}: {reason}" for path in paths]
    return lines


def format_metrics(metrics: dict[str, Any]) -> list[str]:
    """Describe the result. The classes with the lowest recall come first, and those without images last."""
    split = metrics["split"]
    images = "images" if split == ALL_IMAGES else f"{split} images"
    opening = f"Kept '{metrics['chosen']}': balanced" if "chosen" in metrics else "Balanced"
    low, high = metrics["balanced_interval"]
    lines = [
        f"{opening} accuracy {metrics['balanced_accuracy']:.1%} "
        f"(95% interval {low:.0%} to {high:.0%}) on {metrics['counts'][split]} {images}.",
        f"Accuracy {metrics['accuracy']:.1%}. The majority baseline has accuracy {metrics['majority_baseline']:.1%} "
        f"and balanced accuracy {metrics['balanced_baseline']:.1%}.",
    ]
    class_lines = []
    rows = sorted(metrics["per_class"].items(), key=lambda item: (item[1]["count"] == 0, item[1]["recall"]))
    for name, row in rows:
        if row["recall"] is None:
            line = f"  {name}: no {images}"
        else:
            low, high = row["interval"]
            line = f"  {name}: recall {row['recall']:.0%} of {row['count']} (95% interval {low:.0%} to {high:.0%})"
        if row["too_few_to_judge"]:
            line += ", too few distinct images to judge"
        class_lines.append(line)
    lines += _truncate(class_lines)
    lines.append(
        f"Errors: {metrics['error_count']}, listed in errors.csv. "
        f"Likely wrong labels: {len(metrics['likely_wrong_labels'])}, shown in report.html."
    )
    return lines


def _truncate(lines: list[str]) -> list[str]:
    if len(lines) <= MAX_LOGGED_ITEMS:
        return lines
    return [*lines[:MAX_LOGGED_ITEMS], f"  … and {len(lines) - MAX_LOGGED_ITEMS} more in metrics.json."]
