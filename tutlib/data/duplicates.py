"""Grouping near-duplicate images: copies that were resized or recompressed, and the frames of a burst.

Two images are near duplicates if their detail agrees after alignment, and agrees far better than it does with
their look-alikes in the same dataset. The second condition keeps distinct images of one kind of part apart.
"""

import hashlib

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from tutlib.data.batches import Rows
from tutlib.data.transforms import resize

THUMBNAIL_SIZE = 64
CANDIDATE_COUNT = 4  # A larger group is connected through its members.
MAX_REFERENCE_RANK = 40  # An image's neighbors from this rank on are taken to be distinct look-alikes.
REFERENCE_COUNT = 2
# Each ratio divides the distance within a pair by the distance to its look-alikes.
MAX_COARSE_RATIO = 0.7  # Before alignment. It selects the candidates.
COPY_COARSE_RATIO = 0.01  # Before alignment. Only a copy is this close.
MAX_COPY_RATIO = 0.4
MIN_BURST_RATIO = 0.12  # The limit in a dataset whose images all share one template.
MAX_BURST_RATIO = 0.55  # The limit in a dataset whose images share nothing.
CHUNK_SIZE = 128


def group_near_duplicates(images: Rows, class_sizes: Tensor) -> Tensor:
    """Assign one group index to each set of near duplicates.

    Args:
        images: uint8 (N, 3, H, W).
        class_sizes: (N,), the number of images in each image's class. Half of a class is never taken for
            one burst, so that a class of nearly equal parts stays a set of distinct images.

    Returns:
        int64 (N,): for each image, the lowest image index in its group.
    """
    groups = DisjointSet(range(len(images)))
    first_index_by_digest: dict[bytes, int] = {}
    thumbnails = torch.empty(len(images), 1, THUMBNAIL_SIZE, THUMBNAIL_SIZE, dtype=torch.uint8)
    for indices in torch.arange(len(images)).split(CHUNK_SIZE):
        chunk = images[indices]
        thumbnails[indices] = resize(chunk, THUMBNAIL_SIZE).float().mean(1, keepdim=True).round().byte()
        for index, image in zip(indices.tolist(), chunk):
            digest = hashlib.sha256(image.numpy().tobytes()).digest()
            groups.merge(index, first_index_by_digest.setdefault(digest, index))

    distinct = torch.tensor(list(first_index_by_digest.values()))
    for first, second in distinct[
        _find_duplicate_pairs(thumbnails[distinct], class_sizes[distinct])
    ].tolist():
        groups.merge(first, second)

    group_indices = torch.empty(len(images), dtype=torch.long)
    for members in groups.subsets():
        group_indices[list(members)] = min(members)
    return group_indices


