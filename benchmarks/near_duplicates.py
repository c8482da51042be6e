"""How many groups `finetune` finds among a directory's images, and among copies and bursts made from 60 of them.

python benchmarks/near_duplicates.py DIRECTORY...
"""

import io
import random
import sys
from pathlib import Path

import torch
from PIL import Image, ImageEnhance
from torchvision.transforms.functional import pil_to_tensor

from tutlib.data.duplicates import group_near_duplicates
from tutlib.data.listing import list_image_files

ORIGINAL_COUNT = 60
SIZE = 128


def recompress(image: Image.Image, quality: int) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=quality)
    return Image.open(buffer)


def make_copy(image: Image.Image, generator: random.Random) -> Image.Image:
    scale = generator.uniform(0.3, 0.8)
    resized = image.resize((round(scale * image.width), round(scale * image.height)))
    return recompress(resized, generator.randint(30, 80))


def make_frame(image: Image.Image, motion: float, generator: random.Random) -> Image.Image:
    """Crop away up to `motion` of each side, rotate by up to 20 × `motion` degrees, and change the exposure."""
    image = image.rotate(20 * generator.uniform(-motion, motion), Image.Resampling.BILINEAR)
    zoom = 1 - generator.uniform(motion / 2, motion)
    left = generator.uniform(0, 1 - zoom) * image.width
    top = generator.uniform(0, 1 - zoom) * image.height
    image = image.crop((left, top, left + zoom * image.width, top + zoom * image.height))
    return recompress(ImageEnhance.Brightness(image).enhance(generator.uniform(0.88, 1.12)), 80)


def count_groups(images: list[Image.Image]) -> int:
    pixels = torch.stack([pil_to_tensor(image.resize((SIZE, SIZE))) for image in images])
    class_sizes = torch.full((len(images),), len(images) // 2)
    return len(group_near_duplicates(pixels, class_sizes).unique())


def main(directories: list[str]) -> None:
    for directory in directories:
        generator = random.Random(0)
        images = [Image.open(path).convert("RGB") for path in list_image_files(Path(directory))]
        print(f"{directory}: {count_groups(images)} groups among {len(images)} images")
        originals = generator.sample(images, ORIGINAL_COUNT)
        copies = [make_copy(image, generator) for image in originals * 2]
        print(f"  2 copies each: {count_groups(copies)} groups")
        for motion in (0.05, 0.14):
            frames = [make_frame(image, motion, generator) for image in originals * 5]
            print(f"  5 frames each, motion {motion:.0%}: {count_groups(frames)} groups", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
