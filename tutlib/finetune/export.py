"""A saved classifier as one ONNX file, which is checked against PyTorch before it is written."""

import copy
import hashlib
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from tutlib._utils.errors import TutlibError
from tutlib._utils.outputs import OutputFile
from tutlib.classifier import DESCRIPTION_NAME, WEIGHTS_NAME, Classifier, load_classifier
from tutlib.data.transforms import Preprocess, resize
from tutlib.exported import (
    CHECKSUM_KEY,
    INPUT_NAME,
    OUTLIER_SCORE_NAME,
    OUTPUT_NAME,
    open_session,
    run_session,
)
from tutlib.finetune.exported_detector import FEATURES_NAME, add_outlier_scores, set_references
from tutlib.finetune.quantization import store_compact_weights, use_integer_products
from tutlib.models.forward import get_logits
from tutlib.models.fusion import fuse_conv_bn
from tutlib.outliers import record_head_inputs

OPSET_VERSION = 18
MAX_FILE_BYTES = 2**31 - 2**24  # A protocol buffer holds less than 2 GiB.
TRACED_BATCH_SIZE = 2
CHECKED_BATCH_SIZES = (1, 2, 5)
FLOAT_TOLERANCE = 2e-3  # Of a probability or an outlier score.
INTEGER_TOLERANCE = 0.2  # Integer products also round the activations, which PyTorch does not.


class _PixelClassifier(nn.Module):
    """Maps uint8 RGB images (N, H, W, 3), as Pillow stores them, to probabilities (N, classes).

    For a classifier with an outlier detector, a second output holds the head's inputs (N, D).
    """

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.model = fuse_conv_bn(copy.deepcopy(classifier.model).cpu())  # Fewer layers convert faster.
        self.prepare = classifier.prepare_images
        self.returns_features = classifier.outlier_detector is not None

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        inputs = self.prepare(images.permute(0, 3, 1, 2))
        with record_head_inputs(self.model) as features:
            probabilities = get_logits(self.model(inputs)).softmax(1)
        if self.returns_features:
            return probabilities, torch.cat(features, dim=1)
        return (probabilities,)


def export_classifier(model_directory: str | Path, out: str | Path, *, overwrite: bool = False) -> None:
    """Write a saved classifier as one ONNX file. See docs/deploying.md for how to run it.

    Args:
        model_directory: The directory with model.json and model.safetensors.
        out: The file. It maps "images", uint8 RGB (N, size, size, 3), to "probabilities", (N, classes), and
            to "outlier_score", (N,), if the classifier has an outlier detector.
        overwrite: Whether to replace a file that this function did not write, or that was edited since.

    Raises:
        TutlibError: If ONNX Runtime's probabilities differ from PyTorch's. Nothing is written then.
    """
    model_directory = Path(model_directory).expanduser()
    input_paths = [model_directory / DESCRIPTION_NAME, model_directory / WEIGHTS_NAME]
    output = OutputFile(Path(out).expanduser(), "export", overwrite, input_paths)
    output.check()
    output.write(convert_to_onnx(load_classifier(model_directory, "cpu")))


def convert_to_onnx(classifier: Classifier) -> bytes:
    """Return the content of the ONNX file of `classifier`, after checking it against PyTorch."""
    model = _PixelClassifier(classifier).eval()
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > MAX_FILE_BYTES:
        raise TutlibError(f"The weights exceed {MAX_FILE_BYTES:,} bytes, the limit of one ONNX file.")
    images = _generate_images(sum(CHECKED_BATCH_SIZES), classifier.input_size)
    with torch.no_grad():  # Before tracing, so that `Preprocess` caches real tensors and not traced ones.
        probabilities, *features = model(images)
    expected = {OUTPUT_NAME: probabilities}

    onnx_model = _trace_model(model, images[:TRACED_BATCH_SIZE])
    store_compact_weights(onnx_model)
    if classifier.outlier_detector is not None:
        expected[OUTLIER_SCORE_NAME] = classifier.outlier_detector.compute_scores(features[0])
        add_outlier_scores(onnx_model.graph, classifier.outlier_detector)
    _check_outputs(onnx_model, images, expected, FLOAT_TOLERANCE)
    if use_integer_products(onnx_model):
        _check_outputs(onnx_model, images, expected, INTEGER_TOLERANCE)
    return _serialize_model(onnx_model, classifier)


