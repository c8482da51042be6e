import numpy as np
import pytest
from PIL import Image

from tutlib import TutlibError
from tutlib.data.folders import find_labeled_images, find_photos


def write_files(directory, names):
    """Write noise images. A name that ends in "!" gets a two-color image, and one in "/" a file in it."""
    for name in names:
        pixels = np.random.default_rng(0).integers(
            0, 2 if name.endswith("!") else 256, (8, 8), dtype=np.uint8
        )
        path = directory / (f"{name}0.png" if name.endswith("/") else name.rstrip("!"))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, "png")


CAT, DOG, SKIPPED = ("cat", "train"), ("dog", "train"), None
TEST_CAT = ("cat", "test")
LAYOUTS = {
    "unlabeled test": {"cat/": CAT, "dog/": DOG, "test/": SKIPPED, "Test1/": SKIPPED, "to_predict/": SKIPPED},
    "labeled test": {"cat/": CAT, "dog/": DOG, "test/cat/": TEST_CAT, "val/dog/": ("dog", "validation")},
    "named splits": {
        "training_set/cat/": CAT,
        "training_set/dog/": DOG,
        "test_set/cat/": TEST_CAT,
        "single_prediction/": SKIPPED,
    },
    "joined words": {"TrainData/cat/": CAT, "trainset/dog/": DOG, "testset/cat/": TEST_CAT},
    "extracted twice": {
        "seg_train/seg_train/cat/": CAT,
        "seg_train/seg_train/dog/": DOG,
        "seg_test/seg_test/cat/": TEST_CAT,
        "seg_pred/seg_pred/": SKIPPED,
    },
    "flat test split": {"train/cat/": CAT, "train/dog/": DOG, "test/": SKIPPED},
    "split in class": {"cat/train/": CAT, "cat/test/": TEST_CAT, "dog/Training/": DOG},
    "nested classes": {"cat/2023/": CAT, "cat/2024/": CAT, "dog/2023/": DOG, "dog/2024/a/": DOG},
    "spellings": {"cat/0.png": CAT, "cat/1.png": CAT, " Cat /": CAT, "dog/": DOG},
    "separators": {
        "sea lion/0.png": ("sea lion", "train"),
        "sea lion/1.png": ("sea lion", "train"),
        "Sea_Lion/": ("sea lion", "train"),
        "A+/": ("A+", "train"),
        "A-/": ("A-", "train"),
    },
    "split words as classes": {
        name + "/": (name, "train") for name in ("train", "test tube", "valley", "valid", "invalid")
    },
    "classes in train": {"train/test/": ("test", "train"), "train/control/": ("control", "train")},
    "mask as class": {"mask/1.png": ("mask", "train"), "no_mask/1.png": ("no_mask", "train")},
    "nested copy": {"cat/": CAT, "dog/": DOG, "pets/cat/": SKIPPED, "pets/dog/": SKIPPED},
    "image as class": {name + "/": (name, "train") for name in ("image", "table", "text")},
    "named masks": {
        "cat/a (1).png": CAT,
        "cat/a (1)_mask.png": SKIPPED,
        "cat/a (1)_mask_1.png": SKIPPED,
        "dog/img_7.png": DOG,
        "dog/mask_7.png": SKIPPED,
        "dog/in_a_mask.png": DOG,
    },
    "mask directories": {"cat/images/": CAT, "cat/masks/": SKIPPED, "dog/": DOG, "masks/0.png!": SKIPPED},
    "unnamed masks": {
        "cat/1.jpg": CAT,
        "cat/1.png!": SKIPPED,
        "cat/1_flipped.png": CAT,
        "dog/2.jpg": DOG,
        "dog/2_roi.png!": SKIPPED,
        "dog/drawing.png!": DOG,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_find_photos_reads_layout(tmp_path, layout):
    write_files(tmp_path, layout)
    photos = {photo.path: photo for photo in find_photos(tmp_path)}
    assert len(photos) == len(layout)
    for name, expected in layout.items():
        photo = photos[tmp_path / (f"{name}0.png" if name.endswith("/") else name.rstrip("!"))]
        if expected is SKIPPED:
            assert photo.label is None, name
            assert photo.skip_reason
        else:
            assert (photo.label, photo.split) == expected, name


@pytest.mark.parametrize(
    "names, message",
    [
        ([], "no images"),
        (["0.png", "labels.csv"], "no class directory.*labels.csv"),
        (["cat/"], "only one class, 'cat'"),
        (["train/", "labels.csv"], "only one class.*labels.csv"),
        (["images/", "labels.csv"], "images/ is not a class name.*labels.csv"),
        (["images/", "thumbnails/", "labels.csv"], "images/ is not a class name"),
        (["images_part_1/", "images_part_2/"], "not a class name"),
        (["batch1/", "batch2/", "labels.xlsx"], "parts of one archive.*labels.xlsx"),
        (["train/images/", "train/masks/"], "images/ is not a class name"),
        (["skin_images_part_1/", "skin_images_part_2/"], "not a class name"),
        (["JPEGImages/", "SegmentationClass/"], "not a class name"),
        (["train_cats/", "train_dogs/", "test_cats/"], "each name a split"),
        (["car/", "bus/", "train/steam/", "train/electric/"], "could be a split or a class"),
        ([f"{style}/{name}/" for style in ("color", "gray") for name in "abc"], "a, b, c, which look like"),
        (["train/", "test/"], "look like splits"),
        (["train_images/", "test_images/", "train.csv"], "look like splits.*train.csv"),
        (["fold1/cat/", "fold1/dog/", "fold2/cat/", "fold2/dog/"], "cat, dog, which look like the classes"),
        (["pets/train/cat/", "pets/train/dog/", "extras/"], "pets/ looks like a dataset"),
        (["train/2023/", "train/2024/", "car/2023/"], "could be a split or a class"),
    ],
)
def test_find_photos_rejects_layout_without_labels(tmp_path, names, message):
    write_files(tmp_path, names)
    with pytest.raises(TutlibError, match=f"{message}.*Put each class"):
        find_photos(tmp_path)


def test_refusal_points_to_the_labels_option(tmp_path):
    write_files(tmp_path, ["images/", "train.csv"])
    with pytest.raises(TutlibError, match="If train.csv holds the labels, pass it with --labels"):
        find_photos(tmp_path)


@pytest.mark.parametrize(
    "layout",
    [
        {"cat/": CAT},
        {"cat/test/": ("cat", "test")},
        {"test/cat/": ("cat", "test"), "test/dog/": ("dog", "test"), "unlabeled/": (None, "train")},
        {"test/cat/": ("cat", "test"), "val/Cat/": ("cat", "validation")},
        {"test/cat/": ("cat", "test"), "train/cat/": CAT},
    ],
)
def test_find_labeled_images_needs_neither_two_classes_nor_a_training_split(tmp_path, layout):
    write_files(tmp_path, layout)
    photos = find_labeled_images(tmp_path)
    assert [(photo.label, photo.split) for photo in photos] == list(layout.values())


@pytest.mark.parametrize("names", [["0.png"], ["images/"], ["test/"]])
def test_find_labeled_images_rejects_layout_without_labels(tmp_path, names):
    write_files(tmp_path, names)
    with pytest.raises(TutlibError, match="Put each class"):
        find_labeled_images(tmp_path)
