"""Image files for tests, made from the shipped samples."""

import functools

from PIL import Image

from tutlib.data import load


@functools.cache
def load_clothes():
    return load("fashion_sample")[0]


def write_classes(directory, classes, count=8, offset=0):
    """Write class directories of Fashion-MNIST images. `classes` maps a directory name to a label."""
    clothes = load_clothes()
    for name, label in classes.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        images = clothes.images[clothes.labels == label][offset : offset + count]
        for index, image in enumerate(images):
            Image.fromarray(image[0].numpy()).save(directory / name / f"{index}.png")
    return directory
