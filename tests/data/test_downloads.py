import dataclasses
import gzip
import hashlib
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torchvision
from download_helpers import list_files, run_file_server, run_hub_server
from PIL import Image

from tutlib import TutlibError
from tutlib._utils.files import get_data_directory
from tutlib.data import catalogue
from tutlib.data.datasets import bsds500, cifar10, mnist, pacs
from tutlib.data.remote_files import RemoteFile
from tutlib.models import load_backbone, weights


@pytest.fixture
def server(monkeypatch):
    with run_file_server(monkeypatch) as server:
        yield server


@pytest.fixture
def serve_dataset(server, monkeypatch):
    def redirect_source(name, bodies):
        source = catalogue.SOURCES[name]
        local_files = []
        for remote_file, body in zip(source.remote_files, bodies):
            server.files[remote_file.name] = body
            url = f"{server.url}/{remote_file.name}"
            checksum = f"md5:{hashlib.md5(body).hexdigest()}" if remote_file.checksum else None
            local_files.append(RemoteFile(url, checksum))
        monkeypatch.setitem(
            catalogue.SOURCES, name, dataclasses.replace(source, remote_files=tuple(local_files))
        )

    return redirect_source


@pytest.fixture
def serve_mnist(serve_dataset):
    image_file = gzip.compress(bytes(16) + bytes([9]) * 784 * 2)
    label_file = gzip.compress(bytes(8) + bytes([3, 5]))
    serve_dataset("mnist", [image_file, label_file] * 2)


def encode_image(pixels, image_format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format)
    return file.getvalue()


def encode_archive(files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, body in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return file.getvalue()


def encode_parquet(images, labels):
    rows = [{"bytes": encode_image(image.transpose(1, 2, 0), "png")} for image in images]
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"img": rows, "label": labels.tolist()}), file)
    return file.getvalue()


def get_modification_times():
    return {path: path.stat().st_mtime_ns for path in get_data_directory().rglob("*")}


def test_checksums_match_torchvision():
    mnist_files = catalogue.SOURCES["mnist"].remote_files
    resources = {(file.name, file.checksum.removeprefix("md5:")) for file in mnist_files}
    assert resources == set(torchvision.datasets.MNIST.resources)
    (file,) = catalogue.SOURCES["imagenette"].remote_files
    assert (file.url, file.checksum.removeprefix("md5:")) == torchvision.datasets.Imagenette._ARCHIVES[
        "160px"
    ]


def test_concurrent_loads_download_once_and_later_loads_write_nothing(server, serve_mnist):
    with ThreadPoolExecutor(3) as executor:
        datasets = list(executor.map(catalogue.load, ["mnist"] * 3))
    assert [train.labels.tolist() for train, _ in datasets] == [[3, 5]] * 3
    modification_times = get_modification_times()
    catalogue.load("mnist")
    assert len(server.requests) == 4
    assert get_modification_times() == modification_times


@pytest.mark.parametrize("fault", ["truncated", "corrupt", "portal", 503, 404])
def test_failed_download_keeps_finished_files_and_can_be_retried(server, serve_mnist, fault):
    server.faults = [None, None]
    server.fault = fault
    with pytest.raises(TutlibError, match="sample"):
        catalogue.download("mnist")
    assert not (get_data_directory() / "MNIST").exists()
    server.fault = None
    server.requests.clear()
    catalogue.download("mnist")
    assert [name for name, _ in server.requests] == ["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"]
    assert list_files(get_data_directory()) == sorted(f"MNIST/raw/{name}" for name in mnist.CHECKSUMS)


def test_damaged_manual_download_is_ignored_and_kept(serve_mnist):
    path = get_data_directory() / "downloads" / "train-images-idx3-ubyte.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"incomplete")
    train, _ = catalogue.load("mnist")
    assert train.labels.tolist() == [3, 5]
    assert path.read_bytes() == b"incomplete"


def test_unwritable_data_directory_is_reported_before_any_request(server, serve_mnist):
    get_data_directory().touch()
    with pytest.raises(TutlibError, match="TUTLIB_DATA to a writable directory"):
        catalogue.download("mnist")
    assert server.requests == []


def test_manually_downloaded_files_install_without_network(server, serve_mnist, tutlib):
    server.stop()
    result = tutlib("data", "download", "mnist")
    assert result.exit_code == 1
    for name, body in server.files.items():
        path = get_data_directory() / "downloads" / name
        assert str(path) in result.output
        path.write_bytes(body)
    assert tutlib("data", "download", "mnist").exit_code == 0
    status_lines = tutlib("data").output.splitlines()
    assert "present" in next(line for line in status_lines if " mnist " in line)


@pytest.fixture
def serve_cifar10(monkeypatch, tmp_path):
    def add_files(body):
        for split in cifar10.SPLITS:
            hub.files[f"datasets/uoft-cs/cifar10/resolve/main/plain_text/{split}-00000-of-00001.parquet"] = (
                body
            )

    with run_hub_server(monkeypatch, tmp_path / "cache") as hub:
        yield add_files


def test_cifar10_comes_from_hf_endpoint_and_is_verified_in_any_row_order(serve_cifar10, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(20, 3, 32, 32), dtype=np.uint8)
    labels = np.arange(20) % 10
    expected_images, expected_labels = cifar10.sort_canonically(images, labels)
    digest = cifar10.compute_digest(expected_images, expected_labels)
    monkeypatch.setattr(cifar10, "DIGESTS", dict.fromkeys(cifar10.SPLITS, digest))

    serve_cifar10(encode_parquet(images, labels[::-1]))
    with pytest.raises(TutlibError, match="damaged"):
        catalogue.load("cifar10")
    assert not catalogue.is_present("cifar10")

    serve_cifar10(encode_parquet(images[::-1], labels[::-1]))
    train, _ = catalogue.load("cifar10")
    assert np.array_equal(train.images, expected_images)
    assert np.array_equal(train.labels, expected_labels)


