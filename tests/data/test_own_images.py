import shutil

import numpy as np
import pytest
from image_helpers import load_clothes, write_classes
from PIL import Image

from tutlib import TutlibError
from tutlib.data import load_images


def collect_samples(image_set):
    """Return the sorted (class name, pixel bytes) pairs."""
    names = [image_set.classes[label] for label in image_set.labels]
    return sorted(zip(names, [image.numpy().tobytes() for image in image_set.images]))


def collect_expected_samples(start, stop):
    samples = []
    for name, label in {"bag": 8, "shirt": 0}.items():
        images = load_clothes().images[load_clothes().labels == label][start:stop]
        samples += [(name, image.numpy().tobytes()) for image in images]
    return sorted(samples)


def write_clothes(directory, count, offset=0):
    return write_classes(directory, {"shirt": 0, "bag": 8}, count, offset)


def test_drawn_split_is_stratified_seeded_and_complete(tmp_path):
    directory = write_clothes(tmp_path / "clothes", 10)
    train, test = load_images(directory, size=28)
    assert repr(train) == "clothes: 16 images of 28×28 in 2 classes"
    assert train.classes == test.classes == ("bag", "shirt")
    assert test.labels.bincount().tolist() == [2, 2]
    assert sorted(collect_samples(train) + collect_samples(test)) == collect_expected_samples(0, 10)
    assert load_images(directory, size=28)[1].images.equal(test.images)
    assert not load_images(directory, size=28, seed=1)[1].images.equal(test.images)


@pytest.mark.parametrize("splits", [("train", "val"), ("train", "test"), ("train", "val", "test")])
def test_last_split_is_the_test_split_and_the_others_train(tmp_path, splits):
    for index, split in enumerate(splits):
        write_clothes(tmp_path / split, 3, 3 * index)
    train, test = load_images(tmp_path, size=28)
    training_count = 3 * (len(splits) - 1)
    assert collect_samples(train) == collect_expected_samples(0, training_count)
    assert collect_samples(test) == collect_expected_samples(training_count, training_count + 3)


def test_label_table_gives_labels_and_splits(tmp_path):
    write_classes(tmp_path, {"x": 0, "y": 8}, 3)
    lines = ["file;kind;room;part"]
    for index, split in enumerate(["train", "train", "test"]):
        lines += [f"x/{index};shirt;{index};{split}", f"y/{index};bag;{index};{split}"]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    train, test = load_images(tmp_path, tmp_path / "labels.csv", 28, label_column="kind")
    assert collect_samples(train) == collect_expected_samples(0, 2)
    assert collect_samples(test) == collect_expected_samples(2, 3)


def test_copies_stay_in_one_drawn_split(tmp_path):
    for path in list(write_clothes(tmp_path, 10).glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy_{path.stem}"))
    train, test = load_images(tmp_path, size=28)
    assert (len(train), len(test)) == (32, 8)
    assert set(collect_samples(train)).isdisjoint(collect_samples(test))


def test_warning_names_every_file_that_is_left_out(tmp_path):
    write_clothes(tmp_path / "train", 3)
    write_clothes(tmp_path / "test", 2, 3)
    write_classes(tmp_path / "test", {"shoe": 7}, 1)
    shutil.copy(tmp_path / "test/bag/0.png", tmp_path / "train/bag/leak.png")
    (tmp_path / "train/bag/broken.png").write_text("no image")
    with pytest.warns(UserWarning, match=r"Skipped files \(3\)") as records:
        train, test = load_images(tmp_path, size=28)
    message = str(records[0].message)
    assert "broken.png: not an image" in message
    assert "leak.png: a near duplicate of a test image" in message
    assert "0.png: the class 'shoe' has no training images" in message
    assert (len(train), len(test)) == (6, 4)


def test_16_bit_images_share_one_intensity_scale(tmp_path):
    for name, value in {"train/dark": 819, "train/light": 4095, "test/dark": 273}.items():
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(np.full((5, 9), value, np.uint16)).save(tmp_path / name / "0.png")
    train, test = load_images(tmp_path, size=4)
    assert train.images[:, 0, 0, 0].tolist() == [51, 255]
    assert test.images.unique().tolist() == [17]


@pytest.mark.parametrize(
    "size, message",
    [(0, "size must be an integer >= 1, got 0"), (20_000, r"need 4\.8 GB .* limit is 4 GB. Use size=18257")],
)
def test_load_images_rejects_size(tmp_path, size, message):
    with pytest.raises(TutlibError, match=message):
        load_images(write_clothes(tmp_path, 2), size=size)
