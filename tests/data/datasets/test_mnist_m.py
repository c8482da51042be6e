import pytest
import torch
from PIL import Image

from tutlib import TutlibError
from tutlib.data import load, make_mnist_m, read_mnist_m
from tutlib.data.catalogue import load_photos


def load_digits():
    return load("mnist_sample")[1].sample(50)


def write_original_dataset(directory, label_file_content):
    (directory / "mnist_m_test").mkdir()
    for index in range(2):
        Image.new("RGB", (32, 32), (50 * index,) * 3).save(directory / f"mnist_m_test/{index}.png")
    (directory / "mnist_m_test_labels.txt").write_bytes(label_file_content)


def test_make_mnist_m_computes_absolute_difference():
    digits = load_digits()
    photo = torch.tensor([10, 100, 200], dtype=torch.uint8).view(3, 1, 1).expand(3, 40, 50)
    binary_digits = torch.where(digits.images > 0, 255, 0)
    expected = (photo[:, :28, :28].long() - binary_digits).abs()
    assert torch.equal(make_mnist_m(digits, [photo]).images.long(), expected)


def test_make_mnist_m_is_seeded():
    digits = load_digits()
    photos = load_photos("photos_sample")
    images = make_mnist_m(digits, photos, seed=0).images
    assert torch.equal(make_mnist_m(digits, photos, seed=0).images, images)
    assert not torch.equal(make_mnist_m(digits, photos, seed=1).images, images)


@pytest.mark.parametrize("content", [b"0.png 7\n1.png 2", b"\xef\xbb\xbf0.png 7\r\n\r\n 1.png\t2 \r\n\r\n"])
def test_read_mnist_m_accepts_byte_order_mark_and_whitespace(tmp_path, content):
    write_original_dataset(tmp_path, content)
    dataset = read_mnist_m(tmp_path, "test")
    assert dataset.labels.tolist() == [7, 2]
    assert dataset.images.shape == (2, 3, 28, 28)
    assert dataset.images[:, 0, 0, 0].tolist() == [0, 50]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"0.png 7\n1.png", "line 2"),
        (b"0.png 12", "line 1"),
        (b"9.png 1", "9.png is missing"),
        (b"\n", "no images"),
    ],
)
def test_read_mnist_m_rejects_invalid_label_file(tmp_path, content, message):
    write_original_dataset(tmp_path, content)
    with pytest.raises(TutlibError, match=message):
        read_mnist_m(tmp_path, "test")