def test_pacs_is_verified_and_keeps_sketches_of_one_photo_in_one_split(serve_dataset, monkeypatch):
    files = {}
    for directory, _ in pacs.DOMAINS.values():
        for class_name in pacs.CLASSES:
            for subject in range(5):
                body = encode_image(np.full((8, 8, 3), 40 * subject, np.uint8), "png")
                for version in range(1 + subject % 3):
                    files[f"{pacs.ARCHIVE_DIRECTORY}/{directory}/{class_name}/n{subject}-{version}.png"] = (
                        body
                    )
    serve_dataset("pacs", [encode_archive(files)])
    with pytest.raises(TutlibError, match="damaged"):
        catalogue.load("pacs_sketch")

    content = b"".join(files[name] for name in sorted(files))
    monkeypatch.setattr(pacs, "DIGEST", hashlib.sha256(content).hexdigest())
    train, test = catalogue.load("pacs_sketch")
    assert catalogue.is_present("pacs_photo")
    assert len(train) + len(test) == 7 * 9
    assert train.labels.unique().tolist() == test.labels.unique().tolist() == list(range(7))
    assert set(train.images.unique().tolist()).isdisjoint(test.images.unique().tolist())


def test_imagenette_is_extracted_and_resized(serve_dataset):
    jpeg = encode_image(np.zeros((40, 60, 3), np.uint8), "jpeg")
    files = {}
    for split in ("train", "val"):
        for label in range(10):
            files[f"imagenette2-160/{split}/n0{label}/x.JPEG"] = jpeg
    serve_dataset("imagenette", [encode_archive(files)])
    _, test = catalogue.load("imagenette")
    assert test.images.shape == (10, 3, 160, 160)


def test_bsds500_is_verified_by_content(serve_dataset, monkeypatch):
    jpeg = encode_image(np.zeros((40, 60, 3), np.uint8), "jpeg")
    files = {f"{bsds500.DIRECTORY}/{index}.jpg": jpeg for index in range(200)}
    serve_dataset("bsds500", [encode_archive(files)])
    with pytest.raises(TutlibError, match="200 training photos"):
        catalogue.download("bsds500")
    monkeypatch.setattr(bsds500, "DIGEST", hashlib.sha256(jpeg * 200).hexdigest())
    assert len(catalogue.load_photos("bsds500")) == 200


@pytest.mark.parametrize("fault", [404, 503, "portal", "wrong_photos"])
def test_bsds500_falls_back_to_verified_mirror(server, monkeypatch, fault):
    def encode_photos(root, names, body):
        return encode_archive({f"{root}/BSDS500/data/images/train/{name}.jpg": body for name in names})

    monkeypatch.setattr(bsds500, "DIGEST", hashlib.sha256(b"photo" * 200).hexdigest())
    (remote_file,) = bsds500.SOURCE.remote_files
    primary, mirror = [url.removeprefix("https://") for url in remote_file.urls]
    local_file = RemoteFile(f"{server.url}/{primary}", mirror_urls=(f"{server.url}/{mirror}",))
    monkeypatch.setitem(
        catalogue.SOURCES, "bsds500", dataclasses.replace(bsds500.SOURCE, remote_files=(local_file,))
    )
    server.files[primary] = encode_photos("BSR", range(300, 500), b"photo!")
    server.fault = lambda: fault if server.requests[-1][0] == primary else None

    server.files[mirror] = encode_photos(f"BSDS500-{bsds500.MIRROR_COMMIT}", range(199), b"photo")
    with pytest.raises(TutlibError, match=f"(?s){primary}: .*{mirror}: .*200 training photos.*save.*or.*as"):
        catalogue.download("bsds500")
    server.files[mirror] = encode_photos(f"BSDS500-{bsds500.MIRROR_COMMIT}", range(200), b"photo")
    catalogue.download("bsds500")
    expected = sorted(f"BSR/BSDS500/data/images/train/{index}.jpg" for index in range(200))
    assert list_files(get_data_directory()) == expected


def test_banking77_is_verified_and_keeps_line_breaks_inside_questions(server, serve_dataset):
    categories = b'["card_arrival", "age_limit"]'
    train_rows = 'text,category\r\n"\nIs 16 enough,\nor 18?",age_limit\r\nMy €5 card?,card_arrival\r\n'
    test_rows = 'text,category\r\n"It says ""sent"".",card_arrival\r\n'
    serve_dataset("banking77", [categories, train_rows.encode(), test_rows.encode()])
    server.fault = "corrupt"
    with pytest.raises(TutlibError, match="banking77"):
        catalogue.load_texts("banking77")
    assert not catalogue.is_present("banking77")

    server.fault = None
    train, test = catalogue.load_texts("banking77")
    assert train.texts == ["Is 16 enough,\nor 18?", "My €5 card?"]
    assert train.labels.tolist() == [1, 0]
    assert test.texts == ['It says "sent".']
    assert test.classes == ("card_arrival", "age_limit")

    (get_data_directory() / "banking77" / "test.csv").write_text('text,category\n"It says')
    with pytest.raises(TutlibError, match="damaged.*tutlib data download"):
        catalogue.load_texts("banking77")


def test_weights_in_data_directory_need_no_hub(monkeypatch):
    weights.store_weights("timm/resnet18.tv_in1k")
    expected = load_backbone("resnet18")[0].conv1.weight

    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("socket.socket.connect", raise_connection_error)
    assert load_backbone("resnet18")[0].conv1.weight.equal(expected)
    with pytest.raises(TutlibError, match="(?s)densenet121.*tutlib data download"):
        load_backbone("densenet121")
