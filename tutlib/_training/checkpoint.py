"""Saving a run after each epoch, and resuming it only if the checkpoint belongs to it."""

import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tutlib._training import fingerprint
from tutlib._training.arguments import get_optimized_parameters
from tutlib._training.checkpoint_v1 import find_v1_differences, upgrade_v1
from tutlib._training.fingerprint import Description
from tutlib._training.random_state import get_random_state, preserve_random_state, set_random_state
from tutlib._training.state import History, TrainingState, set_epoch_count
from tutlib._utils.devices import get_device
from tutlib._utils.distributed import all_gather_object, get_rank_and_world_size, run_on_main_process
from tutlib._utils.errors import TutlibError
from tutlib._utils.files import check_writable, write_atomically
from tutlib.data.batches import BatchSource
from tutlib.models.running_statistics import get_norm_layers, has_frozen_statistics, set_statistics_frozen

FORMAT_VERSION = 2
REQUIRED_KEYS = {"objective", "optimizer", "scaler", "history", "best"}  # Format 1 has these alone.
LAST_RUN_ATTRIBUTE = "_tutlib_last_run"
MAX_LISTED_DIFFERENCES = 5
ADVICE = "The file is unchanged. Pass another checkpoint path, or delete the file to start again."


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """The content of the checkpoint at `path`, or None if there is no file."""
    if not os.path.exists(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load does not verify checksums.
                raise zipfile.BadZipFile
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive or pickle can raise any type.
        raise TutlibError(
            f"checkpoint {path} is damaged, unreadable or not written by fit ({type(error).__name__}). {ADVICE}"
        ) from error
    version = saved.get("format_version", 1) if isinstance(saved, dict) else 1
    if version not in (1, FORMAT_VERSION):
        raise TutlibError(
            f"checkpoint {path} has format_version {version}, but this tutlib reads 1 to {FORMAT_VERSION}. {ADVICE}"
        )
    if not isinstance(saved, dict) or not saved.keys() >= REQUIRED_KEYS:
        raise TutlibError(f"checkpoint {path} is a torch.save file that was not written by fit. {ADVICE}")
    return saved


def _find_changed_keys(first: Description, second: Description) -> list[str]:
    return [key for key in first | second if first.get(key) != second.get(key)]


class Checkpoint:
    """The checkpoint file of one run.

    A run is identified by a description of its arguments at its start. Trainable weights are no part of it,
    since the file restores them. Neither is a frozen weight or a variable of the loss that the run itself changed.
    """

    def __init__(self, path: Any, state: TrainingState) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TutlibError(f"checkpoint must be a file path, got {path!r}.")
        if isinstance(state.batches, Iterator):
            raise TutlibError(
                f"checkpoint needs batches that can be read again, got a {type(state.batches).__name__}. "
                "Pass a DataLoader or a list."
            )
        self.path = Path(path).expanduser()
        self.state = state
        run_on_main_process(lambda: check_writable(self.path))
        self.run_id = run_on_main_process(lambda: uuid.uuid4().hex)
        self.frozen_names = fingerprint.find_frozen_tensors(state.objective)
        self.device = get_device(state.objective)
        with preserve_random_state(state.loaders, self.device):
            self.arguments = self._describe_arguments()
        self.initial = self._describe_run()
        self.initial_callback = self._describe_callback()

    def _describe_arguments(self) -> Description:
        """Describe what is constant during a run."""
        state = self.state
        description = {
            "total steps": str(state.total_steps),
            "schedule": state.schedule,
            "patience": str(state.patience),
            "monitor": state.monitor,
            "maximize": str(state.maximize),
            "number of processes": str(get_rank_and_world_size()[1]),
        }
        description |= fingerprint.describe_data("batches", state.batches)
        if state.validation is not None:
            description |= fingerprint.describe_data("val", state.validation.loader)
            for index, rows in enumerate(state.validation.columns):
                name = {0: "val inputs", 1: "val labels"}.get(index, f"val column {index}")
                description[name] = fingerprint.describe_rows(rows, fingerprint.MAX_COLUMN_BYTES)
        return description

    def _describe_run(self) -> Description:
        objective = self.state.objective
        parameter_ids = map(id, [*objective.parameters(), *self._get_external_parameters()])
        skipped = frozenset([*parameter_ids, *map(id, objective.model.modules())])
        description = fingerprint.describe_structure(objective) | self.arguments
        description |= fingerprint.describe_object("loss", objective.loss, skipped)
        description |= fingerprint.describe_optimizer(self.state.optimizer, objective)
        for name, source in zip(("batches", "val"), self.state.loaders):
            description |= fingerprint.describe_pipeline(name, source)
        return description | fingerprint.describe_weights(objective, self.frozen_names)

    def _describe_callback(self) -> Description:
        """Describe `before_epoch`. It does not identify the run, since it may only log or interrupt."""
        skipped = frozenset(map(id, self.state.objective.modules()))
        return fingerprint.describe_object("before_epoch", self.state.before_epoch, skipped)

    def _describe_last_run(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "description": self._describe_run(),
            "callback": self._describe_callback(),
        }

    def _has_callback_counter(self) -> bool:
        """Whether an integer variable of `before_epoch` has changed."""
        callback = self._describe_callback()
        keys = _find_changed_keys(self.initial_callback, callback)
        return any(callback.get(key, "").lstrip("-").isdigit() for key in keys)

    def _get_external_parameters(self) -> list[Tensor]:
        """The trainable parameters of the optimizer that belong to neither the model nor a loss module."""
        own_ids = set(map(id, self.state.objective.parameters()))
        parameters = get_optimized_parameters(self.state.optimizer)
        return [
            parameter for parameter in parameters if parameter.requires_grad and id(parameter) not in own_ids
        ]

    def _find_differences(self, saved: dict[str, Any], last_run: dict[str, Any]) -> list[str]:
        if "format_version" not in saved:
            return find_v1_differences(saved, self.state)
        expected = saved["description"]
        actual = self.initial
        ignored = set(saved["changed"]) - fingerprint.describe_structure(self.state.objective).keys()
        differences = []
        for key in _find_changed_keys(expected, actual):
            if key in ignored:
                continue
            # A partly trained model may be in the state in which this run left it.
            if last_run and actual.get(key) == last_run["description"].get(key):
                continue
            # A tensor that only one side freezes is reported by its requires_grad.
            if key.startswith("frozen ") and not (key in expected and key in actual):
                continue
            differences.append(
                f"{key} was {expected.get(key, 'absent')} and is now {actual.get(key, 'absent')}"
            )
        return differences

    def resume(self) -> None:
        """Restore the run from the file, if it exists. Nothing changes if it belongs to another run."""
        saved = read_checkpoint(self.path)
        if saved is None:
            return
        state = self.state
        last_run = vars(state.objective.model).get(LAST_RUN_ATTRIBUTE, {})
        if last_run.get("run_id") != saved.get("run_id"):
            last_run = {}
        differences = run_on_main_process(partial(self._find_differences, saved, last_run))
        if differences:
            listed = "; ".join(differences[:MAX_LISTED_DIFFERENCES])
            if len(differences) > MAX_LISTED_DIFFERENCES:
                listed += f"; and {len(differences) - MAX_LISTED_DIFFERENCES} more differences"
            raise TutlibError(f"checkpoint {self.path} belongs to another run: {listed}. {ADVICE}")

        if "format_version" in saved:
            self.run_id = saved["run_id"]
            self.initial = saved["description"]
            self.frozen_names = saved["frozen_names"]
        else:
            saved = upgrade_v1(saved, state)
        state.epoch_offset = saved["epoch_offset"]
        history = History(**saved["history"])
        # A replay updates the callback's own state, and what it changes outside the model.
        # They are up to date already if every object is as the interrupted run left it.
        if saved["replay_callback"] and last_run != self._describe_last_run():
            for epoch in range(history.epochs_done):
                state.start_epoch(epoch)
        state.history = history
        self._restore(saved)
        set_epoch_count(state.objective.model, state.epoch_offset + history.epochs_done)

    def _restore(self, saved: dict[str, Any]) -> None:
        state = self.state
        state.objective.load_state_dict(saved["objective"])
        state.optimizer.load_state_dict(saved["optimizer"])
        if saved["scaler"]:  # It is empty if the run started on a device without float16.
            state.scaler.load_state_dict(saved["scaler"])
        state.best_weights = saved["best"]
        if state.validation is not None:
            state.validation.uses_cross_entropy = saved["val_uses_cross_entropy"]
        if saved["random_states"]:
            rank, _ = get_rank_and_world_size()
            set_random_state(saved["random_states"][rank], state.loaders, self.device)
        for parameter, values in zip(self._get_external_parameters(), saved.get("external_parameters", [])):
            parameter.detach().copy_(values)
        for name, requires_grad in saved.get("requires_grad", {}).items():
            state.objective.get_parameter(name).requires_grad_(requires_grad)
        for name, frozen in saved.get("frozen_statistics", {}).items():
            set_statistics_frozen(state.objective.get_submodule(name), frozen)
        for name, settings in saved.get("settings", {}).items():
            vars(state.objective.get_submodule(name)).update(settings)

    def save(self) -> None:
        """Replace the file with the current state of the run. Every process must call it."""
        random_states = []
        if not isinstance(self.state.batches, BatchSource):  # Those seed each epoch themselves.
            random_states = all_gather_object(get_random_state(self.state.loaders, self.device))
        run_on_main_process(self._write_file, random_states)

    def _write_file(self, random_states: list[dict[str, Any]]) -> None:
        state = self.state
        objective = state.objective
        changed = _find_changed_keys(self.initial, self._describe_run())
        settings = {}
        for name, module in objective.named_modules():
            items = fingerprint.get_settings(module).items()
            settings[name] = {key: value for key, value in items if f"{name}.{key}" in changed}
        norm_layers = get_norm_layers(objective)
        saved = {
            "format_version": FORMAT_VERSION,
            "run_id": self.run_id,
            "description": self.initial,
            "changed": changed,
            "frozen_names": self.frozen_names,
            # A callback that only logs is not called twice for an epoch.
            "replay_callback": bool(changed) or self._has_callback_counter(),
            "epoch_offset": state.epoch_offset,
            "random_states": random_states,
            "val_uses_cross_entropy": state.validation is not None and state.validation.uses_cross_entropy,
            "objective": objective.state_dict(),
            "optimizer": state.optimizer.state_dict(),
            "scaler": state.scaler.state_dict(),
            "history": asdict(state.history),
            "best": state.best_weights,
            "external_parameters": [parameter.detach() for parameter in self._get_external_parameters()],
            "requires_grad": {name: item.requires_grad for name, item in objective.named_parameters()},
            "frozen_statistics": {name: has_frozen_statistics(norm) for name, norm in norm_layers.items()},
            "settings": settings,
        }
        try:
            # Given a path, torch.save would reject the temporary name of a file that has no suffix.
            with write_atomically(self.path) as temporary, temporary.open("wb") as file:
                torch.save(saved, file)
        except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError.
            raise TutlibError(
                f"Cannot write checkpoint {self.path} after epoch {state.history.epochs_done}: {error}. "
                "The model keeps its trained weights, and an earlier checkpoint is unchanged."
            ) from error

    def mark_model(self) -> None:
        """Record on the model how this run leaves it, so that the same object can resume the run."""
        vars(self.state.objective.model)[LAST_RUN_ATTRIBUTE] = self._describe_last_run()


@contextmanager
def open_checkpoint(path: str | os.PathLike[str] | None, state: TrainingState) -> Iterator[Checkpoint | None]:
    """Resume `state` from `path` if the file exists, and yield the checkpoint to save to. None yields None."""
    if path is None:
        yield None
        return
    checkpoint = Checkpoint(path, state)
    checkpoint.resume()
    try:
        yield checkpoint
    finally:
        checkpoint.mark_model()
