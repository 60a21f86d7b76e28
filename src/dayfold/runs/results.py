"""What a run gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dayfold.model.errors import DayfoldError, NotYetError
from dayfold.model.outcomes import NodeResult, State

_EXIT_STATUS = {State.FAILED: 1, State.BLOCKED: 1, State.WAITING: NotYetError.exit_status}


@dataclass(frozen=True)
class RunResult:
    nodes: Sequence[NodeResult]  # each after those that it depends on
    dry_run: bool = False

    @property
    def state(self) -> State:
        return gravest(node.state for node in self.nodes)

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS.get(self.state, 0)

    def node(self, name: str) -> NodeResult:
        return {node.name: node for node in self.nodes}[name]

    def raise_for_status(self) -> None:
        """Raise DayfoldError if a node failed or was blocked, or else NotYetError if one is waiting."""
        if self.exit_status:
            lines = [f"{n.name}, {p}: {p.reason}" for n in self.nodes for p in n.problems if p.state is self.state]
            raise (NotYetError if self.state is State.WAITING else DayfoldError)("\n".join(lines))


def gravest(states: Iterable[State]) -> State:
    found = set(states)
    return next((state for state in State if state in found), State.DONE)
