"""The query, key and value weights of `nn.MultiheadAttention` as linear layers, which LoRA can adapt."""

import functools

from torch import Tensor, nn

PROJECTIONS = ("in_proj", "q_proj", "k_proj", "v_proj")


def _make_weight_property(projection: str) -> property:
    def get_weight(attention: nn.Module) -> Tensor | None:
        layer = getattr(attention, projection, None)
        return None if layer is None else layer.weight

    return property(get_weight)


class UnpackedAttention(nn.MultiheadAttention):
    """Attention whose `in_proj_weight` is `in_proj.weight`, and likewise for `q_proj`, `k_proj` and `v_proj`.

    These are properties, so a parent's fused kernel, which never calls this module, reads the same weights.
    """

    in_proj_weight = _make_weight_property("in_proj")
    q_proj_weight = _make_weight_property("q_proj")
    k_proj_weight = _make_weight_property("k_proj")
    v_proj_weight = _make_weight_property("v_proj")


@functools.cache
def _get_unpacked_class(original: type) -> type:
    """A class with the properties and with `original`'s methods. Its last base class is `original`."""
    if original is nn.MultiheadAttention:
        return UnpackedAttention
    return type(f"Unpacked{original.__name__}", (UnpackedAttention, original), {})


def unpack_attention(attention: nn.MultiheadAttention) -> None:
    """Move each input projection's weight into a linear layer, in place. The outputs do not change."""
    for projection in PROJECTIONS:
        weight = attention._parameters.get(f"{projection}_weight")
        if weight is not None:
            layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
            layer.weight = weight
            attention.add_module(projection, layer.train(attention.training))
            attention._parameters[f"{projection}_weight"] = None
    attention._modules["out_proj"] = attention._modules.pop("out_proj")  # Keep the layers in execution order.
    original: type = type(attention)
    attention.__class__ = _get_unpacked_class(original)


def pack_attention(attention: UnpackedAttention) -> None:
    """Undo `unpack_attention`."""
    attention.__class__ = type(attention).__bases__[-1]
    for projection in PROJECTIONS:
        if hasattr(attention, projection):
            setattr(attention, f"{projection}_weight", getattr(attention, projection).weight)
            delattr(attention, projection)