def update_references(content: bytes, classifier: Classifier) -> bytes:
    """Return `convert_to_onnx(classifier)` quickly, from its `content` before `limit_references` was applied."""
    assert classifier.outlier_detector is not None
    onnx_model = onnx.load_from_string(content)
    set_references(onnx_model.graph, classifier.outlier_detector)
    return _serialize_model(onnx_model, classifier)


def _generate_images(count: int, size: int) -> Tensor:
    """Return smooth random images (count, size, size, 3), whose activations resemble a photo's more than noise's."""
    generator = torch.Generator().manual_seed(0)
    images = []
    for index in range(count):
        side = 2 + 2 * index
        coarse = torch.randint(256, (1, 3, side, side), generator=generator, dtype=torch.uint8)
        images.append(resize(coarse, size))
    return torch.cat(images).permute(0, 2, 3, 1).contiguous()


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's remarks on its own internals. The comparison with PyTorch reveals a real problem."""
    disabled_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled_level)


def _trace_model(model: _PixelClassifier, images: Tensor) -> onnx.ModelProto:
    output_names = [OUTPUT_NAME, FEATURES_NAME] if model.returns_features else [OUTPUT_NAME]
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                model,
                (images,),
                input_names=[INPUT_NAME],
                output_names=output_names,
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET_VERSION,
                dynamo=True,
                optimize=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise TutlibError(f"PyTorch cannot convert this model to ONNX: {error.__cause__ or error}") from error
    assert program is not None
    onnx_model = program.model_proto
    _clear_debug_information(onnx_model.graph)
    return onnx_model


def _clear_debug_information(graph: onnx.GraphProto) -> None:
    """Remove inferred shapes and stack traces from `graph` and from its subgraphs, such as a loop's body."""
    graph.ClearField("value_info")
    for item in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        item.ClearField("metadata_props")  # Stack traces, with the paths of this machine.
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _clear_debug_information(attribute.g)


def _build_metadata(classifier: Classifier) -> dict[str, str]:
    """Return what is needed to decode an image as `predict` does. Each value is JSON."""
    is_cropped = isinstance(classifier.prepare, Preprocess) and classifier.prepare.center_crop
    values = {
        "classes": classifier.classes,
        "size": classifier.input_size,
        "resize_mode": "center_crop" if is_cropped else "whole_image",
        "intensity_ranges": classifier.intensity_ranges,
        "apply_color_profile": classifier.apply_color_profile,
    }
    if classifier.outlier_detector is not None:
        values["outlier_threshold"] = classifier.outlier_detector.threshold.item()
    return {key: json.dumps(value) for key, value in values.items()}


def _serialize_model(model: onnx.ModelProto, classifier: Classifier) -> bytes:
    """Return the file's content. It ends with the metadata, whose last entry is the checksum."""
    placeholder = hashlib.sha256().hexdigest()
    metadata = _build_metadata(classifier)
    metadata[CHECKSUM_KEY] = json.dumps(placeholder)
    onnx.helper.set_model_props(model, metadata)
    prefix, _, suffix = model.SerializeToString().rpartition(placeholder.encode())
    return prefix + hashlib.sha256(prefix).hexdigest().encode() + suffix


def _check_outputs(
    model: onnx.ModelProto, images: Tensor, expected: dict[str, Tensor], tolerance: float
) -> None:
    try:
        session = open_session(model.SerializeToString())
        batch_outputs = [run_session(session, batch.numpy()) for batch in images.split(CHECKED_BATCH_SIZES)]
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise TutlibError(f"ONNX Runtime cannot run the converted model: {error}") from error
    for name, expected_values in expected.items():
        actual_values = np.concatenate([outputs[name] for outputs in batch_outputs])
        difference = np.abs(actual_values - expected_values.numpy()).max()
        if not difference <= tolerance:  # Also true for NaN.
            raise TutlibError(
                f"ONNX Runtime's values of {name!r} differ from those of PyTorch by {difference:.3g}, above "
                f"the tolerance of {tolerance}. No file was written."
            )
