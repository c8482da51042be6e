"""A trained image classifier: saving it, loading it, and predicting with it."""

import base64
import copy
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from tutlib._utils.devices import get_device, move_to_device, select_device
from tutlib._utils.errors import TutlibError
from tutlib._utils.files import write_atomically, write_text
from tutlib._utils.serialization import load_tensors, save_tensors
from tutlib.architecture.description import Description, build_model, describe_model, get_backbone_name
from tutlib.architecture.verification import check_description
from tutlib.data.batches import Transform
from tutlib.data.decoding import decode_image, map_files
from tutlib.data.image_set import ImageSet
from tutlib.data.intensity import IntensityRange, parse_intensity_ranges
from tutlib.data.transforms import Preprocess, resize, standardize
from tutlib.ensemble import Ensemble, Voting
from tutlib.inference import choose_batch_size, infer, run_model
from tutlib.metrics import fit_temperature
from tutlib.models.forward import get_logits
from tutlib.models.fusion import fuse_conv_bn
from tutlib.models.temperature import apply_temperature
from tutlib.outliers import HeadInputRecorder, OutlierDetector, fit_outlier_detector, record_head_inputs
from tutlib.prediction import Prediction, check_classes, predict_files

FORMAT_VERSION = 2
WEIGHTS_NAME = "model.safetensors"
DESCRIPTION_NAME = "model.json"
# Two files cannot be replaced in one step. This one describes the new weights until model.json does.
PENDING_DESCRIPTION_NAME = ".model.json.pending"
MAX_SIZE = 4096


