import contextlib
import struct
import threading
import zlib

import numpy as np
import pytest
from packaging.version import Version
from PIL import Image, ImageCms, ImageOps

from tutlib import TutlibError
from tutlib.data import decoding, image_files, read_image


def read_first_pixel(path):
    return read_image(path)[:, 0, 0].tolist()


def encode_png(width, height, depth, color_type, rows=b"", extra_chunks=()):
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)), *extra_chunks]
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    content = b"\x89PNG\r\n\x1a\n"
    for chunk_type, body in chunks:
        checksum = zlib.crc32(chunk_type + body)
        content += struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", checksum)
    return content


@pytest.mark.parametrize(
    "name, mode",
    [
        ("a.JPG", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.png", "P"),
        ("a.WebP", "RGB"),
        ("a.tiff", "RGB"),
        ("a.gif", "P"),
        ("a.bmp", "RGB"),
        ("a.HEIC", "RGB"),
    ],
)
def test_read_image_decodes_format(tmp_path, name, mode):
    Image.new("RGB", (64, 32), (204, 102, 51)).convert(mode).save(tmp_path / name)
    assert read_image(tmp_path / name).shape == (3, 32, 64)
    assert read_image(tmp_path / name, 16).shape == (3, 16, 16)
    assert read_first_pixel(tmp_path / name) == pytest.approx([204, 102, 51], abs=4)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tiff"])
def test_exif_rotation_is_applied(tmp_path, name):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # Rotated clockwise, the left half is on top.
    Image.fromarray(stored).save(tmp_path / name, exif=exif)
    image = read_image(tmp_path / name)
    assert image.shape == (3, 64, 32)
    assert image[:, :28].min() > 240
    assert image[:, 36:].max() < 15


@pytest.mark.parametrize("name, dtype", [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_sixteen_bits_are_scaled(tmp_path, name, dtype):
    Image.fromarray(np.full((4, 4), 100 * 257, dtype)).save(tmp_path / name)
    assert read_first_pixel(tmp_path / name) == [100] * 3


def test_transparency_is_composited_on_white(tmp_path):
    file = tmp_path / "a.png"
    for image, options, expected in [
        (Image.new("RGBA", (4, 4), (0, 0, 0, 51)), {}, 204),
        (Image.new("LA", (4, 4), (0, 0)), {}, 255),
        (Image.new("P", (4, 4), 0), {"transparency": 0}, 255),
        (Image.new("I;16", (4, 4), 700), {"transparency": 700}, 255),
    ]:
        image.save(file, **options)
        assert read_first_pixel(file) == [expected] * 3
    file.write_bytes(encode_png(1, 1, 16, 2, b"\0" + b"\x12\x34" * 3, [(b"tRNS", b"\x12\x34" * 3)]))
    assert read_first_pixel(file) == [255] * 3


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "not an image"),
        (encode_png(9, 9, 8, 0), "truncated"),
        (encode_png(16000, 16000, 8, 0), "250 mega"),
        (encode_png(90000, 90000, 8, 0), "250 mega"),
    ],
    ids=["empty", "truncated", "large", "huge"],
)
def test_error_names_invalid_file(tmp_path, content, message):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(TutlibError, match=f"bad.png.*{message}"):
        read_image(tmp_path / "bad.png")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_matches_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.arange(24, dtype=np.uint8).reshape(2, 4, 3)).save(tmp_path / "a.png", exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    assert read_image(tmp_path / "a.png").permute(1, 2, 0).tolist() == expected.tolist()


ORIENTATION_ENTRY = struct.pack("<HHIHH", 274, 3, 1, 6, 0)


@pytest.mark.parametrize(
    "entries",
    [
        [ORIENTATION_ENTRY, struct.pack("<HHI4s", 283, 2, 4, b"300")],  # A resolution as text.
        [struct.pack("<HHII", 271, 4, 1, 5), ORIENTATION_ENTRY],  # A make as a number.
        [ORIENTATION_ENTRY, struct.pack("<HHI4s", 34853, 2, 4, b"gps")],  # An offset as text.
        [struct.pack("<HHI4s", 274, 2, 2, b"6")],
        pytest.param(
            [ORIENTATION_ENTRY, struct.pack("<HHI4s", 282, 2, 2, b"7"), struct.pack("<HHII", 296, 3, 1, 2)],
            marks=pytest.mark.xfail(
                Version(Image.__version__) < Version("13.1"),
                reason="Pillow before 13.1 cannot open a JPEG whose XResolution is one character of text",
                raises=TutlibError,
                strict=True,
            ),
        ),
    ],
)
def test_mistyped_exif_tag_is_ignored(tmp_path, entries):
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").shape == (3, 40, 20)


@pytest.mark.parametrize(
    "dtype, low, high",
    [
        ("uint16", 0, 1023),
        ("uint16", 0, 4095),
        ("uint16", 30_000, 30_510),
        ("int32", 0, 255),
        ("int32", -1000, 3000),
        ("int32", 0, 2**31 - 1),
        ("float32", 0, 1),
        ("float32", -1, 1),
        ("float32", 0, 1e-6),
        ("float32", 0, 4095),
    ],
)
def test_wide_values_keep_their_signal(tmp_path, dtype, low, high):
    expected = np.tile(np.arange(256), (64, 1))
    values = (low + expected / 255 * (high - low)).astype(dtype)
    values[0, :3] = [np.nan, np.inf, -3.4e38] if dtype == "float32" else np.iinfo(dtype).max
    Image.fromarray(values).save(tmp_path / "a.tif")
    assert np.abs(read_image(tmp_path / "a.tif")[0, 1:].numpy() - expected[1:]).max() <= 1


def test_12_bit_color_keeps_its_low_bits(tmp_path):
    expected = np.random.default_rng(0).integers(0, 256, (6, 9, 3))
    values = (expected * 4095 / 255).round().astype(">u2")
    (tmp_path / "a.png").write_bytes(
        encode_png(9, 6, 16, 2, b"".join(b"\0" + row.tobytes() for row in values))
    )
    assert read_image(tmp_path / "a.png").permute(1, 2, 0).tolist() == expected.tolist()


def test_dataset_range_keeps_relative_brightness(tmp_path):
    paths = [tmp_path / "dim.png", tmp_path / "bright.png", tmp_path / "8_bit.png", tmp_path / "missing.png"]
    Image.fromarray(np.full((4, 4), 819, np.uint16)).save(paths[0])
    Image.fromarray(np.full((4, 4), 3276, np.uint16)).save(paths[1])
    Image.new("L", (4, 4), 7).save(paths[2])
    ranges = decoding.measure_intensity_ranges(paths)
    assert ranges == {"integer": (0, 4095)}
    images = image_files.read_all(paths[:3], intensity_ranges=ranges)
    assert [image.max() for image in images] == [51, 204, 7]


@pytest.mark.parametrize("name, size", [("a.png", None), ("a.jpg", 8), ("a.tiff", 8), ("a.webp", None)])
def test_color_profile_is_applied(tmp_path, name, size):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    for profile, expected in [(red_and_blue_swapped, [20, 100, 200]), (b"damaged", [200, 100, 20])]:
        Image.new("RGB", (16, 16), (200, 100, 20)).save(tmp_path / name, icc_profile=profile)
        assert read_image(tmp_path / name, size)[:, 4, 4].tolist() == pytest.approx(expected, abs=4)


def test_large_images_are_decoded_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "THREAD_COUNT", 4)
    monkeypatch.setattr(decoding, "MAX_CONCURRENT_PIXELS", 1000)
    decode = decoding._decode_to_8_bits
    barrier = threading.Barrier(2)
    overlaps = []

    def record_overlap(*arguments):
        with contextlib.suppress(threading.BrokenBarrierError):
            overlaps.append(barrier.wait(timeout=1))
        return decode(*arguments)

    monkeypatch.setattr(decoding, "_decode_to_8_bits", record_overlap)
    for side, expected_overlap_count in [(10, 2), (30, 0), (50, 0)]:
        overlaps.clear()
        barrier.reset()
        Image.new("RGB", (side, side)).save(tmp_path / "a.png")
        assert len(image_files.read_all([tmp_path / "a.png"] * 2)) == 2
        assert len(overlaps) == expected_overlap_count


def write_tiff(path, values, **overrides):
    """Write an uncompressed little-endian grayscale TIFF, with tags that Pillow's writer cannot set."""
    height, width = values.shape
    tags = {
        256: width,
        257: height,
        258: 8 * values.itemsize,
        262: 1,
        273: 8,
        278: height,
        279: values.nbytes,
    }
    tags |= {int(name.removeprefix("tag_")): value for name, value in overrides.items()}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in sorted(tags.items()))
    header = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    path.write_bytes(header + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4))


def test_tiff_with_unsigned_32_bit_or_inverted_values(tmp_path):
    expected = np.tile(np.arange(256), (2, 1))
    write_tiff(tmp_path / "unsigned.tif", (expected * 0x01010101).astype("<u4"))
    write_tiff(tmp_path / "inverted.tif", ((255 - expected) * 257).astype("<u2"), tag_262=0)
    for name in ("unsigned.tif", "inverted.tif"):
        assert read_image(tmp_path / name)[0].tolist() == expected.tolist(), name
