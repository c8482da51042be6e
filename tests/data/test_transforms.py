import pytest
import torch
from torchvision.transforms import v2

from tutlib import TutlibError
from tutlib.data import Preprocess, flip_and_shift, standardize


@pytest.mark.parametrize("size", [16, 64])
def test_preprocess_matches_torchvision(size):
    images = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    mean = (0.4, 0.5, 0.6)
    std = (0.2, 0.3, 0.25)
    expected = v2.Normalize(mean, std)(v2.Resize(size)(images) / 255)
    torch.testing.assert_close(Preprocess(size, mean, std, "bilinear")(images), expected, atol=0.03, rtol=0)
    with pytest.raises(TutlibError, match="uint8"):
        Preprocess(size)(images.float())


@pytest.mark.parametrize("value", [None, "N/A", float("nan")])
def test_preprocess_rejects_mean_that_is_not_a_number(value):
    with pytest.raises(TutlibError, match="mean and std must"):
        Preprocess(32, mean=(value, 0.5, 0.5))


def test_flip_and_shift_transforms_each_image_independently():
    images = torch.zeros(200, 3, 16, 16, dtype=torch.uint8)
    images[:, :, 8, 4] = 255
    _, rows, columns = flip_and_shift(images)[:, 0].nonzero().T
    assert set(rows.tolist()) == set(range(6, 11))
    assert set(columns.tolist()) == set(range(2, 7)) | set(range(9, 14))


def test_standardize_ignores_brightness_and_maps_uniform_images_to_zero():
    images = torch.randint(100, (2, 3, 8, 8), dtype=torch.uint8)
    torch.testing.assert_close(standardize(images), standardize(images + 100), atol=1e-5, rtol=0)
    assert not standardize(torch.zeros_like(images)).any()
