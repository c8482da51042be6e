import shutil

import pytest
import torch
from image_helpers import write_classes
from PIL import Image

from tutlib import TutlibError
from tutlib.data.folders import find_photos
from tutlib.data.splits import draw_validation_split
from tutlib.finetune.dataset import load_dataset


def load_directory(directory, seed=0):
    work_directory = directory.with_name("work")
    work_directory.mkdir()
    return load_dataset(find_photos(directory), 32, seed, work_directory)


@pytest.mark.parametrize("seed", range(3))
def test_resized_copies_stay_in_one_split(tmp_path, seed):
    data = write_classes(tmp_path / "data", {"train": 0, "car": 8}, 10)  # Here "train" is a class.
    for path in list(data.glob("*/*.png")):
        Image.open(path).resize((90, 90)).save(path.with_suffix(".jpg"), quality=70)
    dataset = load_directory(data, seed)
    train = {dataset.paths[index].with_suffix("") for index in dataset.splits["train"]}
    validation = {dataset.paths[index].with_suffix("") for index in dataset.splits["validation"]}
    assert dataset.classes == ["car", "train"]
    assert (len(train), len(validation)) == (16, 4)
    assert dataset.labels[dataset.splits["validation"]].bincount().tolist() == [4, 4]


def test_user_validation_split_is_labeled_by_name(tmp_path):
    write_classes(tmp_path / "data/train", {"a": 0, "b": 1, "c": 2}, 2)
    write_classes(tmp_path / "data/Valid", {"C": 2, "unknown": 3}, 2, offset=5)
    dataset = load_directory(tmp_path / "data")
    assert dataset.labels[dataset.splits["validation"]].tolist() == [2, 2]
    assert len(dataset.splits["train"]) == 6
    assert [entry["reason"] for entry in dataset.skipped] == [
        "the class 'unknown' has no training images"
    ] * 2


def test_copy_of_a_held_out_image_is_not_trained_on(tmp_path):
    data = tmp_path / "data"
    for offset, split in enumerate(("train", "val", "test")):
        write_classes(data / split, {"a": 0, "b": 8}, 6, 10 * offset)
    Image.open(data / "test/a/0.png").resize((70, 70)).save(data / "train/a/leak.jpg")
    shutil.copy(data / "val/b/0.png", data / "train/b/leak.png")
    shutil.copy(data / "test/b/0.png", data / "val/b/leak.png")
    dataset = load_directory(data)
    for indices in dataset.splits.values():
        assert sorted(dataset.paths[index].stem for index in indices) == sorted("012345" * 2)
    assert len(dataset.cross_split_duplicates) == 3


def test_image_with_two_labels_is_named(tmp_path):
    data = write_classes(tmp_path / "data", {"a": 0, "b": 8})
    Image.open(data / "a/3.png").resize((60, 60)).save(data / "b/mislabeled.jpg")
    assert load_directory(data).label_conflicts == [[str(data / "a/3.png"), str(data / "b/mislabeled.jpg")]]


@pytest.mark.parametrize(
    "classes, count, message",
    [
        ({"a": 0, "b": 1}, 2, "Too few"),
        ({"a": 0, "b": 0}, 12, "copies in two class directories"),
        ({"train/a": 0, "train/b": 1, "test/b": 1}, 12, "Every training image of 'b'"),
    ],
)
def test_load_dataset_rejects_data_that_cannot_be_validated(tmp_path, classes, count, message):
    with pytest.raises(TutlibError, match=message):
        load_directory(write_classes(tmp_path / "data", classes, count))


@pytest.mark.parametrize("seed", range(20))
def test_drawn_split_separates_groups_and_trains_every_class(seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.multinomial(torch.tensor([40.0, 20, 3, 2, 1]), 120, replacement=True, generator=generator)
    groups = torch.randint(80, (120,), generator=generator)
    train, validation = draw_validation_split(torch.arange(120), labels, groups, seed)
    assert sorted([*train.tolist(), *validation.tolist()]) == list(range(120))
    assert not torch.isin(groups[train], groups[validation]).any()
    assert labels[train].unique().equal(labels.unique())
    assert 8 < len(validation) < 50
