"""Program slicing: selecting the statements on which the value of one name depends."""

import builtins
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tutlib.course.tools.grading.magics import MODULE_PREFIX
from tutlib.course.tools.grading.names import ANY_NAME
from tutlib.course.tools.grading.statements import Statement

# Students run cells out of order, so a name may be bound only below its use. The slice is therefore taken
# as if the whole notebook had already run this many times, and it reaches those passes only for such a name.
EARLIER_PASS_COUNT = 2


@dataclass(frozen=True)
class Step:
    source: str
    is_required: bool  # False if it only may modify a value that the answer uses.
    is_expensive: bool  # It trains a model, or loads a dataset or weights, and is never executed.
    module_names: tuple[str, ...]  # The installed modules that it may import.


def slice_statements(statements: Sequence[Statement], name: str, position: int) -> tuple[Step, ...]:
    """Return, in order, the steps that reproduce calling `name` just before `statements[position]`."""
    history = [*statements] * EARLIER_PASS_COUNT + [*statements[:position]]
    slicer = _Slicer(history, pass_length=len(statements))
    slicer.add_dependencies(slicer.find_bindings(name, len(history)))
    required = set(slicer.selected)
    slicer.add_modifications()
    steps = []
    for index in sorted(slicer.selected):
        statement = history[index]
        module_names = tuple(filter(slicer.is_installed_module, statement.module_names))
        steps.append(
            Step(statement.source, index in required, statement.immediate.is_expensive, module_names)
        )
    return tuple(steps)


class _Slicer:
    def __init__(self, history: list[Statement], pass_length: int) -> None:
        self.history = history
        self.pass_length = pass_length
        self.selected: set[int] = set()
        self.bound_names = {name for statement in history for name in statement.immediate.binds}

    def is_installed_module(self, name: str) -> bool:
        """False for a module that the notebook writes with `%%writefile`."""
        return MODULE_PREFIX + name.partition(".")[0] not in self.bound_names

    def find_bindings(self, name: str, position: int) -> Iterator[int]:
        """The indices of the statements that may have given `name` the value that it has at `position`."""
        if name not in self.bound_names and ANY_NAME not in self.bound_names:
            return
        is_bound = hasattr(builtins, name)
        for index in reversed(range(position)):
            statement = self.history[index]
            if name in statement.immediate.binds:
                is_bound = True
                yield index
            elif ANY_NAME in statement.immediate.binds:
                yield index
            if name in statement.overwrites or (is_bound and index % self.pass_length == 0):
                return

    def add_dependencies(self, indices: Iterator[int]) -> None:
        """Select `indices`, and transitively the statements that bind the names that they read."""
        pending = list(indices)
        while pending:
            index = pending.pop()
            if index in self.selected:
                continue
            self.selected.add(index)
            statement = self.history[index]
            if statement.immediate.is_expensive:
                continue
            for name in statement.immediate.reads:
                pending.extend(self.find_bindings(name, index))
            # A function looks up its globals when it is called, which is during the check.
            for name in statement.deferred.reads:
                pending.extend(self.find_bindings(name, len(self.history)))

    def find_modifications(self, name: str, binding_index: int) -> Iterator[int]:
        """The indices of the later statements that may modify in place the value bound to `name`."""
        is_mutable = self.history[binding_index].binds_mutable_value
        for index in range(binding_index + 1, len(self.history)):
            statement = self.history[index]
            if name in statement.immediate.modifies or (is_mutable and name in statement.immediate.reads):
                yield index
            if name in statement.overwrites:
                return

    def add_modifications(self) -> None:
        """Select what may modify the selected values, including through an alias or a function."""
        visited: set[int] = set()
        while unvisited := self.selected - visited:
            visited |= unvisited
            for index in unvisited:
                effects = self.history[index].immediate
                if not effects.is_expensive:
                    for name in effects.binds:
                        self.add_dependencies(self.find_modifications(name, index))
