"""The outlier detector as a part of an ONNX graph. The references stay int8, as in the saved model."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tutlib.exported import OUTLIER_SCORE_NAME
from tutlib.outliers import NEIGHBOR_COUNT, OutlierDetector

FEATURES_NAME = "outlier.features"
REFERENCES_NAME = "outlier.references"


def add_outlier_scores(graph: onnx.GraphProto, detector: OutlierDetector) -> None:
    """Replace the last output of `graph`, `FEATURES_NAME` (N, D), by `detector.compute_scores` of it, (N,)."""
    constants: dict[str, np.ndarray] = {
        REFERENCES_NAME: detector.references.numpy(),
        "outlier.scale": detector.scale.numpy(),
        "outlier.neighbor_count": np.array([NEIGHBOR_COUNT], np.int64),
        "outlier.last_axis": np.array([-1], np.int64),
        "outlier.one": np.array(1, np.float32),
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())

    def add_node(operator: str, inputs: list[str], *outputs: str, **attributes: int) -> None:
        graph.node.append(helper.make_node(operator, inputs, outputs, **attributes))  # type: ignore[arg-type]

    add_node("Div", [FEATURES_NAME, "outlier.scale"], "outlier.scaled")
    add_node("LpNormalization", ["outlier.scaled"], "outlier.directions")  # (N, D)
    add_node("Cast", [REFERENCES_NAME], "outlier.float_references", to=onnx.TensorProto.FLOAT)
    add_node("LpNormalization", ["outlier.float_references"], "outlier.unit_references")  # (R, D)
    add_node("Gemm", ["outlier.directions", "outlier.unit_references"], "outlier.cosines", transB=1)
    add_node("TopK", ["outlier.cosines", "outlier.neighbor_count"], "outlier.nearest", "outlier.indices")
    add_node("ReduceMean", ["outlier.nearest", "outlier.last_axis"], "outlier.mean_cosine", keepdims=0)
    add_node("Sub", ["outlier.one", "outlier.mean_cosine"], OUTLIER_SCORE_NAME)
    graph.output[-1].CopyFrom(
        helper.make_tensor_value_info(OUTLIER_SCORE_NAME, onnx.TensorProto.FLOAT, ["batch"])
    )


def set_references(graph: onnx.GraphProto, detector: OutlierDetector) -> None:
    """Replace the references that `add_outlier_scores` stored in `graph` by those of `detector`."""
    for initializer in graph.initializer:
        if initializer.name == REFERENCES_NAME:
            initializer.CopyFrom(numpy_helper.from_array(detector.references.numpy(), REFERENCES_NAME))