def _find_duplicate_pairs(thumbnails: Tensor, class_sizes: Tensor) -> Tensor:
    """Return the index pairs (P, 2) of near duplicates among `thumbnails` (N, 1, H, W)."""
    neighbor_count = min(len(thumbnails) - 1, MAX_REFERENCE_RANK + REFERENCE_COUNT)
    if neighbor_count <= REFERENCE_COUNT:
        return torch.empty(0, 2, dtype=torch.long)
    pooled = [_blur(F.avg_pool2d(chunk.float(), 4), 3) for chunk in thumbnails.split(CHUNK_SIZE)]
    descriptors = _normalize(torch.cat(pooled)).flatten(1)  # (N, 16 * 16)
    coarse_distances, neighbors = _find_neighbors(descriptors, neighbor_count)
    first_reference_rank = (class_sizes // 2).clamp(1, neighbor_count - REFERENCE_COUNT)
    reference_ranks = first_reference_rank[:, None] + torch.arange(REFERENCE_COUNT)  # (N, REFERENCE_COUNT)

    coarse_references = coarse_distances.gather(1, reference_ranks[:, :1]).clamp_min(1e-6)
    coarse_ratios = coarse_distances[:, :CANDIDATE_COUNT] / coarse_references
    rows, ranks = (coarse_ratios < MAX_COARSE_RATIO).nonzero(as_tuple=True)
    pairs = torch.stack([rows, neighbors[rows, ranks]], dim=1)

    diversity = 1 - descriptors.mean(0).square().sum().item()  # The mean coarse distance of two images.
    burst_ratio = max(MIN_BURST_RATIO, MAX_BURST_RATIO * diversity**3)
    is_copy = coarse_ratios[rows, ranks] < COPY_COARSE_RATIO
    max_ratios = torch.where(is_copy, max(MAX_COPY_RATIO, burst_ratio), burst_ratio)
    distances = _compute_distances(thumbnails, pairs)
    is_close = distances < max_ratios  # Unrelated images are at distance 1, so only these need references.

    rows = pairs[is_close].unique()
    references = neighbors.gather(1, reference_ranks)[rows]
    reference_pairs = torch.stack([rows.repeat_interleave(REFERENCE_COUNT), references.flatten()], dim=1)
    reference_distances = torch.ones(len(thumbnails))
    reference_distances[rows] = (
        _compute_distances(thumbnails, reference_pairs).view(-1, REFERENCE_COUNT).amin(1)
    )
    return pairs[is_close & (distances < max_ratios * reference_distances[pairs].amin(1))]


def _find_neighbors(descriptors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the cosine distances and the indices (N, count) of each unit vector's nearest neighbors."""
    distances = torch.empty(len(descriptors), count)
    indices = torch.empty(len(descriptors), count, dtype=torch.long)
    for rows in torch.arange(len(descriptors)).split(CHUNK_SIZE):
        chunk_distances = 1 - descriptors[rows] @ descriptors.T
        chunk_distances[torch.arange(len(rows)), rows] = torch.inf
        distances[rows], indices[rows] = chunk_distances.topk(count, largest=False)
    return distances, indices


def _compute_distances(thumbnails: Tensor, pairs: Tensor) -> Tensor:
    """Return one minus the correlation of the aligned detail, for each row of `pairs` (P, 2)."""
    distances = torch.empty(len(pairs))
    for start in range(0, len(pairs), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        fixed, moving = thumbnails[pairs[chunk]].float().unbind(1)
        transforms = _estimate_transforms(fixed, moving)
        aligned = _warp(moving, transforms)
        distances[chunk] = 1 - (_extract_detail(fixed) * _extract_detail(aligned)).sum((1, 2, 3))
    return distances


def _estimate_transforms(fixed: Tensor, moving: Tensor) -> Tensor:
    """Return the affine maps (P, 2, 3) that align `moving` to `fixed`: Lucas-Kanade, from coarse to fine."""
    identity = torch.eye(2, 3).expand(len(fixed), 2, 3)
    transforms = identity
    for size, iteration_count in ((16, 5), (32, 3)):
        template = _normalize(_blur(F.avg_pool2d(fixed, THUMBNAIL_SIZE // size), 3))
        source = _blur(F.avg_pool2d(moving, THUMBNAIL_SIZE // size), 3)
        axis = torch.linspace(-1, 1, size)
        y, x = torch.meshgrid(axis, axis, indexing="ij")
        coordinates = torch.stack([x, y, torch.ones_like(x)])  # (3, size, size)
        gradient_y, gradient_x = torch.gradient(template, spacing=2 / size, dim=(2, 3))
        jacobian = torch.cat([gradient_x * coordinates, gradient_y * coordinates], dim=1).flatten(2)
        hessian = jacobian @ jacobian.mT + 1e-2 * torch.eye(6)  # (P, 6, 6), damped for flat images
        solver = torch.linalg.inv(hessian) @ jacobian  # (P, 6, size²)
        for _ in range(iteration_count):
            residual = template - _normalize(_warp(source, transforms))
            step = (solver * residual.flatten(2)).sum(2).view(-1, 2, 3)
            transforms = identity + (transforms + step - identity).clamp(-0.25, 0.25)
    return transforms


def _extract_detail(images: Tensor) -> Tensor:
    """Return the fine detail at equal local contrast, so that faint texture counts as much as an outline."""
    detail = images - _blur(images, 5)
    contrast = _blur(detail.square(), 5).sqrt()
    detail = detail / (contrast + 1)  # Detail under one gray level is rounding noise.
    return _normalize(detail[:, :, 6:-6, 6:-6])  # A shifted copy has another border.


def _blur(images: Tensor, width: int) -> Tensor:
    """Apply a box filter to square images, as two matrix products."""
    positions = torch.arange(images.shape[-1])
    window = ((positions[:, None] - positions).abs() <= width // 2).float()
    window /= window.sum(1, keepdim=True)
    return window @ images @ window.T


def _normalize(images: Tensor) -> Tensor:
    """Give each image zero mean and unit norm, so that exposure does not matter."""
    centered = images - images.mean((1, 2, 3), keepdim=True)
    return F.normalize(centered.flatten(1)).view_as(images)


def _warp(images: Tensor, transforms: Tensor) -> Tensor:
    grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
