"""Hooks that freeze a normalization layer's running statistics, in training mode too."""

from torch import nn


# Module-level functions, so that a frozen model can be copied and pickled with its hooks.
def _use_running_statistics(norm: nn.Module, inputs: object) -> None:
    vars(norm)["mode_before_forward"] = norm.training
    norm.training = False


def _restore_mode(norm: nn.Module, inputs: object, output: object) -> None:
    norm.training = vars(norm).pop("mode_before_forward", norm.training)


def get_norm_layers(module: nn.Module) -> dict[str, nn.Module]:
    """The layers of `module` that have running statistics, by name."""
    layers = module.named_modules()
    return {name: layer for name, layer in layers if getattr(layer, "running_mean", None) is not None}


def has_frozen_statistics(norm: nn.Module) -> bool:
    """Whether `norm` uses its running statistics, without updating them, in training mode."""
    return _use_running_statistics in norm._forward_pre_hooks.values()


def set_statistics_frozen(norm: nn.Module, frozen: bool) -> None:
    """Freeze or unfreeze the running statistics of one normalization layer."""
    # A hook's handle does not follow a module through deepcopy, so look the hooks up.
    for hooks in (norm._forward_pre_hooks, norm._forward_hooks):
        for key, hook in list(hooks.items()):
            if hook in (_use_running_statistics, _restore_mode):
                del hooks[key]
    if frozen:
        norm.register_forward_pre_hook(_use_running_statistics)
        norm.register_forward_hook(_restore_mode)
