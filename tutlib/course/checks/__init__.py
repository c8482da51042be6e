"""The exercises' checks, one module per lesson, and the assertions that they share.

A check varies every parameter over several inputs, and names the likely error where it can. It computes the
expected value before it calls the answer, which may modify its arguments.
"""

from collections.abc import Mapping
from typing import Any

import torch

# Imported by name, so that a notebook that patches `torch.allclose` does not change a result.
from torch import Tensor, allclose


class WrongAnswerError(Exception):
    """Raised by a check. The message is shown to the student."""


def assert_true(condition: Any, message: str) -> None:
    if not condition:
        raise WrongAnswerError(message)


def assert_pair(actual: Any, message: str) -> None:
    assert_true(isinstance(actual, tuple | list) and len(actual) == 2, message)


def _to_tensor(value: Any) -> Tensor:
    return torch.as_tensor(value).detach().cpu().double()


def _format_values(values: Tensor) -> str:
    return ", ".join(f"{value:.6g}" for value in values[:4].tolist())


def is_close(actual: Any, expected: Any) -> bool:
    """Whether two numbers, lists or tensors have the same shape and, up to rounding, the same values."""
    actual, expected = _to_tensor(actual), _to_tensor(expected)
    return actual.shape == expected.shape and allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_close(actual: Any, expected: Any, hints: Mapping[str, Any] | None = None, case: str = "") -> None:
    """Raise `WrongAnswerError` unless `actual` is close to `expected`.

    Args:
        actual: The answer's result.
        expected: The correct result.
        hints: Maps a message to the incorrect result that it explains.
        case: Describes the inputs, such as "limit=0.5", for an incorrect result that has no hint.
    """
    assert_true(actual is not None, "Your function returned None. Is a `return` missing?")
    if is_close(actual, expected):
        return
    for hint, wrong_result in (hints or {}).items():
        assert_true(not is_close(actual, wrong_result), hint)
    actual, expected = _to_tensor(actual), _to_tensor(expected)
    prefix = f"For {case}, expected" if case else "Expected"
    if actual.shape != expected.shape:
        raise WrongAnswerError(f"{prefix} the shape {tuple(expected.shape)}, got {tuple(actual.shape)}.")
    if actual.ndim == 0:
        raise WrongAnswerError(f"{prefix} {expected.item():.6g}, got {actual.item():.6g}.")
    differs = ~torch.isclose(actual, expected, rtol=1e-4, atol=1e-5)
    raise WrongAnswerError(
        f"{prefix} {_format_values(expected[differs])}, got {_format_values(actual[differs])} "
        "(the first elements that differ)."
    )


def make_svd_factors(row_count: int, column_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `Vh` of a random matrix whose singular values are distinct, so that truncation is stable."""
    rank = min(row_count, column_count)
    U = torch.linalg.qr(torch.randn(row_count, rank)).Q
    V = torch.linalg.qr(torch.randn(column_count, rank)).Q
    S = 1.5 * 0.6 ** torch.arange(rank)
    return U, S, V.T
