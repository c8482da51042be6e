"""`predict_files` keeps each result with its file, whatever the batch size."""

import threading
from pathlib import Path

import numpy as np
import pytest

from tutlib import TutlibError
from tutlib.data import decoding
from tutlib.prediction import predict_files

CLASSES = ["even", "odd"]


def decode_number(path):
    if int(path.name) % 5 == 0:
        raise TutlibError(f"{path}: unreadable")
    return np.full((1, 1, 3), int(path.name), np.uint8)


def classify_parity(images):
    numbers = images[:, 0, 0, 0]
    return 0.125 + 0.75 * np.eye(2)[numbers % 2], numbers > 6


@pytest.mark.parametrize("batch_size", [1, 3, 4, 100])
def test_results_stay_with_their_files(batch_size):
    paths = [str(number) for number in range(11)]
    predictions, problems = predict_files(paths, CLASSES, decode_number, classify_parity, batch_size)
    assert problems == ["0: unreadable", "5: unreadable", "10: unreadable"]
    assert [prediction.path for prediction in predictions] == list("12346789")
    for prediction in predictions:
        number = int(prediction.path)
        assert prediction[1:] == (CLASSES[number % 2], 0.875)
        assert prediction.outlier is (number > 6)


def test_next_batch_is_decoded_during_classification(monkeypatch):
    monkeypatch.setattr(decoding, "THREAD_COUNT", 1)
    last_file_decoded = threading.Event()

    def decode_image(path):
        if path == Path("19"):
            last_file_decoded.set()
        return np.zeros((1, 1, 3), np.uint8)

    def classify_images(images):
        assert last_file_decoded.wait(timeout=10)
        return classify_parity(images)

    predictions, _ = predict_files(map(str, range(20)), CLASSES, decode_image, classify_images, 10)
    assert len(predictions) == 20
