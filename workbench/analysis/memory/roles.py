"""Memory by what it is for: parameters, gradients, optimizer state, activations and the rest."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.memory.usage import levels, peak
from workbench.analysis.step.timeline import GRAPH_LAUNCH
from workbench.model.memory import CPU_DEVICE, MemoryHistory, Role
from workbench.model.timeline import Timeline


def levels_by_role(history: MemoryHistory) -> dict[str, NDArray[np.int64]] | None:
    """Bytes alive at ticks -1 to ticks - 1, so entry t + 1 is for tick t. The roles are those of `bytes_by_role`."""
    if history.roles is None:
        return None
    return {
        role.name.lower(): levels(history.allocations.select(history.roles == role), history.ticks)
        for role in _known_roles(history)
    }


def bytes_by_role(history: MemoryHistory, tick: int) -> dict[str, int] | None:
    """They add up to the bytes requested. A role whose bytes are unknown is left out. None unless captured."""
    if history.roles is None:
        return None
    blocks = history.allocations
    alive = blocks.alive_at(tick)
    return {
        role.name.lower(): int(blocks.size[alive & (history.roles == role)].sum()) for role in _known_roles(history)
    }


def peak_by_role(history: MemoryHistory) -> dict[str, int] | None:
    return bytes_by_role(history, peak(history)[0])


def with_unknown_roles(known: Mapping[str, int]) -> dict[str, int | None]:
    return {role.name.lower(): known.get(role.name.lower()) for role in Role}


def graph_note(history: MemoryHistory, timeline: Timeline | None) -> str | None:
    """What the figures leave out if the run replays CUDA graphs."""
    has_graphs = timeline is not None and any(map(GRAPH_LAUNCH.match, timeline.names))
    if history.device == CPU_DEVICE or not (has_graphs or history.hides_activations):
        return None
    note = "Tensors inside CUDA graphs count only as reserved memory, so the true peak can be higher."
    return f"{note} Activations are unknown." if history.hides_activations else note


def _known_roles(history: MemoryHistory) -> list[Role]:
    return [role for role in Role if role != Role.ACTIVATIONS or not history.hides_activations]


def highest_peak_by_role(histories: Iterable[MemoryHistory]) -> dict[str, int]:
    """On the device that holds most. Empty if the roles are unknown."""
    return max(filter(None, map(peak_by_role, histories)), key=lambda each: sum(each.values()), default={})