@dataclass
class Classifier:
    """A model with all that is needed to apply it to image files.

    Args:
        model: Maps prepared images to logits (N, classes). An `Ensemble` is replaced by its soft vote.
        backbone: timm's name of the model's architecture, or `None`. It is only informative.
        classes: The class names, in the order of the logits.
        prepare: The preprocessing that the model was trained with: a `Preprocess`, or `standardize`.
        intensity_ranges: The scale of the training images that had more than 8 bits. See `read_image`.
        apply_color_profile: Whether the training images were converted to sRGB.
        outlier_detector: From `fit_outlier_detector`, on the inputs of this model's head.
        size: The side of the training images in pixels. It is required unless `prepare` is a `Preprocess`.
    """

    model: nn.Module
    backbone: str | None
    classes: list[str]
    prepare: Transform
    intensity_ranges: dict[str, IntensityRange] = field(default_factory=dict)
    apply_color_profile: bool = True
    outlier_detector: OutlierDetector | None = None
    size: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.model, Ensemble):
            self.model = Voting(self.model)

    @property
    def input_size(self) -> int:
        """The side in pixels at which image files are decoded."""
        if isinstance(self.prepare, Preprocess):
            return self.prepare.size
        if not isinstance(self.size, int) or not 1 <= self.size <= MAX_SIZE:
            raise TutlibError(
                f"prepare does not resize, so size must be the side of the training images, an integer "
                f"from 1 to {MAX_SIZE}, got {self.size!r}."
            )
        return self.size

    def _decode_image(self, path: Path) -> np.ndarray:
        return decode_image(
            path,
            self.input_size,
            center_crop=isinstance(self.prepare, Preprocess) and self.prepare.center_crop,
            intensity_ranges=self.intensity_ranges,
            apply_color_profile=self.apply_color_profile,
        )

    def read_images(self, files: Sequence[Path]) -> Iterator[Tensor | TutlibError]:
        """Yield each file's uint8 image (C, input_size, input_size) or its error, as `predict` decodes it.

        C is 3, or 1 if `prepare` has one channel.
        """
        for result in map_files(self._decode_image, files):
            if isinstance(result, TutlibError):
                yield result
            else:
                yield self._convert_channels(torch.from_numpy(result).permute(2, 0, 1))

    def _convert_channels(self, images: Tensor) -> Tensor:
        """Average the channels of uint8 images (..., C, H, W) if `prepare` takes only one."""
        if isinstance(self.prepare, Preprocess) and len(self.prepare.mean) == 1:
            return images.float().mean(-3, keepdim=True).round().byte()
        return images

    def prepare_images(self, images: Tensor) -> Tensor:
        """The model's inputs for uint8 images (N, 3, H, W) of any size."""
        if not isinstance(self.prepare, Preprocess):
            images = resize(images, self.input_size)
        return self.prepare(self._convert_channels(images))

    def _split_outputs(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The logits (N, classes) and the head's inputs (N, D). D is 0 without a `HeadInputRecorder`."""
        if not outputs.isfinite().all():
            raise TutlibError(f"The model's logits are not finite. Check its preprocessing: {self.prepare}.")
        return outputs[:, : len(self.classes)], outputs[:, len(self.classes) :]

    def draw_image(self) -> Tensor:
        """One fixed image of noise, uint8 (1, 3, input_size, input_size)."""
        generator = torch.Generator().manual_seed(0)
        shape = (1, 3, self.input_size, self.input_size)
        return torch.randint(256, shape, generator=generator, dtype=torch.uint8)

    def _check_logits(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """Return the logits of `model` for one input, or raise unless there is one finite logit per class."""
        try:
            with torch.no_grad():
                logits = get_logits(model(inputs))
        except Exception as error:  # The model's own code may raise any type.
            raise TutlibError(
                f"The model cannot run on the output of prepare, of shape {tuple(inputs.shape)}: {error}"
            ) from error
        if logits.shape != (1, len(self.classes)):
            raise TutlibError(
                f"classes has {len(self.classes)} names, so the model's output for one image must have shape "
                f"(1, {len(self.classes)}), got {tuple(logits.shape)}."
            )
        if not logits.isfinite().all():
            raise TutlibError(f"The model's logits are not finite. Check its weights and {self.prepare}.")
        return logits

    def calibrate(self, held_out: ImageSet) -> "Classifier":
        """Fit a temperature and an outlier detector.

        Args:
            held_out: Labeled images of every class, which the model was not trained on.

        Returns:
            A calibrated copy, which predicts the same labels.
        """
        if list(held_out.classes) != list(self.classes):
            raise TutlibError(
                f"held_out must have the classes {list(self.classes)}, got {list(held_out.classes)}."
            )
        model = fuse_conv_bn(copy.deepcopy(self.model))
        inputs = self.prepare_images(self.draw_image().to(get_device(model)))
        self._check_logits(model, inputs)
        outputs = infer(HeadInputRecorder(model), held_out.images, self.prepare_images)
        logits, features = self._split_outputs(outputs)
        temperature = fit_temperature(logits, held_out.labels)
        model = apply_temperature(self.model, temperature, inputs)
        return replace(self, model=model, outlier_detector=fit_outlier_detector(features, held_out.labels))

    def _describe_model(self) -> tuple[Description, dict[str, Tensor]]:
        """The results of `describe_model`, checked by rebuilding the model on the CPU."""
        model = copy.deepcopy(self.model).cpu().eval()
        if all(parameter.dtype != torch.float32 for parameter in model.parameters()):
            model.float()
        architecture, tensors = describe_model(model, self.input_size)
        inputs = self.prepare_images(self.draw_image())
        with record_head_inputs(model) as features:
            logits = self._check_logits(model, inputs.clone())  # The first layer may work in place.
        if self.outlier_detector is not None:
            self.outlier_detector.find_outliers(
                torch.cat(features, dim=1)
            )  # Raises for another head's detector.
        check_description(model, architecture, tensors, inputs, logits)
        return architecture, tensors

    def _describe_preprocessing(self) -> dict[str, Any]:
        if self.prepare is standardize:
            return {"function": "standardize", "size": self.input_size}
        if type(self.prepare) is not Preprocess:
            raise TutlibError(
                f"Cannot save prepare={self.prepare!r}: loading it would need its code. "
                "Use a Preprocess or standardize."
            )
        values = asdict(self.prepare)
        values["size"] = int(self.prepare.size)
        values["mean"] = [float(value) for value in self.prepare.mean]
        values["std"] = [float(value) for value in self.prepare.std]
        _parse_preprocessing(values)
        return values

    def save(self, folder: str | Path) -> None:
        """Write model.safetensors and model.json. If interrupted, `folder` holds the old model or the new one.

        Raises:
            TutlibError: If `load_classifier` could not restore the classifier. Nothing is written then.
        """
        check_classes(self.classes)
        preprocessing = self._describe_preprocessing()
        architecture, tensors = self._describe_model()
        description = {
            "format_version": FORMAT_VERSION,
            "backbone": self.backbone or get_backbone_name(self.model),
            "classes": list(self.classes),
            "preprocessing": preprocessing,
            "intensity_ranges": self.intensity_ranges,
            "apply_color_profile": self.apply_color_profile,
            "architecture": architecture,
        }
        directory = Path(folder).expanduser()
        pending_path = directory / PENDING_DESCRIPTION_NAME
        if _find_description(directory) == pending_path:
            pending_path.replace(directory / DESCRIPTION_NAME)
        with write_atomically(directory / WEIGHTS_NAME) as weights_path:
            # As metadata, the detector adds no key to the state dict.
            detector = _encode_detector(self.outlier_detector)
            save_tensors(
                weights_path, "classifier", tensors, class_count=len(self.classes), outlier_detector=detector
            )
            description["weights_sha256"] = _hash_file(weights_path)
            text = json.dumps(description, indent=1, ensure_ascii=False)
            write_text(pending_path, text)
        write_text(directory / DESCRIPTION_NAME, text)
        pending_path.unlink()

    def predict(self, paths: str | Path | Iterable[str | Path]) -> tuple[list[Prediction], list[str]]:
        """Classify image files, and all the images under directories.

        Returns:
            A prediction for each readable file, and a message for each unreadable one.
        """
        model = fuse_conv_bn(copy.deepcopy(self.model))
        device = get_device(model)
        detector = self.outlier_detector
        if detector is not None:
            model = HeadInputRecorder(model)

        def classify_images(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            images = move_to_device(device, torch.from_numpy(pixels)).permute(0, 3, 1, 2)
            logits, features = self._split_outputs(run_model(model, self.prepare_images(images), device))
            outlier_mask = None if detector is None else detector.find_outliers(features).numpy()
            return logits.softmax(1).numpy(), outlier_mask

        batch_size = choose_batch_size(self.draw_image(), device, self.prepare_images)
        return predict_files(paths, self.classes, self._decode_image, classify_images, batch_size)


def save_classifier(
    model: nn.Module,
    classes: Sequence[str],
    prepare: Transform,
    directory: str | Path,
    *,
    size: int | None = None,
    held_out: ImageSet | None = None,
    overwrite: bool = False,
) -> Classifier:
    """Save a model for `load_classifier` and `tutlib predict`, or raise `TutlibError` if they could not load it.

    Args:
        model: Maps prepared images to logits (N, classes), or is an `Ensemble`. It is not changed.
        classes: The class names, in the order of the logits.
        prepare: The preprocessing that the model was trained with: a `Preprocess`, or `standardize`.
        directory: Receives model.safetensors and model.json.
        size: With `standardize`, the side of the training images in pixels.
        held_out: Labeled images that the model was not trained on. With them, the saved model has calibrated
            confidences and an outlier detector.
        overwrite: Whether to replace a model that is already in `directory`.

    Returns:
        The classifier that was saved.

    Example:
        save_classifier(student, train.classes, prepare, "student", held_out=validation)
    """
    directory = Path(directory).expanduser()
    for name in (WEIGHTS_NAME, DESCRIPTION_NAME):
        if os.path.lexists(directory / name) and not overwrite:
            raise TutlibError(
                f"{directory} already holds {name}. Choose another directory, or pass overwrite=True."
            )
    if isinstance(prepare, Preprocess) and size not in (None, prepare.size):
        raise TutlibError(f"size must be omitted or equal to prepare.size={prepare.size}, got {size}.")
    check_classes(classes)
    classifier = Classifier(model, get_backbone_name(model), list(classes), prepare, size=size)
    if held_out is not None:
        classifier = classifier.calibrate(held_out)
    classifier.save(directory)
    return classifier


def load_classifier(folder: str | Path, device: str = "auto") -> Classifier:
    """Load a model from `finetune` or `save_classifier`. It needs no network and no pretrained weights.

    Args:
        folder: The directory with model.json and model.safetensors.
        device: "auto", "cpu", "cuda" or "mps".
    """
    directory = Path(folder).expanduser()
    try:
        description = _upgrade_description(json.loads(_find_description(directory).read_bytes()))
        prepare = _parse_preprocessing(description["preprocessing"])
        intensity_ranges = parse_intensity_ranges(description["intensity_ranges"])
        check_classes(description["classes"])
        if _hash_file(directory / WEIGHTS_NAME) != description["weights_sha256"]:
            raise ValueError(f"{WEIGHTS_NAME} is damaged, or belongs to another {DESCRIPTION_NAME}.")
        tensors, metadata = load_tensors(directory / WEIGHTS_NAME, "classifier")
        class_count = metadata.get("class_count", len(description["classes"]))
        if len(description["classes"]) != class_count:
            raise ValueError(
                f"size mismatch: classes has {len(description['classes'])} names for {class_count} outputs."
            )
        classifier = Classifier(
            build_model(description["architecture"], tensors),
            description["backbone"],
            description["classes"],
            prepare,
            intensity_ranges,
            description["apply_color_profile"],
            _decode_detector(metadata.get("outlier_detector")),
            description["preprocessing"]["size"],
        )
    except json.JSONDecodeError as error:
        raise TutlibError(f"{directory / DESCRIPTION_NAME} is not valid JSON: {error}") from error
    except KeyError as error:
        raise TutlibError(f"{directory / DESCRIPTION_NAME} lacks the key {error}.") from error
    except (OSError, ValueError, ArithmeticError, TypeError, AttributeError, RuntimeError) as error:
        raise TutlibError(
            f"{directory} does not hold a usable model from `tutlib finetune`: {error}"
        ) from error
    classifier.model.to(select_device(device))
    return classifier


def _encode_detector(detector: OutlierDetector | None) -> str | None:
    if detector is None:
        return None
    return base64.b64encode(safetensors.torch.save(vars(detector))).decode()


def _decode_detector(text: str | None) -> OutlierDetector | None:
    if text is None:
        return None
    return OutlierDetector(**safetensors.torch.load(base64.b64decode(text)))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _find_description(directory: Path) -> Path:
    """Return model.json, unless an interrupted `save` replaced the weights and not yet that file."""
    pending_path = directory / PENDING_DESCRIPTION_NAME
    weights_path = directory / WEIGHTS_NAME
    if os.path.isfile(pending_path) and os.path.isfile(weights_path):
        pending = json.loads(pending_path.read_bytes())
        if pending["weights_sha256"] == _hash_file(weights_path):
            return pending_path
    return directory / DESCRIPTION_NAME


def _upgrade_description(description: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json in the current format."""
    version = description.get("format_version")
    if version == 1:
        size = description["preprocessing"]["size"]
        timm_arguments = {
            "name": description["backbone"],
            "classes": len(description["classes"]),
            "size": size,
        }
        return description | {
            "architecture": {"timm": timm_arguments},
            "preprocessing": description["preprocessing"] | {"center_crop": True},
            "intensity_ranges": {"integer": [0, 65535]},
            "apply_color_profile": False,
        }
    if version != FORMAT_VERSION:
        raise ValueError(
            f"format_version is {version!r}, and this tutlib reads 1 to {FORMAT_VERSION}. Upgrade it."
        )
    return description


def _parse_preprocessing(values: dict[str, Any]) -> Transform:
    if values.get("function") == "standardize":
        return standardize
    mean = tuple(values["mean"])
    std = tuple(values["std"])
    prepare = Preprocess(values["size"], mean, std, values["interpolation"], values["center_crop"])
    if len(mean) not in (1, 3) or prepare.size > MAX_SIZE:
        raise TutlibError(f"preprocessing must have 1 or 3 channels and size <= {MAX_SIZE}, got {prepare}.")
    return prepare
