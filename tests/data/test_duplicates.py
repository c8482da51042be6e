import io
import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance

from tutlib.data import load
from tutlib.data.catalogue import load_photos
from tutlib.data.duplicates import group_near_duplicates


def group_images(images):
    arrays = [np.array(image.convert("RGB").resize((96, 96))) for image in images]
    pixels = torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)
    return group_near_duplicates(pixels, torch.full((len(images),), len(images) // 2)).tolist()


def recompress(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=quality)
    return Image.open(buffer)


@pytest.fixture(scope="module")
def scenes():
    """Four disjoint, textured tiles of three photos."""
    tiles = []
    for photo in load_photos("photos_sample")[:3]:
        image = Image.fromarray(photo.permute(1, 2, 0).numpy()).resize((400, 400))
        tiles += [image.crop((x, y, x + 200, y + 200)) for x in (0, 200) for y in (0, 200)]
    return tiles


@pytest.mark.parametrize("seed", range(3))
def test_frames_of_a_burst_form_one_group(scenes, seed):
    generator = random.Random(seed)
    frames = []
    for scene in scenes:
        for _ in range(4):
            left, top = generator.randint(0, 10), generator.randint(0, 10)
            side = generator.randint(184, 190)
            frame = scene.rotate(generator.uniform(-2, 2), Image.Resampling.BILINEAR)
            frame = frame.crop((left, top, left + side, top + side))
            frames.append(recompress(ImageEnhance.Brightness(frame).enhance(generator.uniform(0.9, 1.1)), 80))
    assert group_images(frames) == [index // 4 * 4 for index in range(len(frames))]


def test_exact_resized_and_recompressed_copies_form_one_group(scenes):
    copies = [
        *scenes,
        *[scene.resize((60, 60)) for scene in scenes],
        *[recompress(scene, 25) for scene in scenes],
    ]
    assert group_images(scenes + copies) == list(range(len(scenes))) * 4


@pytest.mark.parametrize("jitter", [0, 3])
def test_look_alike_parts_stay_distinct(jitter):
    generator = np.random.default_rng(0)
    parts = []
    for _ in range(80):
        x, y = generator.integers(-jitter, jitter + 1, 2)
        washer = Image.new("L", (128, 128), 50)
        ImageDraw.Draw(washer).ellipse((14 + x, 14 + y, 114 + x, 114 + y), outline=190, width=30)
        parts.append(
            Image.fromarray((np.array(washer) + generator.normal(0, 3, (128, 128))).astype(np.uint8))
        )
    assert group_images(parts) == list(range(80))


def test_similar_product_photos_stay_distinct():
    trousers = load("fashion_sample")[0].only([1]).images[:200]
    assert len(group_near_duplicates(trousers, torch.full((200,), 200)).unique()) >= 198


@pytest.mark.parametrize("count", [1, 3, 8])
def test_flat_images_are_grouped_only_when_equal(count):
    images = [Image.new("L", (8, 8), 30 * index) for index in range(count)]
    assert group_images(images * 2) == list(range(count)) * 2
